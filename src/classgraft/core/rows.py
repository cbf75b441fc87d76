"""Arithmetic on rows that have their bias as a last entry."""

import numpy as np

from classgraft.core.head import Array


def lengths(rows: Array) -> Array:
    """The length of each row without its bias."""
    return np.sqrt(np.einsum("ij,ij->i", rows[:, :-1], rows[:, :-1]))


def unit_rows(rows: Array) -> Array:
    return rows / np.maximum(lengths(rows), 1e-20)[:, None]


def scores(rows: Array, inputs: Array) -> Array:
    """Return (inputs, rows)."""
    return inputs @ rows[:, :-1].T + rows[:, -1]


def cosines(rows: Array, others: Array) -> Array:
    """Return (rows, others)."""
    return unit_rows(rows)[:, :-1] @ others[:, :-1].T / np.maximum(lengths(others), 1e-20)


def class_sums(values: Array, labels: Array, n_classes: int) -> Array:
    """Add up `values` (n, width) by label, into (n_classes, width)."""
    order = np.argsort(labels, kind="stable")
    present, starts = np.unique(labels[order], return_index=True)
    sums = np.zeros((n_classes, values.shape[1]), values.dtype)
    for label, members in zip(present, np.split(order, starts[1:]), strict=False):
        sums[label] = values[members].sum(axis=0)
    return sums


def class_shares(labels: Array) -> Array:
    """Each input's share of its class."""
    return 1 / np.bincount(labels)[labels]


def regressed(inputs: Array, targets: Array) -> Array:
    """Ridge regression from `inputs` (n, features) to `targets` (n, k), as (k, features)."""
    gram = inputs @ inputs.T
    gram += (np.diag(gram).mean() + 1e-20) * np.eye(len(gram), dtype=gram.dtype)
    return np.linalg.solve(gram, targets).T @ inputs


def constant_direction(inputs: Array) -> Array:
    """A direction that scores about 1 on every input, and so can stand in for a bias."""
    if not len(inputs):
        return np.zeros(inputs.shape[1], inputs.dtype)
    [direction] = regressed(inputs, np.ones((len(inputs), 1), inputs.dtype))
    return direction / ((inputs @ direction).mean() + 1e-20)


def distances(first: Array, second: Array) -> Array:
    """Half the squared distance, which for unit vectors is one minus the cosine."""
    squares = np.square(first).sum(axis=1)[:, None] + np.square(second).sum(axis=1)
    return np.maximum(squares / 2 - first @ second.T, 0)

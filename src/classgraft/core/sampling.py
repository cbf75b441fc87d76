"""Choices among inputs that depend on their features alone, and not on their order."""

import numpy as np

from classgraft.core.head import Array, unit


def shuffle_keys(features: Array) -> Array:
    """A number from 0 to 1 per input that looks random, yet moves little when it is rounded."""
    probe = 30 * np.cos(np.arange(features.shape[1], dtype=np.float64) ** 2)
    sizes = np.sqrt(np.einsum("ij,ij->i", features, features))
    return np.einsum("ij,j->i", features, probe) / np.maximum(sizes, 1e-20) % 1


def even_sample(features: Array, count: int) -> Array:
    """The positions of `count` distinct inputs, chosen and ordered by their features alone."""
    return np.unique(shuffle_keys(features), return_index=True)[1][:count]


def are_nearer(queries: Array, first: Array, second: Array, rank: int) -> Array:
    """Whether each query's best cosine with `first` beats its `rank`-th best with `second`."""
    if not (len(first) and len(second)):
        return np.zeros(len(queries), bool)
    rank = min(rank, len(second))
    rivals = np.partition(unit(queries) @ unit(second).T, -rank)[:, -rank]
    return (unit(queries) @ unit(first).T).max(axis=1) > rivals


def ranks_within(keys: Array, groups: Array) -> Array:
    """Each key's rank in its group. It depends on the features alone, and not on their order."""
    pairs, places = np.unique(np.column_stack([groups, keys]), axis=0, return_inverse=True)
    return (np.arange(len(pairs)) - np.searchsorted(pairs[:, 0], pairs[:, 0]))[places.ravel()]


def resemble(queries: Array, examples: Array, own: Array, share: float, slack: float) -> Array:
    """(queries, classes): whether a query is about as like a class's examples as they are.

    `own` (examples, classes) marks them. Cosines are taken about the mean query, and must reach
    `share` of the examples' mean cosine less `slack`. Under two examples rule nothing out.
    """
    centre, counts = queries.mean(axis=0), own.sum(axis=0)
    sums = own.T @ unit(examples - centre)
    mutual = (np.square(sums).sum(axis=1) - counts) / np.maximum(counts * (counts - 1), 1)
    likeness = unit(queries - centre) @ sums.T / np.maximum(counts, 1)
    return (likeness >= share * mutual - slack) | (counts < 2)

"""The coordinates that the method works in.

Here a row is a vector with its bias as a last entry, and known rows spread around zero. After
`fit`, features are whitened as well, so that a class's inputs scatter alike in every direction.
"""

from dataclasses import dataclass

import numpy as np

from classgraft.core.evidence import ClassStats
from classgraft.core.head import Array, Head


@dataclass(frozen=True, eq=False)
class Frame:
    """`rows` is (known, features + 1), scaled to a mean length of 1.

    A row `r` here stands for the head's row `origin + length * r`, but for the whitening.
    """

    head: Head
    stats: ClassStats | None
    rows: Array
    origin: Array
    length: float

    @classmethod
    def of(cls, head: Head, stats: ClassStats | None) -> "Frame":
        dtype = np.result_type(head.weights, np.float32)
        if stats is None:
            rows = np.column_stack([head.weights, head.bias]).astype(dtype, copy=False)
        else:
            rows = whitened_rows(stats, head.weights, head.bias).astype(dtype, copy=False)
        origin = np.zeros(rows.shape[1], dtype)
        if stats is None and len(head) > 1:
            origin = rows.mean(axis=0, dtype=np.float64).astype(dtype)
            rows -= origin
        length = float(lengths(rows).mean()) or 1.0
        rows /= length
        return cls(head, stats, rows, origin, length)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def fitted(self) -> bool:
        return self.stats is not None

    @property
    def largeness(self) -> float:
        """From 0 for a head of up to 250 classes to 1 for one of 800 or more."""
        return float(np.interp(np.log(len(self)), np.log([250, 800]), [0, 1]))

    @property
    def smallness(self) -> float:
        """From 1 for a bare softmax head of up to 3 classes to 0 for one of 5, and for others."""
        if self.fitted or self.head.multi_label:
            return 0.0
        return float(np.interp(len(self), [3, 5], [1, 0]))

    @property
    def usual_top(self) -> float:
        """How far the winning score stands above the mean one. For a bare head it is a guess."""
        guess = 1.6 * float(np.log(max(len(self), 2)))
        return (fitted_logit(len(self)) if self.fitted else guess) / self.length

    def inputs(self, features: Array) -> Array:
        """Return `features` (n, features) in this frame."""
        features = features.astype(self.rows.dtype, copy=False)
        if self.stats is None:
            return features
        return unscatter(self.stats.scatter, features - self.stats.centre)

    def rivals(self, inputs: Array, known_scores: Array) -> Array:
        """The score that a new row must beat to claim each input, (n,)."""
        if self.head.multi_label:
            return -scores(self.origin[None], inputs)[:, 0] / self.length
        return known_scores.max(axis=1)

    def head_rows(self, rows: Array, mix: Array) -> tuple[Array, Array, Array]:
        """Return the weights, bias and mix that `rows` and their `mix` have in the head."""
        rows = self.origin + self.length * rows
        weights, bias = rows[:, :-1], rows[:, -1]
        if self.stats is not None:
            weights = unscatter(self.stats.scatter, weights, transposed=True)
            bias = bias - weights @ self.stats.centre
        elif len(self) > 1:
            mix = mix + (1 - mix.sum(axis=1, keepdims=True)) / len(self)
        return weights, bias, mix


def fitted_logit(n_known: int) -> float:
    """The winning logit of a head from `fit` on a typical input, which sets its temperature."""
    return 4 + float(np.log(n_known))


def whitened_rows(stats: ClassStats, weights: Array, bias: Array | float) -> Array:
    """The rows that score whitened inputs as `weights` and `bias` score features."""
    return np.column_stack([weights @ stats.scatter, bias + weights @ stats.centre])


def unscatter(scatter: Array, vectors: Array, transposed: bool = False) -> Array:
    """Apply the inverse of a triangular `scatter`, or of its transpose, to each of `vectors`."""
    from scipy.linalg import solve_triangular

    trans = "T" if transposed else "N"
    return solve_triangular(scatter, vectors.T, trans, lower=True, check_finite=False).T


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

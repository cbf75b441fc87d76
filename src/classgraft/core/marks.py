"""A set of labelled features, in which an input stands once however often it is given."""

from dataclasses import dataclass

import numpy as np

from classgraft.core.evidence import Examples
from classgraft.core.head import Array, Transform, unit

KEY_BYTES = 16


@dataclass(frozen=True, eq=False)
class Marks:
    """Says of each input that it is of a class or, where `wrong`, that it is not.

    `features` is (n, features), before any transform. `keys` (n, KEY_BYTES) digests each
    input's content. `labels` and `wrong` are (n,).
    """

    features: Array
    keys: Array
    labels: Array
    wrong: Array

    def __len__(self) -> int:
        return len(self.labels)

    @classmethod
    def none(cls, width: int) -> "Marks":
        return cls(
            np.empty((0, width), np.float32),
            np.empty((0, KEY_BYTES), np.uint8),
            np.empty(0, np.int64),
            np.empty(0, bool),
        )

    def take(self, rows: Array) -> "Marks":
        return Marks(self.features[rows], self.keys[rows], self.labels[rows], self.wrong[rows])

    def examples(self, transform: Transform, *, wrong: bool = False) -> Examples:
        chosen = self.wrong == wrong
        return Examples(transform(self.features[chosen]), self.labels[chosen])

    def updated(self, later: "Marks", tolerance: float) -> "Marks":
        """Add `later` marks. Each replaces the earlier ones that it repeats or contradicts."""
        both = Marks(
            np.concatenate([self.features, later.features]),
            np.concatenate([self.keys, later.keys]),
            np.concatenate([self.labels, later.labels]),
            np.concatenate([self.wrong, later.wrong]),
        )
        label_of: dict[int, int] = {}
        standing: dict[tuple[int, int], int] = {}
        inputs = identities(both.features, both.keys, tolerance).tolist()
        for row, (item, label) in enumerate(zip(inputs, both.labels.tolist(), strict=True)):
            if item in label_of and (not both.wrong[row] or label_of[item] == label):
                del standing[item, label_of.pop(item)]
            if not both.wrong[row]:
                label_of[item] = label
            standing[item, label] = row
        rows = np.fromiter(standing.values(), np.int64)
        # One order, whatever the order of arrival, keeps even the rounding of sums the same.
        return both.take(rows[np.lexsort((both.labels[rows], *both.keys[rows].T))])

    def matching(self, features: Array, keys: Array, tolerance: float) -> tuple[Array, Array]:
        """Return which marks are about the given inputs, and which of those inputs have a mark."""
        inputs = identities(
            np.concatenate([self.features, features]), np.concatenate([self.keys, keys]), tolerance
        )
        marked, given = inputs[: len(self)], inputs[len(self) :]
        return np.isin(marked, given), np.isin(given, marked)


def identities(features: Array, keys: Array, tolerance: float) -> Array:
    """Number the inputs, so that rows of one input share a number.

    Rows are one input if their keys agree, or if their features differ by at most `tolerance`
    of their length: a picture comes with one key as a file, and with another as a PIL image.
    """
    _, first, numbers = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    if tolerance == 0:
        return numbers
    distinct = features[first]
    # Rows that are close have close shadows, so sorting on a shadow spares comparing all pairs.
    shadows = distinct @ unit(np.random.default_rng(0).standard_normal((4, features.shape[1]))).T
    order = np.argsort(shadows[:, 0])
    shadows, reach = shadows[order], tolerance * np.linalg.norm(distinct, axis=1)[order]
    starts = np.searchsorted(shadows[:, 0], shadows[:, 0] - reach)
    merged = np.arange(len(distinct))
    for place in np.flatnonzero(starts < np.arange(len(starts))):
        window = slice(starts[place], place)
        near = np.abs(shadows[window] - shadows[place]).max(axis=1) <= reach[place]
        for other in order[window][near]:
            if np.linalg.norm(distinct[other] - distinct[order[place]]) <= reach[place]:
                merged[order[place]] = merged[other]
                break
    return merged[numbers]

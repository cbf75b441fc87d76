"""Every input that the evidence holds, in one table of bounded size and in a fixed order."""

from dataclasses import dataclass, replace

import numpy as np

from classgraft.core.auto.frame import Frame, class_sums, scores
from classgraft.core.evidence import Evidence
from classgraft.core.head import Array

MOST_ROWS = 1024
FOLDS = 4
NOBODY = -1


@dataclass(frozen=True, eq=False)
class Sample:
    """`inputs` (n, features), in a frame, with a line per input in the next five arrays.

    An input counts as `weights` examples of its label, and is not of the class that it `denies`.
    Either may be NOBODY. `rivals` is the score to beat. `classes` lists the labels in use, and
    `sums` and `counts` cover all their examples, including those that the table had no room for.
    """

    inputs: Array
    labels: Array
    weights: Array
    denies: Array
    folds: Array
    rivals: Array
    classes: Array
    sums: Array
    counts: Array
    #: The best score that each known class gives any input.
    responses: Array

    @classmethod
    def of(cls, frame: Frame, evidence: Evidence) -> "Sample":
        features, labels, weights, denies = _gathered(evidence)
        features = features.astype(frame.rows.dtype, copy=False)
        weights = weights.astype(frame.rows.dtype)
        order, folds = _interleaved(features, np.where(denies == NOBODY, labels, -2 - denies))
        features, labels, weights = features[order], labels[order], weights[order]

        shown = labels != NOBODY
        classes, places = np.unique(labels[shown], return_inverse=True)
        counts = np.bincount(places, weights[shown], len(classes)).astype(weights.dtype)
        sums = class_sums(features[shown] * weights[shown, None], places, len(classes))
        sums = frame.inputs(sums / counts[:, None]) * counts[:, None]

        kept = slice(MOST_ROWS)
        inputs = frame.inputs(features[kept])
        known_scores = scores(frame.rows, inputs)
        rivals = frame.rivals(inputs, known_scores)
        table = labels[kept], weights[kept], denies[order[kept]], folds[kept], rivals
        responses = known_scores.max(axis=0, initial=-np.inf)
        return cls(inputs, *table, classes, sums, counts, responses)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def sure(self) -> Array:
        """Which inputs are single examples, as a user or a teacher gave them."""
        return self.weights == 1

    def only(self, kept: Array) -> "Sample":
        """Return the sample as if it had never held the other inputs."""
        gone = ~kept & (self.labels != NOBODY)
        places, weights = np.searchsorted(self.classes, self.labels[gone]), self.weights[gone]
        sums = class_sums(self.inputs[gone] * weights[:, None], places, len(self.classes))
        counts = self.counts - np.bincount(places, weights, len(self.classes)).astype(sums.dtype)
        left = counts > 1e-4
        return replace(
            self,
            inputs=self.inputs[kept],
            labels=self.labels[kept],
            weights=self.weights[kept],
            denies=self.denies[kept],
            folds=self.folds[kept],
            rivals=self.rivals[kept],
            classes=self.classes[left],
            sums=(self.sums - sums)[left],
            counts=counts[left],
        )


def _gathered(evidence: Evidence) -> list[Array]:
    """The features, labels, weights and denials of examples, negatives and the pool."""
    examples, negatives, pool = evidence.examples, evidence.negatives, evidence.pool
    parts: list[tuple[Array, Array | int, Array | int, Array | int]] = [
        (examples.features, examples.labels, 1, NOBODY),
        (negatives.features, NOBODY, 1, negatives.labels),
    ]
    if pool is not None:
        parts += [(pool.guesses, pool.labels, pool.weights, NOBODY)]
        parts += [(pool.background, NOBODY, 0, NOBODY)]
    tables = [(rows, *(np.broadcast_to(c, len(rows)) for c in rest)) for rows, *rest in parts]
    return [np.concatenate(column) for column in zip(*tables, strict=True)]


def shuffle_keys(features: Array) -> Array:
    """A number per input that looks random, yet moves little when the input is rounded."""
    probe = np.cos(np.arange(features.shape[1], dtype=np.float64) ** 2)
    sizes = np.sqrt(np.einsum("ij,ij->i", features, features))
    return np.einsum("ij,j->i", features, probe) / np.maximum(sizes, 1e-20)


def _interleaved(features: Array, groups: Array) -> tuple[Array, Array]:
    """An order that takes one input from each group in turn, and the fold of each place in it.

    Both depend on the features alone, so the order in which evidence arrived does not matter.
    """
    keys = shuffle_keys(features)
    order = np.lexsort((keys, groups))
    keys, firsts = keys[order], np.searchsorted(groups[order], groups[order])
    turns = np.arange(len(order)) - firsts
    folds = (turns + np.unique(keys[firsts], return_inverse=True)[1]) % FOLDS
    by_turn = np.lexsort((keys, turns))
    return order[by_turn], folds[by_turn]

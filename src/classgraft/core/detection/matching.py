"""From labelled boxes to the few positions that are kept as evidence."""

from dataclasses import dataclass

import numpy as np

from classgraft.core.detection.positions import Layout, Positions
from classgraft.core.head import Array, Head

NEAR = 0.5  # A position stands for a box that it overlaps by more.
TOUCHING = 0.05  # Where many positions find one object, one that overlaps it more is no background.
PER_BOX, BACKGROUND = 10, 64  # The most positions that are kept for a box, and for the rest.


@dataclass(frozen=True, eq=False)
class Sightings:
    """Positions of example images. `features`, `levels` and `voids` are as in `Positions`."""

    features: Array
    levels: Array
    voids: Array
    #: The digest of its image.
    keys: Array
    #: The row of its box's class, or -1 for background.
    labels: Array
    #: A box's positions weigh 1 together. A box with none near it has one, which weighs 0.
    weights: Array
    #: How sure the known classes are that an object is there. A box's positions share their best.
    seen: Array

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Array) -> "Sightings":
        return Sightings(*(values[rows] for values in vars(self).values()))

    @classmethod
    def joined(cls, parts: list["Sightings"]) -> "Sightings":
        """One order, whatever the order of arrival, keeps even the rounding of sums the same."""
        both = cls(*map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True)))
        return both.take(np.lexsort((both.labels, *both.features.T[:4])))

    def boxes_of(self, row: int) -> tuple[int, int]:
        """How many boxes of a class have a position near them, and how many have none."""
        weights = self.weights[self.labels == row]
        return round(float(weights.sum())), int(np.count_nonzero(weights == 0))


def sightings(
    positions: Positions, known: Head, layout: Layout, key: Array, boxes: Array, labels: Array
) -> Sightings:
    """Match an image's `boxes` with positions. Nothing is learned where a label is -1, a crowd."""
    from scipy.optimize import linear_sum_assignment

    chances = positions.probabilities(known, layout)
    seen = chances.max(axis=1) if known.multi_label else chances.sum(axis=1)
    overlap = positions.reach(boxes)
    shares = np.zeros_like(overlap)
    if layout.suppression is None:
        # Other queries near an object are background, as nothing removes their boxes later.
        shares[linear_sum_assignment(-(overlap + seen[:, None]) * (overlap > NEAR))] = 1
        shares *= overlap > NEAR
        is_free = ~shares.any(axis=1) & ~(overlap[:, labels < 0] > TOUCHING).any(axis=1)
    else:
        is_nearest = overlap == overlap.max(axis=1, keepdims=True, initial=0)
        shares = positions.gates[:, None] * overlap * (is_nearest & (overlap > NEAR))
        is_free = ~(overlap > TOUCHING).any(axis=1)

    free = np.flatnonzero(is_free)
    free = free[np.argsort(-seen[free], kind="stable")[:BACKGROUND]]
    parts = [(free, np.full(len(free), -1), positions.gates[free], seen[free])]
    for box in np.flatnonzero(labels >= 0):
        count = np.clip(np.count_nonzero(shares[:, box]), 1, PER_BOX)
        best = np.argsort(-shares[:, box], kind="stable")[:count]
        weights = shares[best, box] / (shares[best, box].sum() or 1)
        parts.append(
            (best, np.full(len(best), labels[box]), weights, np.full(count, seen[best].max()))
        )
    rows, own, weights, chances = map(np.concatenate, zip(*parts, strict=True))
    kept, keys = positions.take(rows), np.tile(key, (len(rows), 1))
    return Sightings(kept.features, kept.levels, kept.voids, keys, own, weights, chances)

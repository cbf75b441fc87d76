"""What a detector makes of one image, and which of its boxes are answers."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from classgraft.core.head import Array, Head, sigmoid, softmax

MOST_CANDIDATES, MOST_BOXES = 3000, 300
#: With a lower objectness, no class can make a box show.
SHUT = 0.02
#: A level's bias is kept as the weight on a feature this large, to keep it small beside the rest.
_CONSTANT = 64


class Layout(NamedTuple):
    """What kind of detector it is. It holds only JSON values, and is saved with the model."""

    #: The least probability that its own library shows.
    threshold: float
    #: Boxes of a class that overlap by more are one. None where each object has one query.
    suppression: float | None
    #: How many class layers it has, one for each scale.
    levels: int = 1
    #: A softmax's row for "no object", and the features of a blank image. Sigmoids have neither.
    background: list[float] | None = None
    blank: list[float] | None = None


@dataclass(frozen=True, eq=False)
class Positions:
    """An image's queries or grid cells. Every field has a line for each."""

    #: (n, width), as the class layer of its level reads them.
    features: Array
    levels: Array
    #: (n, 1, 4), in pixels. Where boxes depend on the class, the last is that of added classes.
    boxes: Array
    #: A factor on every probability: YOLOX's objectness, or 1.
    gates: Array
    #: The logit that a class must beat to have even odds.
    voids: Array

    @classmethod
    def of(
        cls, parts: list[Array], boxes: Array, gates: Array | float = 1, voids: Array | float = 0
    ) -> "Positions":
        """`parts` has the features of each level, and `boxes` is (n, 4) or (n, classes + 1, 4)."""
        levels = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        ones = np.ones(len(levels), np.float32)
        features = np.concatenate(parts, dtype=np.float32)
        boxes = boxes if boxes.ndim == 3 else boxes[:, None]
        return cls(features, levels, boxes, gates * ones, voids * ones)

    def take(self, rows: Array) -> "Positions":
        return Positions(*(values[rows] for values in vars(self).values()))

    def reach(self, boxes: Array) -> Array:
        """How much the box that an added class would have at each position overlaps `boxes`."""
        return overlaps(self.boxes[:, -1], boxes) * (self.gates > SHUT)[:, None]

    def probabilities(self, head: Head, layout: Layout) -> Array:
        """Return (n, classes)."""
        margins = logits(stacked(head, layout.levels), self.features, self.levels)
        margins -= self.voids[:, None]
        if head.multi_label:
            return sigmoid(margins) * self.gates[:, None]
        return softmax(np.pad(margins, [(0, 0), (0, 1)]))[:, :-1]


def stacked(head: Head, levels: int) -> Array:
    """Return (classes, levels, width + 1): each level's weights, and then its bias.

    In a head, the levels' weights lie side by side. After them comes each later level's bias,
    less the first one's, so that a change of the head's bias moves every level.
    """
    end = head.width - (levels - 1)
    biases = head.bias[:, None] + np.pad(head.weights[:, end:] * _CONSTANT, [(0, 0), (1, 0)])
    return np.dstack([head.weights[:, :end].reshape(len(head), levels, end // levels), biases])


def flattened(rows: Array) -> tuple[Array, Array]:
    """Return the weights and bias of the head that has these stacked rows."""
    first = rows[:, 0, -1]
    weights = np.hstack(
        [*rows[:, :, :-1].transpose(1, 0, 2), (rows[:, 1:, -1] - first[:, None]) / _CONSTANT]
    )
    return weights, first.copy()


def logits(rows: Array, features: Array, levels: Array) -> Array:
    """Return (n, classes), for stacked `rows`."""
    found = np.empty((len(features), len(rows)), np.result_type(rows, features))
    for level in np.unique(levels):
        found[levels == level] = features[levels == level] @ rows[:, level, :-1].T
    return found + rows[:, :, -1].T[levels]


def corners(boxes: Array) -> Array:
    """Turn centres and sizes into (x0, y0, x1, y1)."""
    centres, halves = boxes[..., :2], boxes[..., 2:] / 2
    return np.concatenate([centres - halves, centres + halves], axis=-1)


def overlaps(first: Array, second: Array) -> Array:
    """Intersection over union, (first, second)."""
    low = np.maximum(first[:, None, :2], second[:, :2])
    shared = (np.minimum(first[:, None, 2:], second[:, 2:]) - low).clip(0).prod(axis=2)
    one, other = ((boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (first, second))
    return shared / np.maximum(one[:, None] + other - shared, 1e-9)


def detections(
    positions: Positions, head: Head, layout: Layout, size: tuple[int, int], threshold: float
) -> tuple[Array, Array, Array]:
    """Return rows, probabilities and boxes, best first. A box counts under its best class only."""
    chances = positions.probabilities(head, layout)
    rows, best = chances.argmax(axis=1), chances.max(axis=1)
    order = np.argsort(-best, kind="stable")[: min((best > threshold).sum(), MOST_CANDIDATES)]
    rows, best = rows[order], best[order]
    boxes = positions.boxes[order, np.minimum(rows, positions.boxes.shape[1] - 1)]
    boxes = boxes.clip(0, np.tile(size, 2))
    kept = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    for place in range(len(order) if layout.suppression else 0):
        if kept[place]:
            later = place + 1 + np.flatnonzero(rows[place + 1 :] == rows[place])
            kept[later] &= overlaps(boxes[[place]], boxes[later])[0] <= layout.suppression
    return rows[kept][:MOST_BOXES], best[kept][:MOST_BOXES], boxes[kept][:MOST_BOXES]

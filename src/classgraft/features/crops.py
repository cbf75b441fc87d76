"""The features of a few crops of each image."""

from collections.abc import Sequence

import numpy as np

from classgraft.core.head import Array
from classgraft.features.embedder import Embedder
from classgraft.readers.inputs import Item

#: The corners and the middle, as shares of an image. None is flipped, since a class may be
#: the mirror image of another.
CROPS = np.array(
    [
        (0, 0, 0.75, 0.75),
        (0.25, 0, 1, 0.75),
        (0, 0.25, 0.75, 1),
        (0.25, 0.25, 1, 1),
        (0.2, 0.2, 0.8, 0.8),
    ]
)
_CROPPED_AT_ONCE = 32


def crop_features(embedder: Embedder, items: Sequence[Item]) -> Array:
    """Return (items, crops, features)."""
    from classgraft.readers.images import open_image

    steps, parts = embedder.reader.image_preprocessing, []
    at_least = 2 * int(np.max(steps.resize)) if steps else None
    for start in range(0, len(items), _CROPPED_AT_ONCE):
        crops = []
        for item in items[start : start + _CROPPED_AT_ONCE]:
            image = open_image(item.value, name=item.name, at_least=at_least)
            image.info.clear()
            boxes = CROPS * np.tile(image.size, 2)
            boxes = np.c_[np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])]
            crops += [Item(item.name, image.crop(tuple(box))) for box in boxes]
        parts.append(embedder.embed_all(crops).features)
    return np.concatenate(parts).reshape(len(items), len(CROPS), -1)

"""Reading a transformers image processor."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from PIL.Image import Resampling

from classgraft.backends.hub import explained
from classgraft.backends.preprocessing.base import Batch, Preprocessor
from classgraft.backends.preprocessing.images import LibraryImages, simplified
from classgraft.backends.preprocessing.steps import ImagePreprocessing


def _process(processor: Any, mode: str, name: str, images: Sequence[Any]) -> Batch:
    batch = processor([image.convert(mode) for image in images], return_tensors="pt")
    arrays = {
        key: (values.float() if values.is_floating_point() else values).numpy()
        for key, values in batch.items()
    }
    return {name: arrays.pop("pixel_values"), **arrays}


def from_processor(processor: Any, channels: int = 3, name: str = "pixel_values") -> Preprocessor:
    transform = partial(_process, processor, "L" if channels == 1 else "RGB", name)
    description = f"{type(processor).__name__}, size {_sides(getattr(processor, 'size', None))}"
    with explained("The image processor does not turn images into arrays of one shape"):
        library = LibraryImages(transform, description, name)
        return simplified(library, _guesses(processor, channels))


def to_processor(steps: ImagePreprocessing) -> Any:
    """Return an image processor that takes these steps."""
    from transformers import BitImageProcessor

    def sides(size: Any) -> dict[str, int]:
        return (
            {"shortest_edge": size}
            if isinstance(size, int)
            else {"height": size[0], "width": size[1]}
        )

    return BitImageProcessor(
        size=sides(steps.resize),
        crop_size=sides(steps.crop),
        resample=Resampling[steps.interpolation.upper()],
        image_mean=list(steps.mean),
        image_std=list(steps.std),
        do_convert_rgb=len(steps.mean) == 3,
    )


def _sides(size: Any) -> dict[str, int]:
    sides = size if isinstance(size, dict) else getattr(size, "__dict__", {})
    return {key: value for key, value in sides.items() if value}


def _guesses(processor: Any, channels: int) -> Iterator[ImagePreprocessing]:
    """Yield the ways in which processors read their settings. `simplified` checks each."""
    size = _sides(getattr(processor, "size", None))
    resize: Any = size.get("shortest_edge") or (size.get("height"), size.get("width"))
    if resize == (None, None):
        return
    crop: Any = (resize, resize) if isinstance(resize, int) else resize
    if getattr(processor, "do_center_crop", False):
        sides = _sides(processor.crop_size)
        crop = sides["height"], sides["width"]
    mean, std = (0.0,) * channels, (1.0,) * channels
    if getattr(processor, "do_normalize", False):
        mean, std = (
            tuple(np.resize(values, channels).tolist())
            for values in (processor.image_mean, processor.image_std)
        )
    resample = getattr(processor, "resample", None)
    interpolation = Resampling(resample if isinstance(resample, int) else 2).name.lower()
    resizes = [resize, crop]
    if isinstance(resize, int):
        resizes.append(int(resize / (getattr(processor, "crop_pct", None) or 0.875)))
    for candidate in resizes:
        for floor_crop in (True, False):
            yield ImagePreprocessing(candidate, crop, interpolation, mean, std, floor_crop)

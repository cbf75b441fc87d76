"""Reading a torchvision-style transform, which turns one image into one tensor."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from classgraft.backends.hub import explained
from classgraft.backends.preprocessing.base import Batch, Preprocessor
from classgraft.backends.preprocessing.images import LibraryImages, PlainImages, simplified
from classgraft.backends.preprocessing.steps import ImagePreprocessing


def _each(transform: Any, name: str, mode: str, channels_last: bool, images: Any) -> Batch:
    arrays = [np.asarray(transform(image.convert(mode))) for image in images]
    values = np.stack(arrays).astype(np.float32)
    if channels_last and values.shape[1] != len(mode):
        values = values.reshape(*values.shape[:3], -1).transpose(0, 3, 1, 2)
    return {name: values}


def from_transform(
    transform: Any, name: str = "pixel_values", mode: str = "RGB", channels_last: bool = False
) -> Preprocessor:
    """With `channels_last`, the transform may give either layout."""
    if isinstance(transform, ImagePreprocessing):
        return PlainImages(transform, name)
    description = getattr(transform, "__name__", None) or _describe(transform)
    library = LibraryImages(partial(_each, transform, name, mode, channels_last), description, name)
    with explained("The preprocessing does not turn images into arrays of one shape"):
        return simplified(library, _guesses(transform))


def _describe(transform: Any) -> str:
    if hasattr(transform, "transforms"):
        return ", ".join(_describe(step) for step in transform.transforms)
    text = " ".join(repr(transform).split())
    return type(transform).__name__ if " at 0x" in text else text


def _guesses(transform: Any) -> Iterator[ImagePreprocessing]:
    """Gather the settings of a Compose or a torchvision preset. `simplified` checks the result."""
    fields: dict[str, Any] = {"mean": (0.0,) * 3, "std": (1.0,) * 3}
    for step in getattr(transform, "transforms", [transform]):
        kind = type(step).__name__
        if kind in ("Resize", "ImageClassification"):
            size = np.ravel(step.size if kind == "Resize" else step.resize_size).tolist()
            fields["resize"] = size[0] if len(size) == 1 else tuple(size)
            fields["interpolation"] = getattr(step.interpolation, "value", step.interpolation)
        if kind in ("CenterCrop", "ImageClassification"):
            size = np.ravel(step.size if kind == "CenterCrop" else step.crop_size).tolist()
            fields["crop"] = size[0], size[-1]
        if kind in ("Normalize", "ImageClassification"):
            fields["mean"], fields["std"] = _floats(step.mean), _floats(step.std)
    if isinstance(fields.get("resize"), tuple):
        fields.setdefault("crop", fields["resize"])
    if "crop" in fields and fields.get("interpolation") in ("nearest", "bilinear", "bicubic"):
        steps = ImagePreprocessing(**fields)
        yield steps
        if len(steps.mean) == len(steps.std) == 1:
            yield replace(steps, mean=steps.mean * 3, std=steps.std * 3)


def _floats(values: Any) -> tuple[float, ...]:
    # Through str, the float32 nearest to 0.485 prints as 0.485.
    return tuple(float(str(value)) for value in np.ravel(np.asarray(values, np.float32)))

"""What a user can say about a model as it is opened."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from classgraft.backends.preprocessing.steps import ImagePreprocessing
from classgraft.errors import InputError, notify

NORMALISING = ("mean", "std", "pixel_range")
#: The options that only an image model can take.
FOR_IMAGES = ("image_size", "crop", *NORMALISING)
_IMAGENET_CROP = 0.875


@dataclass(frozen=True)
class Options:
    classes: Sequence[str] | None = None
    device: str | None = None
    arch: str | None = None
    image_size: int | None = None
    #: The share of the shorter side that the centre crop keeps.
    crop: float | None = None
    preprocess: Any = None
    #: Marks a model that gives each class its own sigmoid but has no way to say so.
    multi_label: bool = False
    #: Pixels are scaled to `pixel_range`, then `mean` is subtracted and `std` divides them.
    mean: Any = None
    std: Any = None
    pixel_range: Any = None
    #: The settings that `Backend.write` returned, where a saved model is opened again.
    saved: dict[str, Any] | None = None
    #: Set where its files are also as they were saved, so that the head needs no new proof.
    is_proved: bool = False

    def __post_init__(self) -> None:
        size, crop = self.image_size, self.crop
        if size is not None and not 1 <= size <= 8192:
            raise InputError(f"The image size is {size}. Give a side in pixels, such as 224.")
        if crop is not None and not 0.1 <= crop <= 1:
            raise InputError(
                f"The crop is {crop}. Give the share of the shorter side to keep, such as 0.875."
            )
        self.normalisation()

    def given(self, *names: str) -> list[str]:
        values = {name: getattr(self, name) for name in names}
        return [name for name, value in values.items() if value is not None and value is not False]

    def refuse(self, kind: str, *names: str) -> None:
        """Raise for an option that `kind` would otherwise ignore."""
        for name in self.given(*names):
            raise InputError(f"The option {name} does not apply to {kind}. Leave it out.")

    def normalisation(self, channels: int = 3) -> dict[str, Any]:
        """Return the user's `mean` and `std` for pixels that run from 0 to 1, or nothing."""
        if not self.given(*NORMALISING):
            return {}
        low, high = _numbers("pixel range", self.pixel_range, (0, 1), (2,), "0,255")
        mean = _numbers("mean", self.mean, 0, (1, channels), "0.485,0.456,0.406")
        std = _numbers("std", self.std, 1, (1, channels), "0.229,0.224,0.225")
        if low >= high or std.min() <= 0:
            raise InputError("The pixel range must rise, and the std must be above 0.")
        if mean.max() > high:
            raise InputError(
                f"The mean is {mean.max():g}, and pixels run up to {high:g}. "
                "Give their range too, such as --pixel-range 0,255."
            )
        scaled = {"mean": (mean - low) / (high - low), "std": std / (high - low)}
        return {key: tuple(np.resize(values, channels).tolist()) for key, values in scaled.items()}

    def applied(self, steps: ImagePreprocessing) -> ImagePreprocessing:
        """Return a model's own `steps`, with the size, crop and normalisation that were given."""
        if self.image_size or self.crop:
            size = self.image_size or steps.crop[0]
            longer = int(size / (self.crop or steps.crop[0] / np.ravel(steps.resize)[0]))
            keeps_shape = self.crop or isinstance(steps.resize, int)
            resize = longer if keeps_shape else (longer, longer)
            steps = replace(steps, resize=resize, crop=(size, size))
        return replace(steps, **self.normalisation(len(steps.mean)))

    def guessed(self, size: int, origin: str, channels: int = 3) -> ImagePreprocessing:
        """Return ImageNet's steps in place of all that was not given, and say so."""
        size = self.image_size or size
        steps = ImagePreprocessing(int(size / (self.crop or _IMAGENET_CROP)), (size, size))
        if channels == 1:
            steps = replace(steps, mean=(0.0,), std=(1.0,))
        steps = replace(steps, **self.normalisation(channels))
        self.note_guess(steps, origin)
        return steps

    def note_guess(self, steps: object, origin: str) -> None:
        """Say that `steps` hold a normalisation that nothing supports, unless the user gave it."""
        if not self.given(*NORMALISING) and self.saved is None:
            notify(
                f"{origin} does not record its preprocessing, so this is a guess: {steps}. For "
                "any other, give --image-size, --crop, --mean, --std or --pixel-range, or "
                "preprocess= in Python."
            )


def _numbers(name: str, value: Any, default: Any, counts: tuple[int, ...], example: str) -> Any:
    try:
        parts = value.strip("[]()").replace(",", " ").split() if isinstance(value, str) else value
        numbers = np.ravel(np.asarray(default if value is None else parts, float))
    except (TypeError, ValueError):
        numbers = np.empty(0)
    if len(numbers) not in counts or not np.isfinite(numbers).all():
        wanted = " or ".join(map(str, dict.fromkeys(counts)))
        raise InputError(f"The {name} is {value}. Give {wanted} numbers, such as {example}.")
    return numbers

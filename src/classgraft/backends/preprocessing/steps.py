"""Image preprocessing as plain data, to print, save and run without a framework."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from classgraft.core.head import Array

if TYPE_CHECKING:
    from PIL.Image import Image

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
_LARGEST_RESIZE = 20_000_000


@dataclass(frozen=True)
class ImagePreprocessing:
    """Resize, crop the centre, then normalise values that run from 0 to 1.

    `resize` is the shorter side, or an exact (height, width). `crop` is (height, width).
    A single `mean` and `std` stand for a model that reads grey images. Where an odd margin is
    cropped, torchvision rounds the offset to even and transformers rounds it down (`floor_crop`).
    """

    resize: int | tuple[int, int]
    crop: tuple[int, int]
    interpolation: str = "bilinear"
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    floor_crop: bool = False

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "ImagePreprocessing":
        values: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()
        }
        return cls(**values)

    def __str__(self) -> str:
        height, width = self.crop
        if isinstance(self.resize, int):
            steps = [f"resize the shorter side to {self.resize} ({self.interpolation})"]
        else:
            steps = [f"resize to {self.resize[1]}x{self.resize[0]} ({self.interpolation})"]
        if self.resize != self.crop:
            steps.append(f"centre crop {width}x{height}")
        if not any(self.mean) and np.allclose(self.std, 1 / 255):
            return ", ".join([*steps, "pixels from 0 to 255"])
        mean, std = (" ".join(f"{v:.4g}" for v in values) for values in (self.mean, self.std))
        return ", ".join([*steps, f"mean {mean}", f"std {std}"])

    def resized_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """Return the (width, height) that an image of `size` (width, height) is resized to."""
        if not isinstance(self.resize, int):
            return self.resize[1], self.resize[0]
        width, height = size
        longer = int(self.resize * max(size) / min(size))
        return (self.resize, longer) if width <= height else (longer, self.resize)

    def crop_box(self, resized: tuple[int, int]) -> tuple[int, int, int, int]:
        """Return (left, top, right, bottom) within an image resized to (width, height)."""
        height, width = self.crop
        margins = resized[0] - width, resized[1] - height
        left, top = (margin // 2 if self.floor_crop else round(margin / 2) for margin in margins)
        return left, top, left + width, top + height

    def pixels(self, image: "Image") -> Array:
        """Return the resized and cropped image as uint8 (height, width, channels)."""
        from PIL.Image import Resampling

        mode = "L" if len(self.mean) == 1 else "RGB"
        if image.mode != mode:
            image = image.convert(mode)
        size = self.resized_size(image.size)
        box, resampling = self.crop_box(size), Resampling[self.interpolation.upper()]
        if self.is_sliver(image.size):
            source = np.clip(np.divide(box, np.tile(size, 2)), 0, 1) * np.tile(image.size, 2)
            image = image.resize(self.crop[::-1], resampling, tuple(source))
        else:
            image = image.resize(size, resampling).crop(box)
        return np.atleast_3d(np.asarray(image))

    def is_sliver(self, size: tuple[int, int]) -> bool:
        """Say whether resizing all of an image this long and thin could fill the memory."""
        width, height = self.resized_size(size)
        return width * height > _LARGEST_RESIZE

    def normalise(self, pixels: Array) -> Array:
        """Turn uint8 (images, height, width, channels) to float32 with the channels second."""
        values = np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), dtype=np.float32)
        values /= 255
        values -= np.array(self.mean, np.float32)[:, None, None]
        values /= np.array(self.std, np.float32)[:, None, None]
        return values

    def __call__(self, images: Sequence["Image"]) -> Array:
        return self.normalise(np.stack([self.pixels(image) for image in images]))


def unnormalised(size: Any, crop: float | None, channels: int) -> ImagePreprocessing:
    """Return the steps of Ultralytics' classifiers, for a side or a (height, width)."""
    height, width = map(int, np.broadcast_to(size, 2))
    resize = int(height / (crop or 1)) if height == width else (height, width)
    return ImagePreprocessing(resize, (height, width), mean=(0,) * channels, std=(1,) * channels)

"""Image preprocessing as plain data, so that it can be printed, saved and run without a framework."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ImagePreprocessing:
    """Resize, crop the centre, then normalise values that run from 0 to 1.

    `resize` is the shorter side, or an exact (height, width). `crop` is (height, width).
    """

    resize: int | tuple[int, int]
    crop: tuple[int, int]
    interpolation: str
    mean: tuple[float, ...]
    std: tuple[float, ...]

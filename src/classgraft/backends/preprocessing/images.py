"""Preprocessing as plain data, so that it can be printed, saved and run without a framework."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from classgraft.backends.base import Batch, Modality
from classgraft.core.head import Array
from classgraft.errors import InputError, ModelError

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
            source = np.clip(np.divide(box, size * 2), 0, 1) * (image.size * 2)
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


class Preprocessor(ABC):
    """Turns a model's inputs into its named arrays."""

    modality: Modality = "image"
    description: str
    #: Plain steps that give the same pixels, to within the rounding of a resize.
    steps: ImagePreprocessing | None = None
    row_width: int | None = None
    #: Set where a library does the work, so that `to_json` cannot hold it.
    is_code = False
    #: Set where the model's own arrays have the channels last. A batch always has them first.
    channels_last = False

    @abstractmethod
    def __call__(self, inputs: Any) -> Batch: ...

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The shape of one preprocessed input."""
        return next(iter(self.probe().values())).shape[1:]

    def probe(self) -> Batch:
        """Return a fixed batch of two unlike inputs, to check a model on."""
        return self(probe_images())

    def identity(self) -> bytes:
        """Return what tells this preprocessing from any other."""
        return repr(self.steps or self.description).encode()

    def to_json(self) -> dict[str, Any]:
        """Return what `from_json` needs. Code that is not data leaves only its shape behind."""
        if self.steps:
            return {"image": asdict(self.steps)}
        return {"shape": list(self.shape)}


def from_json(fields: dict[str, Any], name: str) -> Preprocessor:
    """Rebuild a preprocessor for a model whose first input is called `name`."""
    from classgraft.backends.preprocessing.tokens import Tokens, Untokenized

    if "text" in fields:
        return Tokens.from_json(fields["text"])
    if "ids" in fields:
        return Untokenized(fields["ids"], fields["names"])
    if "rows" in fields:
        return Rows(fields["rows"], fields["columns"], name, np.float64)
    if "image" in fields:
        return PlainImages(ImagePreprocessing.from_json(fields["image"]), name)
    return Preprocessed(tuple(fields["shape"]), name)


class Images(Preprocessor):
    """Takes images, or arrays that are preprocessed already."""

    #: The model's name for its input.
    name: str

    def __call__(self, inputs: Sequence[Any]) -> Batch:
        if not isinstance(inputs[0], np.ndarray):
            return self.convert(inputs)
        arrays = np.asarray(inputs)
        if self.channels_last and arrays.shape[1:] == (*self.shape[1:], self.shape[0]):
            arrays = arrays.transpose(0, 3, 1, 2)
        if arrays.dtype.kind != "f" or arrays.shape[1:] != self.shape:
            raise InputError(
                f"Got {arrays.dtype} arrays of shape {arrays.shape[1:]}. "
                f"Preprocessed inputs for this model are floats of shape {self.shape}."
            )
        return {self.name: arrays.astype(np.float32)}

    @abstractmethod
    def convert(self, images: Sequence["Image"]) -> Batch: ...


class PlainImages(Images):
    steps: ImagePreprocessing

    def __init__(self, steps: ImagePreprocessing, name: str = "pixel_values") -> None:
        self.steps, self.name, self.description = steps, name, str(steps)

    def convert(self, images: Sequence["Image"]) -> Batch:
        return {self.name: self.steps(images)}


class LibraryImages(Images):
    """Runs the transform that came with a model."""

    is_code = True

    def __init__(
        self, transform: Callable[[Sequence["Image"]], Batch], description: str, name: str
    ) -> None:
        self.transform, self.description, self.name = transform, description, name

    def convert(self, images: Sequence["Image"]) -> Batch:
        if self.steps and any(self.steps.is_sliver(image.size) for image in images):
            return {self.name: self.steps(images)}
        return self.transform(images)

    def identity(self) -> bytes:
        # Two functions can share a description, so the pixels speak for them.
        pixels = b"" if self.steps else self.probe()[self.name].tobytes()
        return super().identity() + pixels


class Preprocessed(Images):
    """For a model whose preprocessing nobody gave. It takes arrays alone."""

    def __init__(self, shape: tuple[int, ...], name: str = "pixel_values") -> None:
        self.shape, self.name = shape, name
        self.description = f"none: inputs are preprocessed arrays of shape {shape}"

    def convert(self, images: Sequence["Image"]) -> Batch:
        raise ModelError(
            "This model came without its preprocessing, so it cannot read images. Load it with "
            "preprocess=, or with --image-size and --crop if it uses ImageNet's mean and std."
        )

    def probe(self) -> Batch:
        return {self.name: np.random.default_rng(0).standard_normal((2, *self.shape), np.float32)}


class Rows(Preprocessor):
    """For a model that reads rows of numbers. A table's `columns` are matched by name."""

    row_width: int

    def __init__(
        self,
        width: int,
        columns: list[str] | None = None,
        name: str = "rows",
        dtype: Any = np.float32,
    ) -> None:
        self.row_width, self.columns, self.name, self.dtype = width, columns, name, dtype
        self.description = f"none: inputs are rows of {width} numbers"

    def __call__(self, inputs: Any) -> Batch:
        try:
            if self.columns and hasattr(inputs, "columns"):
                inputs = inputs[self.columns]
            rows = np.asarray(
                inputs.toarray() if hasattr(inputs, "toarray") else inputs, self.dtype
            )
            if rows.ndim > 2 or rows.shape[-1] != self.row_width:
                raise ValueError(f"got the shape {rows.shape}")
        except (TypeError, ValueError, KeyError) as error:
            raise InputError(
                f"This model reads rows of {self.row_width} numbers: {error}"
            ) from error
        return {self.name: np.atleast_2d(rows)}

    def probe(self) -> Batch:
        return self(np.random.default_rng(0).standard_normal((2, self.row_width)))

    def to_json(self) -> dict[str, Any]:
        return {"rows": self.row_width, "columns": self.columns}


def probe_images() -> list["Image"]:
    """Return a wide and a tall image with enough detail to expose a crop that is one pixel off."""
    from PIL import Image

    random = np.random.default_rng(0)
    return [
        Image.fromarray(random.integers(0, 256, (60, 60, 3), np.uint8)).resize(size)
        for size in [(347, 260), (271, 352)]
    ]


def simplified(library: LibraryImages, guesses: Iterable[ImagePreprocessing]) -> Preprocessor:
    """Return plain steps in place of a library's transform, where a guess gives its pixels."""
    from PIL import Image

    first = library.probe()
    if any(not np.array_equal(values, first[name]) for name, values in library.probe().items()):
        raise ModelError(
            f"The preprocessing is random: {library.description}. Pass the one for evaluation."
        )
    if len(first) > 1:
        return library
    # Four margins in a row cover every way of rounding the crop.
    tile = probe_images()[0]
    images = [tile.resize((260 + extra, 130), Image.Resampling.NEAREST) for extra in range(5)]
    images += [image.transpose(Image.Transpose.ROTATE_90) for image in [*images, tile]]
    expected = library(images)[library.name]
    for steps in guesses:
        actual = steps(images)
        if actual.shape != expected.shape:
            continue
        levels = np.abs(actual - expected) * np.array(steps.std)[:, None, None] * 255
        if levels.max() < 0.01:
            return PlainImages(steps, library.name)
        # PyTorch's resize and Pillow's round a few pixels differently.
        if levels.max() < 8 and levels.mean() < 0.5:
            library.steps, library.description = steps, str(steps)
            break
    return library


def sized(size: int, crop: float | None, interpolation: str = "bilinear") -> ImagePreprocessing:
    """Return ImageNet's steps for a square of `size` that covers `crop` of the shorter side."""
    check_size(size, crop)
    return ImagePreprocessing(int(size / (crop or 0.875)), (size, size), interpolation)


def unnormalised(size: Any, crop: float | None, channels: int) -> ImagePreprocessing:
    """Return the steps of Ultralytics' classifiers, for a side or a (height, width)."""
    height, width = map(int, np.broadcast_to(size, 2))
    resize = int(height / (crop or 1)) if height == width else (height, width)
    return ImagePreprocessing(resize, (height, width), mean=(0,) * channels, std=(1,) * channels)


def check_size(size: int | None, crop: float | None) -> None:
    if size is not None and not 1 <= size <= 8192:
        raise InputError(f"The image size is {size}. Give a side in pixels, such as 224.")
    if crop is not None and not 0.1 <= crop <= 1:
        raise InputError(
            f"The crop is {crop}. Give the share of the shorter side to keep, such as 0.875."
        )

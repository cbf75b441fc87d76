"""Turning images into arrays: by plain steps, or by the transform that came with a model."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from classgraft.backends.preprocessing.base import Batch, Preprocessor
from classgraft.backends.preprocessing.steps import ImagePreprocessing
from classgraft.errors import InputError, ModelError

if TYPE_CHECKING:
    from PIL.Image import Image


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

    def probe(self) -> Batch:
        return self(probe_images())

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
            "preprocess=, or with --image-size, --crop, --mean and --std."
        )

    def probe(self) -> Batch:
        return {self.name: np.random.default_rng(0).standard_normal((2, *self.shape), np.float32)}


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

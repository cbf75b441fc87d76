"""Knowing an input by its content, and opening it for the backbone."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from classgraft.backends.preprocessing.images import ImagePreprocessing
from classgraft.errors import InputError
from classgraft.readers.inputs import Item

_BLOCK = 2**16
# A reduced JPEG keeps twice the pixels that the resize asks for. With fewer, answers change.
_DECODE_MARGIN = 2


def stamp(path: Path) -> tuple[int, ...]:
    """Return what changes when a file does."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def text_key(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


@dataclass(frozen=True, slots=True)
class Content:
    """An input with the digest of its bytes, its pixels or its text."""

    item: Item
    key: str
    stamp: tuple[int, ...] = ()

    @classmethod
    def of(cls, item: Item) -> "Content":
        if isinstance(item.value, str):
            return cls(item, text_key(item.value))
        if not isinstance(item.value, Path):
            image = cls(item, "").open(None)
            return cls(item, hashlib.sha256(b"%d %d " % image.size + image.tobytes()).hexdigest())
        digest = hashlib.sha256()
        try:
            before = stamp(item.value)
            with item.value.open("rb", buffering=0) as file:
                # Stopping at the size that it had keeps an endless device from hanging the job.
                for _ in range(0, before[0], _BLOCK):
                    digest.update(file.read(_BLOCK))
        except OSError as error:
            raise _unreadable(item, error) from error
        return cls(item, digest.hexdigest(), before)

    def open(self, steps: ImagePreprocessing | None) -> Any:
        """Return the text or the image. Given `steps`, a large JPEG is decoded only for them."""
        if isinstance(self.item.value, str):
            return self.item.value
        from classgraft.readers.images import open_image

        at_least = _DECODE_MARGIN * int(np.max(steps.resize)) if steps else None
        image = open_image(self.item.value, name=self.item.name, at_least=at_least)
        try:
            # Or the new picture's features would be cached under the old one's digest.
            touched = isinstance(self.item.value, Path) and stamp(self.item.value) != self.stamp
        except OSError as error:
            raise _unreadable(self.item, error) from error
        if touched and Content.of(self.item).key != self.key:
            raise InputError(f"{self.item.name} changed while it was being read. Try again.")
        if steps and isinstance(self.item.value, Path) and is_reduced(image):
            from PIL.Image import Resampling

            # The reduced image is padded to whole pixels. Ignoring that would shift the crop.
            size = steps.resized_size(image.info["full_size"])
            return image.resize(size, Resampling[steps.interpolation.upper()], image.info["box"])
        return image


def is_reduced(opened: Any) -> bool:
    """Whether this is an image that was decoded at less than its full size."""
    return isinstance(getattr(opened, "info", {}).get("box"), tuple)


def _unreadable(item: Item, error: OSError) -> InputError:
    return InputError(f"Cannot read {item.name}: {error.strerror}.")

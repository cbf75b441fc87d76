"""Inputs in the small form that a page shows."""

import base64
import io
from dataclasses import dataclass, field
from pathlib import Path

from classgraft.readers.inputs import Item

SIDE = 192
CHARACTERS = 240


@dataclass(frozen=True)
class Preview:
    """A `picture`, as a data URL, or a `text`.

    `chance` is set where a model, and no label, chose it to stand for a class. Copies of
    one input are equal, whatever their files are called.
    """

    title: str = field(compare=False)
    picture: str | None = None
    text: str | None = None
    chance: float | None = None

    @classmethod
    def of(cls, item: Item, chance: float | None = None) -> "Preview":
        if isinstance(item.value, str):
            return cls("", text=excerpt(item.value, CHARACTERS), chance=chance)
        encoded = base64.b64encode(thumbnail(item, SIDE)).decode()
        return cls(Path(item.name).name, f"data:image/jpeg;base64,{encoded}", chance=chance)


def thumbnail(item: Item, side: int) -> bytes:
    """Return a JPEG that fits a square of `side` pixels. It carries none of the file's metadata."""
    from classgraft.readers.images import open_image

    assert not isinstance(item.value, str)
    image = open_image(item.value, name=item.name, at_least=side).copy()
    image.thumbnail((side, side))
    image.info = {}
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=78)
    return buffer.getvalue()


def excerpt(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1].rstrip() + "…"

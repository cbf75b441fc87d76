"""Inputs in the small form that a page shows."""

import base64
import io
import re
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from classgraft.readers.folders import IMAGE_SUFFIXES, TEXT_SUFFIXES

if TYPE_CHECKING:
    from classgraft.readers.inputs import Item

SIDE = 192
CHARACTERS = 240
_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES | TEXT_SUFFIXES))
_PATH = re.compile(rf"[/~]|[a-z]:[\\/]|\\\\|.*(?:{_SUFFIX})$", re.IGNORECASE)


@dataclass(frozen=True)
class Preview:
    """A `picture`, as a data URL, or a `text`.

    `chance` is set where a model, and no label, chose it to stand for a class.
    """

    title: str
    picture: str | None = None
    text: str | None = None
    chance: float | None = None

    @classmethod
    def of(cls, item: "Item", chance: float | None = None) -> "Preview":
        if isinstance(item.value, str):
            return cls("", text=excerpt(item.value, CHARACTERS), chance=chance)
        encoded = base64.b64encode(thumbnail(item, SIDE)).decode()
        return cls(Path(item.name).name, f"data:image/jpeg;base64,{encoded}", chance=chance)


def thumbnail(item: "Item", side: int) -> bytes:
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


def without_folders(name: str, files: Container[str] = ()) -> str:
    """An input's name, less the folders that would tell a stranger about this machine.

    A text keeps its slashes. `files` are names that are known to be no texts.
    """
    is_file = name in files or _PATH.match(name)
    return excerpt(re.split(r"[\\/]", name)[-1] if is_file else name, CHARACTERS)

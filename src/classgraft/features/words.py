"""Embeds class names and descriptions, loading the encoder only for text not seen before."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from safetensors import safe_open

from classgraft import cache, progress
from classgraft.backends import TextEncoder
from classgraft.backends.hub import locate
from classgraft.core.auto import blend_words
from classgraft.core.head import Array, unit
from classgraft.errors import notify
from classgraft.features.openvino.encoders import quickest_encoder
from classgraft.names import is_latin, listing, words

IMAGE_ENCODER = "google/siglip2-base-patch16-224"
TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
#: Stands in for the English encoders of that family. Its commit is fixed, since a saved model
#: records only that it was used.
MULTILINGUAL_ENCODER = (
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    "@e8f8c211226b894fcb81acc59f3b34ba3efd5f42"
)
_ENGLISH_ONLY = "sentence-transformers/all-"
#: The commit whose vectors for ImageNet's names are shipped, by scripts/build_name_vectors.py.
SHIPPED_ENCODER = f"{IMAGE_ENCODER}@75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"
SHIPPED_VECTORS = Path(__file__).with_name("imagenet_names.safetensors")
BATCH = 64


class Worded(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def description(self) -> str | None: ...


def prompt(name: str, description: str | None, visual: bool) -> str:
    """The text that stands for a class. A `visual` encoder was trained on lower-case captions."""
    text = f"a photo of a {words(name)}" if visual else words(name)
    if description is None:
        return f"{text}." if visual else text
    return f"{text}, {description.lower()}" if visual else f"{text}: {description}"


def pinned(encoder: str) -> str:
    """Return a folder, or a hub id with its commit. Vectors of two commits do not compare."""
    if Path(encoder).is_absolute() or re.search(r"@[0-9a-f]{40}$", encoder):
        return encoder
    return locate(encoder).pinned


@dataclass(frozen=True, eq=False)
class WordEmbedder:
    """An encoder by hub id or folder, behind the shipped vectors and the cache."""

    source: str
    device: str | None = None
    use_cache: bool = True

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy opens the encoder afresh, since a compiled graph cannot be copied."""
        return type(self), (self.source, self.device, self.use_cache)

    def embed(self, entries: Sequence[Worded]) -> Array:
        """Return a unit vector per class, (len(entries), k)."""
        vectors = self._vectors([(entry.name, None) for entry in entries])
        if rows := [row for row, entry in enumerate(entries) if entry.description]:
            described = self._vectors([(entries[r].name, entries[r].description) for r in rows])
            vectors[rows] = blend_words(vectors[rows], described)
        return vectors

    def cannot_read(self, entries: Sequence[Worded]) -> bool:
        """Whether the encoder knows only English, and these classes are in another language."""
        if not self.source.startswith(_ENGLISH_ONLY):
            return False
        texts = [_text(entry) for entry in entries]
        accented = sum(any(c.isalpha() and not c.isascii() for c in text) for text in texts)
        # One `café` makes no French list.
        return accented > 1 or not all(map(is_latin, texts))

    @cached_property
    def multilingual(self) -> "WordEmbedder":
        return replace(self, source=MULTILINGUAL_ENCODER)

    @cached_property
    def pinned(self) -> str:
        return pinned(self.source)

    @cached_property
    def _encoder(self) -> TextEncoder:
        return quickest_encoder(self.pinned, _digest(self._identity), self.device)

    @cached_property
    def _identity(self) -> str:
        """A folder's files can change under its name, so their stamps are part of the key."""
        files = sorted(path for path in Path(self.pinned).rglob("*") if path.is_file())
        return repr([self.pinned, *((p.stat().st_size, p.stat().st_mtime_ns) for p in files)])

    def _vectors(self, classes: list[tuple[str, str | None]]) -> Array:
        # Both prompts go into the key, because knowing which applies would take the encoder.
        texts = [(prompt(*item, visual=True), prompt(*item, visual=False)) for item in classes]
        shipped = _shipped() if self.pinned == SHIPPED_ENCODER else {}
        found = {text: shipped[text[0]] for text in texts if text[0] in shipped}
        keys = {
            text: _digest(("words", self._identity, text)) for text in texts if text not in found
        }
        if self.use_cache and keys:
            cached = zip(keys, cache.get_vectors(list(keys.values())), strict=True)
            found |= {text: vector for text, vector in cached if vector is not None}

        missing = sorted((text for text in keys if text not in found), key=lambda t: len(t[0]))
        with progress.task("Embedding class names", len(missing)) as advance:
            for start in range(0, len(missing), BATCH):
                batch = missing[start : start + BATCH]
                encoder = self._encoder
                vectors = encoder.embed([text[0] if encoder.visual else text[1] for text in batch])
                found.update(zip(batch, vectors, strict=True))
                if self.use_cache:
                    cache.put_vectors([keys[text] for text in batch], vectors)
                advance(len(batch))
        return np.array([found[text] for text in texts], np.float32)


def mention_language(new: Sequence[Worded], known: Sequence[Worded]) -> None:
    """Names are read by the model too, and one with English classes may read only English."""
    foreign = [entry.name for entry in new if not is_latin(entry.description or entry.name)]
    if foreign and all(is_latin(entry.name) for entry in known):
        notify(
            f"A multilingual encoder reads {listing(foreign)}, but the model itself may not. If "
            "its inputs are English, describe such a class in English, or give it examples."
        )


def mention_twins(entries: Sequence[Any], encoder: str) -> None:
    """Speak up where different words got one vector, as those in an unknown script do."""
    seen: dict[bytes, Worded] = {}
    for entry in entries:
        first = seen.setdefault(entry.words[:16].round(4).tobytes(), entry)
        if first is not entry and _text(first) != _text(entry) and not _text(entry).isascii():
            notify(
                f"The encoder {encoder} cannot tell {first.name!r} from {entry.name!r}. Choose "
                f"one that reads their language, such as {MULTILINGUAL_ENCODER.partition('@')[0]}."
            )
            return


def _text(entry: Worded) -> str:
    return prompt(entry.name, entry.description, visual=False)


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


def _shipped() -> dict[str, Array]:
    with safe_open(SHIPPED_VECTORS, framework="numpy") as table:
        vectors = unit(table.get_tensor("vectors").astype(np.float32))
        return dict(zip(table.metadata()["prompts"].split("\n"), vectors, strict=True))

"""The stream from inputs to features: look each up, and batch what is left over threads."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from classgraft import cache
from classgraft.backends.base import Backbone
from classgraft.errors import InputError
from classgraft.features.embedded import Embedded

if TYPE_CHECKING:
    from classgraft.readers.inputs import Item

PRECISIONS = ("auto", "exact")


class Extractor:
    """Runs a backbone over inputs."""

    def __init__(self, backbone: Backbone, *, cache: bool = True, precision: str = "auto") -> None:
        if precision not in PRECISIONS:
            raise InputError(f"There is no precision {precision!r}. Choose auto or exact.")
        self.backbone = backbone
        self.cache = cache
        self.precision = precision

    def stream(
        self,
        items: Iterable["Item"],
        *,
        progress: Callable[[int], None] | None = None,
        steady: bool = False,
    ) -> Iterator[Embedded]:
        """Yield the features of `items` in order, a chunk at a time."""
        from itertools import islice

        numbered = enumerate(items)
        while window := list(islice(numbered, 16)):
            chunk = self._embed(window)
            if progress:
                progress(len(window))
            yield chunk

    def _embed(self, window: list[tuple[int, "Item"]]) -> Embedded:
        from classgraft.readers.images import open_image

        rows, failures = [], []
        for position, item in window:
            value: Any = item.value
            try:
                if isinstance(value, str):
                    content = value.encode()
                elif isinstance(value, Path):
                    content, value = value.read_bytes(), open_image(value, name=item.name)
                else:
                    value = open_image(value, name=item.name)
                    content = str(value.size).encode() + value.tobytes()
            except (InputError, OSError) as error:
                failures.append((item.name, str(error)))
            else:
                rows.append((position, item.name, hashlib.sha256(content).hexdigest(), value))
        keys = [f"{self.backbone.fingerprint}/exact/{row[2]}" for row in rows]
        vectors = cache.get_vectors(keys) if self.cache else [None] * len(keys)
        if missing := [i for i, vector in enumerate(vectors) if vector is None]:
            found = self.backbone.run(self.backbone.prepare([rows[i][3] for i in missing]))
            for i, vector in zip(missing, found, strict=True):
                vectors[i] = vector
            if self.cache:
                cache.put_vectors([keys[i] for i in missing], found)
        return Embedded(
            np.array(vectors, np.float32) if rows else np.zeros((0, 0), np.float32),
            [row[1] for row in rows],
            [row[2] for row in rows],
            failures,
            np.array([row[0] for row in rows], int),
            self.backbone.fingerprint,
        )

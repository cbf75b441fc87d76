"""Keeping finished chunks on disk, so that an interrupted job starts where it stopped."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from classgraft.bulk.remote import AnyItem, RemoteItem
from classgraft.errors import InputError
from classgraft.features.content import Content, stamp
from classgraft.features.embedded import Embedded
from classgraft.features.parquet import read_embedded, write_embedded
from classgraft.outputs import replacing


class Parts:
    """A folder beside `output` with a file per chunk, named for the inputs that it covers.

    `settings` is whatever else the features depend on.
    """

    def __init__(
        self, output: Path, items: Sequence[AnyItem], fingerprint: str, settings: str
    ) -> None:
        self.folder = output.with_name(f".{output.name}.parts")
        self._items, self._fingerprint, self._settings = items, fingerprint, settings
        # Taken before any file is read, so that one which changes meanwhile is read again.
        self._marks = [_mark(item) for item in items]
        #: How many inputs an earlier run had finished.
        self.resumed = 0

    def stream(
        self, embed: Callable[[Sequence[AnyItem]], Iterator[Embedded]]
    ) -> Iterator[Embedded]:
        """Yield the chunks that are on disk, then those that `embed` makes of the other items."""
        for chunk in self._finished():
            yield chunk.moved(self.resumed)
            self.resumed += chunk.span
        done = 0
        for chunk in embed(self._items[self.resumed :]):
            with replacing(self._path(self.resumed + done, chunk.span)) as temporary:
                write_embedded(temporary, [chunk.moved(-done)], self._fingerprint)
            done += chunk.span
            yield chunk.moved(self.resumed)

    def remove(self) -> None:
        with suppress(OSError):
            for path in self.folder.glob("*.parquet"):
                path.unlink()
            self.folder.rmdir()

    def _path(self, start: int, span: int) -> Path:
        digest = hashlib.sha256(f"{self._fingerprint} {self._settings}".encode())
        digest.update(b"".join(self._marks[start : start + span]))
        return self.folder / f"{start}-{span}-{digest.hexdigest()[:32]}.parquet"

    def _finished(self) -> Iterator[Embedded]:
        spans = {}
        for path in self.folder.glob("[0-9]*-[0-9]*-*.parquet"):
            with suppress(ValueError):
                start, span = map(int, path.name.split("-")[:2])
                if span and path == self._path(start, span):
                    spans[start] = span
        start = 0
        while start in spans:
            try:
                chunks = list(read_embedded(self._path(start, spans[start]), self._fingerprint))
            except InputError:
                return
            yield Embedded.join(chunks)
            start += spans[start]


def _mark(item: AnyItem) -> bytes:
    """Return a digest that changes with the input, without reading a file."""
    state: object = None
    if isinstance(item, RemoteItem):
        state = item.stamp
    elif isinstance(item.value, Path):
        with suppress(OSError):
            state = stamp(item.value)
    elif isinstance(item.value, str):
        state = item.value
    else:
        with suppress(InputError):
            state = Content.of(item).key
    return hashlib.sha256(ascii((item.name, state)).encode()).digest()[:16]

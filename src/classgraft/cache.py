"""What is slow to compute and safe to lose: feature vectors and converted graphs.

Each kind has its own bounded store. Trouble with a store is a miss, never a failure.
"""

import mmap
import os
import shutil
import sqlite3
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, TypeVar

import diskcache
import numpy as np
from platformdirs import user_cache_path

from classgraft.core.head import Array
from classgraft.errors import InputError, SaveError, notify

DEFAULT_LIMIT_GB = 4.0
_VECTORS, _GRAPHS, _USES = "classgraft-vectors-1", "classgraft-graphs-1", "classgraft-uses-1"
# Raise this when the same key comes to mean other values. Older entries then age out.
_EDITION = "2/"
_TROUBLE = (OSError, sqlite3.Error, diskcache.Timeout, ValueError, TypeError, KeyError)
_reported: set[Path] = set()

Result = TypeVar("Result")


@dataclass(frozen=True)
class Summary:
    """What the cache holds. Sizes are in bytes, and `limit` applies to each kind."""

    folder: Path
    vectors: int
    vectors_size: int
    graphs: int
    graphs_size: int
    limit: int


def folder() -> Path:
    return Path(os.environ.get("CLASSGRAFT_CACHE") or user_cache_path("classgraft")).expanduser()


def get_vectors(keys: Sequence[str]) -> list[Array | None]:
    """Return the float32 vector of each key, or None where there is none."""

    def read(store: diskcache.Cache) -> list[Array | None]:
        return [_vector(store.get(_EDITION + key)) for key in keys]

    return _use(_VECTORS, read, otherwise=[None] * len(keys))


def put_vectors(keys: Sequence[str], vectors: Sequence[Array] | Array) -> None:
    entries = [(k, np.asarray(v, "<f4").tobytes()) for k, v in zip(keys, vectors, strict=True)]

    def write(store: diskcache.Cache) -> None:
        with store.transact():
            for key, data in entries:
                store.set(_EDITION + key, zlib.crc32(data).to_bytes(4) + data)

    _use(_VECTORS, write, otherwise=None, make=True)


def has_graph(key: str) -> bool:
    return _use(_GRAPHS, lambda store: _EDITION + key in store, otherwise=False)


def get_graph(key: str) -> memoryview | None:
    """Map a graph's file, which may hold a gigabyte, into memory."""

    def read(store: diskcache.Cache) -> memoryview | None:
        file, checksum = store.get(_EDITION + key, read=True, tag=True)
        with suppress(TypeError, ValueError), file:  # It may be no file, or an empty one.
            if zlib.crc32(data := _mapped(file)) == checksum:
                return data
        store.delete(_EDITION + key)  # A damaged entry makes way for a new one.
        return None

    return _use(_GRAPHS, read, otherwise=None)


def put_graph(key: str, path: Path) -> None:
    def write(store: diskcache.Cache) -> None:
        with path.open("rb") as file:
            store.set(_EDITION + key, file, read=True, tag=zlib.crc32(_mapped(file)))

    _use(_GRAPHS, write, otherwise=None, make=True)


def is_second_use(key: str, size: int) -> bool:
    """Count a use of what would take `size` bytes as a graph. It must leave room for others."""
    return size < _limit() / 2 and _use(
        _USES,
        lambda store: not store.add(key, b"") and store.delete(key),
        otherwise=False,
        make=True,
    )


def summary() -> Summary:
    return Summary(folder(), *_measure(_VECTORS), *_measure(_GRAPHS), _limit())


def clear() -> None:
    """Remove classgraft's stores, and nothing else that lies in the folder."""
    _open.cache_clear()
    for path in (folder() / kind for kind in (_VECTORS, _GRAPHS, _USES)):
        try:
            if path.exists():
                shutil.rmtree(path)
        except OSError as error:
            raise SaveError(f"Cannot clear {path}: {error.strerror}. Delete it by hand.") from error


class _BytesOnly(diskcache.Disk):
    """Leaves unread any entry that claims to be a pickle, whoever wrote it."""

    def fetch(self, mode: int, filename: str, value: Any, read: bool) -> Any:
        if mode not in (diskcache.core.MODE_RAW, diskcache.core.MODE_BINARY):
            return None
        return super().fetch(mode, filename, value, read)


def _limit() -> int:
    text = os.environ.get("CLASSGRAFT_CACHE_GB") or DEFAULT_LIMIT_GB
    try:
        return int(float(text) * 1e9)
    except (ValueError, OverflowError):
        raise InputError(f"CLASSGRAFT_CACHE_GB is {text!r}. Set it to a number.") from None


@lru_cache(maxsize=4)
def _open(path: Path, limit: int) -> diskcache.Cache:
    return diskcache.Cache(path, timeout=5, disk=_BytesOnly, size_limit=limit)


def _use(
    kind: str, action: Callable[[diskcache.Cache], Result], *, otherwise: Result, make: bool = False
) -> Result:
    """Apply `action` to a store, or give `otherwise` if it is absent or in trouble."""
    path, limit = folder() / kind, _limit()
    try:
        if not path.exists():
            if not make:
                return otherwise
            # Another process may have cleared the store that this one holds open.
            _open.cache_clear()
            # Features say much about their inputs, so other users are kept out.
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        return action(_open(path, limit))
    except _TROUBLE as error:
        # Its subclasses mean a busy, full or read-only store. The class itself means damage.
        if type(error) is sqlite3.DatabaseError:
            shutil.rmtree(path, ignore_errors=True)
        if path.parent not in _reported:
            _reported.add(path.parent)
            notify(
                f"Working without the cache in {folder()}: {str(error) or 'it is busy'}. "
                "Run `classgraft cache clear`, or move it with CLASSGRAFT_CACHE."
            )
        return otherwise


def _vector(entry: Any) -> Array | None:
    """An entry starts with the checksum of the rest."""
    is_whole = isinstance(entry, bytes) and entry[:4] == zlib.crc32(entry[4:]).to_bytes(4)
    return np.frombuffer(entry, "<f4", offset=4).copy() if is_whole else None


def _mapped(file: IO[bytes]) -> memoryview:
    return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))


def _measure(kind: str) -> tuple[int, int]:
    return _use(kind, lambda store: (len(store), store.volume()), otherwise=(0, 0))

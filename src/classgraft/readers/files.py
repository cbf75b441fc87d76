"""Turning a file, or standard input, into bytes."""

import os
import sys
from pathlib import Path

from classgraft import limits
from classgraft.errors import InputError

STANDARD_INPUT = Path("-")


def as_path(value: str | os.PathLike[str]) -> Path:
    """Like Path, but a text that starts with a tilde and names nobody's home stays as it is."""
    return Path(os.path.expanduser(value))  # noqa: PTH111


def exists(path: str | os.PathLike[str]) -> bool:
    """Like Path.exists, which raises an error for a text too long to be a file name."""
    return os.path.exists(path)  # noqa: PTH110


def source_name(path: Path) -> str:
    return "standard input" if path == STANDARD_INPUT else str(path)


def read_bytes(path: Path) -> bytes:
    """Read a file, a pipe, or standard input for `-`, up to the limit on tables."""
    try:
        if path == STANDARD_INPUT:
            data = sys.stdin.buffer.read(limits.TABLE_BYTES + 1)
        else:
            size = path.stat().st_size
            limits.check_table_bytes(size, str(path))
            with path.open("rb") as file:
                data = file.read(-1 if size else limits.TABLE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {source_name(path)}: {error.strerror}.") from error
    limits.check_table_bytes(len(data), source_name(path))
    return data

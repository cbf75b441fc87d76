"""Turning a file, or standard input, into bytes and text."""

import os
import sys
from pathlib import Path

from classgraft import limits
from classgraft.errors import InputError, notify

STANDARD_INPUT = Path("-")
# Unicode, and what Excel writes in the most places. Given more code pages that look alike,
# chardet takes one for another in a short table.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"),
    *("cp1252", "cp1251", "cp932", "gb18030", "cp949"),
)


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


def decode(data: bytes, source: str) -> str:
    """Return the text, with a line feed at each line's end."""
    import chardet

    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)
    encoding = found["encoding"] or "utf-8"
    try:
        text = data.decode(encoding)
    except UnicodeError as error:
        raise InputError(f"{source} is not text in a known encoding. Save it as UTF-8.") from error
    if not (text.isascii() or encoding.lower().startswith("utf")):
        notify(f"{source} was read as {encoding}. If letters look wrong, save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")

"""Bytes to text. A file does not say which code page it uses, so that is never guessed."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from classgraft.errors import InputError

_code_page: ContextVar[str] = ContextVar("code_page", default="utf-8")


@contextmanager
def file_encoding(name: str) -> Iterator[None]:
    """Within this block, read tables and text files that are not Unicode in this encoding."""
    try:
        "".encode(name)
    except (LookupError, ValueError) as error:
        raise InputError(f"There is no encoding {name!r}. Give one such as cp1252.") from error
    token = _code_page.set(name)
    try:
        yield
    finally:
        _code_page.reset(token)


def decode(data: bytes, source: str) -> str:
    """Return the text, with a line feed at each line's end."""
    unicode = json.detect_encoding(data)  # UTF-8, or what a byte-order mark says.
    # Unicode comes first, because one command may read files of both kinds.
    for encoding in (unicode, _code_page.get() if unicode == "utf-8" else unicode):
        try:
            return data.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
        except UnicodeDecodeError as error:
            failure = error
    if b"\0" in data or encoding == "utf-8-sig":
        raise InputError(f"{source} is damaged, or is not a table or a text file. Save it again.")
    raise InputError(
        f"{source}, line {len(data[: failure.end].splitlines())} is not {encoding.upper()}. Save "
        'it as UTF-8 (in Excel, "CSV UTF-8"), or name its encoding, as in --encoding cp1252 (in '
        "Python, file_encoding)."
    )

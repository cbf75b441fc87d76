"""The stated limits. They lie well above real use, and docs/limits.md lists them."""

from classgraft.errors import InputError

IMAGE_PIXELS = 250_000_000
TABLE_BYTES = 512 * 2**20
TABLE_CELLS = 50_000_000
TABLE_ROWS = 10_000_000
# More than CLASSES, since a description may span lines.
CLASS_TABLE_ROWS = 1_000_000
TEXT_CHARACTERS = 1_000_000
NAME_CHARACTERS = 1_000
CLASSES = 200_000


def check_pixels(width: int, height: int, source: str) -> None:
    _check(width * height, IMAGE_PIXELS, "pixels", source, "Scale the image down.")


def check_table_bytes(size: int, source: str) -> None:
    """For a workbook, `size` is what it unpacks to."""
    _check(size, TABLE_BYTES, "bytes", source, "Split it into several files.")


def check_table_cells(count: int, source: str) -> None:
    _check(count, TABLE_CELLS, "cells", source, "Split it, or delete unused rows and columns.")


def check_table_rows(count: int, limit: int, source: str) -> None:
    _check(count, limit, "rows", source, "Split it into several files.")


def check_text(text: str, source: str) -> None:
    _check(len(text), TEXT_CHARACTERS, "characters", source, "Shorten or split the text.")


def check_name(name: str, source: str) -> None:
    _check(len(name), NAME_CHARACTERS, "characters", source, "Move the rest to a description.")


def check_class_count(count: int, source: str) -> None:
    _check(count, CLASSES, "classes", source, "Use fewer classes.")


def _check(amount: int, limit: int, unit: str, source: str, advice: str) -> None:
    if amount > limit:
        raise InputError(f"{source} has {amount:,} {unit}, and the limit is {limit:,}. {advice}")

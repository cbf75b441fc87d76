"""Reading a table as people save it: delimited text, a workbook, JSON, or a plain list."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from classgraft import limits
from classgraft.errors import InputError
from classgraft.readers.decoding import decode
from classgraft.readers.files import read_bytes, source_name
from classgraft.readers.tables.delimited import from_text
from classgraft.readers.tables.records import JSON_SUFFIXES, from_json
from classgraft.readers.tables.table import Table, heading_key
from classgraft.readers.tables.workbook import from_workbook

__all__ = ["TABLE_SUFFIXES", "Table", "heading_key", "read_table"]

_DELIMITED = (".csv", ".tsv")
# The last few cannot be read, but a name that ends in one is a file and gets told so.
TABLE_SUFFIXES = frozenset(
    (*JSON_SUFFIXES, *_DELIMITED, ".txt", ".xlsx", ".xlsm", ".xls", ".ods", ".numbers", ".parquet")
)
_FILLED_LINE = re.compile(r"[^\s,;].*")
_CODE_FENCE = re.compile(r"\A\s*```\w*(\n.*\n)```\s*\Z", re.DOTALL)


def read_table(
    path: Path,
    keys: Sequence[str],
    from_document: Callable[[str, Path, Sequence[str]], Table | None] = from_json,
    most_rows: int = limits.TABLE_ROWS,
) -> Table:
    """Read a table. `keys` are the headings that mark its header, the usual one first.

    `from_document` reads a text that has a structure, and gives None for mere lines.
    """
    source, data, suffix = source_name(path), read_bytes(path), path.suffix.lower()
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return from_workbook(data, source, keys)
    if suffix == ".parquet" or "\0\0\0" in (text := decode(data, source))[:4096]:
        raise InputError(f"{source} is not a table. Give CSV, xlsx, JSON or a plain list.")
    if fenced := _CODE_FENCE.match(text):
        text = fenced[1]
    try:
        if table := from_document(text, path, keys):
            return table
    except RecursionError as error:
        raise InputError(f"{source} is nested too deeply to be a table.") from error
    lines = text.count("\n")
    limits.check_table_cells(lines, source)
    if lines > most_rows:  # A spreadsheet may pad its export with a million empty rows.
        limits.check_table_rows(sum(1 for _ in _FILLED_LINE.finditer(text)), most_rows, source)
    return from_text(text, source, keys, is_csv=suffix in _DELIMITED)

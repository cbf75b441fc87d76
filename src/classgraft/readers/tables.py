"""Reading a table as people save it: delimited text, a workbook, JSON, or a plain list."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from classgraft import limits
from classgraft.errors import InputError
from classgraft.outputs import FORMULA
from classgraft.readers.files import decode, read_bytes, source_name

WORKBOOK_SUFFIXES = frozenset((".xlsx", ".xlsm", ".xls", ".ods"))
JSON_SUFFIXES = frozenset((".json", ".jsonl", ".ndjson"))
DELIMITED_SUFFIXES = frozenset((".csv", ".tsv"))
TABLE_SUFFIXES = WORKBOOK_SUFFIXES | JSON_SUFFIXES | DELIMITED_SUFFIXES | {".txt"}

_HEADER_WITHIN = 30
_Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Table:
    """Rows of trimmed text, each as long as the header. A plain list has the header `("",)`."""

    source: str
    header: tuple[str, ...]
    rows: list[list[str]]
    lines: Sequence[int]
    delimiter: str = ""
    unit: str = "line"
    preamble: list[list[str]] = field(default_factory=list)

    @property
    def is_list(self) -> bool:
        return self.header == ("",)

    def column(self, keys: Iterable[str]) -> int | None:
        """Return the column headed by the first of `keys` that heads one."""
        headings = [heading_key(heading) for heading in self.header]
        for key in keys:
            if headings.count(key) > 1:
                raise InputError(f"{self.source} has two columns named {key!r}. Rename one.")
            if key in headings:
                return headings.index(key)
        return None

    def place(self, row: int) -> str:
        return f"{self.source}, {self.unit} {self.lines[row]}"


def heading_key(heading: str) -> str:
    """`Class Name `, `class_name` and `className` are all `classname`."""
    return re.sub(r"[\W_]+", "", heading).casefold()


def read_table(path: Path, keys: Collection[str]) -> Table:
    """Read a table whose header is the first row that holds one of the heading `keys`."""
    source, data, suffix = source_name(path), read_bytes(path), path.suffix.lower()
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return _from_workbook(data, source, keys)
    text = decode(data, source)
    if suffix in JSON_SUFFIXES or re.match(r'\s*(\[\s*)?\{\s*"|\s*\[\s*"', text):
        return _from_json(text, source)
    return _from_text(text, source, keys, delimited=suffix in DELIMITED_SUFFIXES)


def _from_text(text: str, source: str, keys: Collection[str], *, delimited: bool) -> Table:
    limits.check_table_cells(text.count("\n"), source)
    tops = {mark: _top_rows(text, mark) for mark in ",;\t|"}
    widths = {mark: _header_width(top, keys) for mark, top in tops.items()}
    delimiter = max(widths, key=widths.__getitem__)
    if not delimited:
        # In a plain list, `Hello, name` is an entry. In a table, the rows agree with the header.
        filled = [cells for _, cells in tops[delimiter] if any(cells)]
        if widths[delimiter] < 2 or len(filled[-1]) != widths[delimiter]:
            return _from_lines(text, source, keys)
    limits.check_table_cells(text.count(delimiter), source)
    return _from_rows(_split(text, delimiter, source), source, keys, delimiter)


def _from_lines(text: str, source: str, keys: Collection[str]) -> Table:
    rows = [(n, [cell]) for n, line in enumerate(text.split("\n"), 1) if (cell := line.strip())]
    header = rows.pop(0)[1][0] if rows and heading_key(rows[0][1][0]) == next(iter(keys)) else ""
    return Table(source, (header,), [cells for _, cells in rows], [n for n, _ in rows])


def _top_rows(text: str, delimiter: str) -> list[_Row]:
    reader = csv.reader(io.StringIO(text[:100_000]), delimiter=delimiter, skipinitialspace=True)
    return list(enumerate(islice(reader, _HEADER_WITHIN), 1))


def _header_at(rows: Sequence[_Row], keys: Collection[str]) -> int | None:
    for at, (_, cells) in enumerate(rows[:_HEADER_WITHIN]):
        if any(heading_key(cell) in keys for cell in cells):
            return at
    return None


def _header_width(rows: Sequence[_Row], keys: Collection[str]) -> int:
    at = _header_at(rows, keys)
    return 0 if at is None else len(rows[at][1])


def _split(text: str, delimiter: str, source: str) -> Iterator[_Row]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.TEXT_CHARACTERS))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, [c[1:] if c[:1] == "'" and FORMULA.match(c) else c for c in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{source}, line {line} cannot be read: {error}.") from error


def _from_rows(found: Iterable[_Row], source: str, keys: Collection[str], delimiter: str) -> Table:
    trimmed = ((line, [cell.strip() for cell in cells]) for line, cells in found)
    rows = [(line, cells) for line, cells in trimmed if any(cells)]
    at = _header_at(rows, keys)
    if at is None:
        if any(any(cells[1:]) for _, cells in rows):
            raise InputError(f"{source} has no header. Name a column {next(iter(keys))!r}.")
        return Table(source, ("",), [cells[:1] for _, cells in rows], [n for n, _ in rows])
    header, body = rows[at][1], rows[at + 1 :]
    for line, cells in body:
        if any(cells[len(header) :]):
            raise InputError(f"{source}, line {line} has more cells than the header.")
        cells[:] = cells[: len(header)] + [""] * (len(header) - len(cells))
    return Table(source, tuple(header), [c for _, c in body], [n for n, _ in body], delimiter)


def _from_workbook(data: bytes, source: str, keys: Collection[str]) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        sheet = CalamineWorkbook.from_filelike(io.BytesIO(data)).get_sheet_by_index(0)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{source} is not a readable workbook: {error}.") from error
    rows = ([_cell(value) for value in row] for row in sheet.to_python(skip_empty_area=False))
    return _from_rows(enumerate(rows, 1), source, keys, "")


def _cell(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value).strip()


def _from_json(text: str, source: str) -> Table:
    try:
        try:
            records = json.loads(text)
        except ValueError:
            records = [json.loads(line) for line in text.split("\n") if line.strip()]
    except ValueError as error:
        raise InputError(f"{source} is not valid JSON: {error}.") from error
    if isinstance(records, dict):
        records = [{"name": name, "description": value} for name, value in records.items()]
    records = [record if isinstance(record, dict) else {"": record} for record in records]
    header = tuple(dict.fromkeys(key for record in records for key in record))
    rows = [[_cell(record.get(key)) for key in header] for record in records]
    return Table(source, header, rows, range(1, len(rows) + 1), unit="entry")

"""CSV with any usual delimiter, and plain lists with an entry a line."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice

from classgraft import limits
from classgraft.errors import InputError
from classgraft.outputs import FORMULA
from classgraft.readers.tables.table import (
    HEADER_WITHIN,
    Row,
    Table,
    filled_rows,
    find_header,
    from_rows,
    heading_key,
    heading_or_entry,
    no_header,
)

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"
_TOP = 130_000  # Characters in which to look for the header: within csv's limit on a cell.


def from_text(text: str, source: str, keys: Sequence[str], *, is_csv: bool) -> Table:
    """`is_csv` says that the file's name promises a table. Without that, lines are likelier."""
    tops = {delimiter: _top_rows(text, delimiter) for delimiter in _DELIMITERS}
    widths = {mark: _header_width(top, keys, is_csv) for mark, top in tops.items()}
    delimiter = max(widths, key=widths.__getitem__)
    if widths[delimiter] > 1:
        limits.check_table_cells(text.count(delimiter), source)
        return from_rows(_split(text, delimiter, source), source, keys, "line", delimiter)

    # One column, in which a comma is text: `tench, Tinca tinca`.
    if is_csv and not widths[delimiter]:
        _refuse_columns(tops, source, keys)
    lines = filled_rows(enumerate(([line] for line in text.split("\n")), 1))
    at = find_header(lines, _sure(keys))
    is_headed = at == 0 or (at == 1 and lines[1].line > lines[0].line + 1)
    if is_csv or is_headed:
        return from_rows(_split(text, _NO_DELIMITER, source), source, keys, "line", ",")
    if keys[0] == "name" and len(lines) > 1 and find_header(lines[:1], keys) == 0:
        raise heading_or_entry(source, "line", lines[0], keys)
    return from_rows(lines, source, (), "line")


def _sure(keys: Sequence[str]) -> list[str]:
    """The keys that head even a plain list. One such as `product` may well be an entry."""
    return [key for key in keys if key == keys[0] or re.search("name|class|label", key)]


def _top_rows(text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text[:_TOP]), delimiter=delimiter, skipinitialspace=True)
    return filled_rows(enumerate(islice(reader, 2 * HEADER_WITHIN), 1))


def _header_width(top: list[Row], keys: Sequence[str], is_csv: bool) -> int:
    at = find_header(top, keys)
    if at is None:
        return 0
    header = top[at].cells
    if is_csv:
        return len(header)
    # In a list of sentences, `Hello, question` is no header.
    is_plain = any(heading_key(cell) in _sure(keys) for cell in header) and len(top) > at + 1
    is_even = len(top) > 2 and all(len(row.cells) == len(header) for row in top)
    return len(header) if is_even or (is_plain and len(top[at + 1].cells) > 1) else 0


def _refuse_columns(tops: dict[str, list[Row]], source: str, keys: Sequence[str]) -> None:
    """Columns with no known heading would otherwise be read as one long entry a line."""
    for top in tops.values():
        split = [row.cells for row in top if len(row.cells) > 1]
        if 2 * len(split) > len(top):
            raise no_header(source, split[0], keys)


def _split(text: str, delimiter: str, source: str) -> list[Row]:
    if len(text) > _TOP:
        # A process-wide setting, so it is only ever raised, and only when it may matter.
        csv.field_size_limit(max(csv.field_size_limit(), limits.TEXT_CHARACTERS + 1))
    if delimiter not in ("\t", _NO_DELIMITER):
        return filled_rows(_parse(text, delimiter, source))
    # Programs write one column, or tabs, without quoting. A quote there may be text.
    try:
        rows = filled_rows(_parse(text, delimiter, source))
        if not any("\n" in cell and delimiter in cell for row in rows for cell in row.cells):
            return rows
    except InputError:
        pass
    return filled_rows(enumerate((line.split(delimiter) for line in text.split("\n")), 1))


def _parse(text: str, delimiter: str, source: str) -> Iterator[tuple[int, list[str]]]:
    lines = io.StringIO(text)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, [c[1:] if c[:1] == "'" and FORMULA.match(c) else c for c in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise InputError(
                f"{source}, line {line} has a cell over the limit of {limits.TEXT_CHARACTERS:,} "
                "characters. Close its quote, or shorten it."
            ) from error
        raise InputError(
            f"{source}, line {line} has a quote that does not close at the end of its cell. "
            'Put the whole cell in quotes, and double each quote inside it: "a ""b"" c".'
        ) from error

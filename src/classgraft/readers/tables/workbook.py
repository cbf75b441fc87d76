"""Excel workbooks, read a row at a time so that a small file cannot fill the memory."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from classgraft import limits
from classgraft.errors import ClassgraftError, InputError
from classgraft.names import listing
from classgraft.outputs import SHEET_ROWS
from classgraft.readers.tables.table import (
    HEADER_WITHIN,
    Row,
    Table,
    filled_rows,
    find_header,
    from_rows,
)

# The two escapes that Excel puts in ordinary text: an underscore that would start an escape, and
# a carriage return. Other look-alikes, as in `tile_x0012_y0034.png`, are text: openpyxl has
# undone the first kind in shared strings already, and writes such names with no escape.
_ESCAPE = re.compile(r"_x(005F(?=_x[0-9A-Fa-f]{4}_)|000D(?=_(?:\s|$)))_")


def from_workbook(data: bytes, source: str, keys: Sequence[str]) -> Table:
    """Read the one visible sheet that has a header, or else the first sheet."""
    from openpyxl import load_workbook

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
            limits.check_table_bytes(unpacked, f"Unpacked, {source}")
            is_bare = _holds_only_values(archive)
        with warnings.catch_warnings():
            # openpyxl warns of styles and drop-down lists that it would not write back.
            warnings.filterwarnings("ignore", module="openpyxl")
            workbook = load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            sheets = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
            rows = filled_rows(_rows(_choose(sheets, source, keys), source))
    except ClassgraftError:
        raise
    except Exception as error:  # Zip, XML and openpyxl each raise their own kinds.
        raise InputError(
            f"{source} is damaged, has a password, or is not an xlsx workbook. "
            "Save it as .xlsx or .csv."
        ) from error
    table = from_rows(rows, source, keys)
    return replace(table, is_bare=table.is_bare and is_bare)


def _holds_only_values(archive: zipfile.ZipFile) -> bool:
    """Whether there is one sheet, with no formula, cell format, comment, link or drawing."""
    parts = [name for name in archive.namelist() if name.startswith("xl/worksheets/")]
    return len(parts) == 1 and not re.search(rb'<f[ >]| s="[1-9]', archive.read(parts[0]))


def _choose(sheets: list[Any], source: str, keys: Sequence[str]) -> Any:
    def top(sheet: Any) -> list[Row]:
        return filled_rows(islice(_rows(sheet, source), 2 * HEADER_WITHIN))

    tops = {sheet: rows for sheet in sheets if (rows := top(sheet))}
    likely = [sheet for sheet, rows in tops.items() if find_header(rows, keys) is not None]
    likely = likely or list(tops) or sheets[:1]
    if len(likely) > 1:
        raise InputError(
            f"{source} may hold the table in several sheets: "
            f"{listing([sheet.title for sheet in likely])}. Hide the others, or save one as CSV."
        )
    return likely[0]


def _rows(sheet: Any, source: str) -> Iterator[tuple[int, list[str]]]:
    def text(value: Any) -> str:
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        return "" if value is None else _ESCAPE.sub(lambda m: chr(int(m[1], 16)), str(value))

    sheet.reset_dimensions()  # The size that a sheet declares is often wrong.
    count = 0
    for line, values in enumerate(islice(sheet.iter_rows(values_only=True), SHEET_ROWS), 1):
        count += len(values)
        limits.check_table_cells(count, source)
        used = len(values) - values.count(None)
        yield line, [text(value) for value in values] if used else []

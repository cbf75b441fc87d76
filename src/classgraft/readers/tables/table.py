"""A table, and finding it among the titles, notes and empty rows of a sheet."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from classgraft import limits
from classgraft.errors import InputError

HEADER_WITHIN = 30
_RULE = re.compile(r"[-:=]*")


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Table:
    """Rows of trimmed text, each as long as the header. A plain list has the header `("",)`.

    `is_bare` says that the file holds nothing else, so that writing it again loses nothing.
    """

    source: str
    header: tuple[str, ...]
    rows: list[list[str]]
    lines: Sequence[int]
    unit: str = "row"
    delimiter: str = ""
    is_bare: bool = False

    def column(self, keys: Iterable[str]) -> int | None:
        """Return the column headed by the first of `keys` that heads one."""
        headings = [heading_key(heading) for heading in self.header]
        for key in keys:
            if headings.count(key) > 1:
                raise InputError(f"{self.source} has two columns named {key!r}. Rename one.")
            if key in headings:
                return headings.index(key)
        return None

    def cells(self, column: int) -> list[str]:
        return [cells[column] for cells in self.rows]

    def filled(self, column: int, what: str) -> list[str]:
        """Return the cells of a column in which none may be empty."""
        cells = self.cells(column)
        if "" in cells:
            place = self.place(cells.index(""))
            raise InputError(f"{place} has no {what}. Fill it in, or delete the {self.unit}.")
        return cells

    def place(self, row: int) -> str:
        return f"{self.source}, {self.unit} {self.lines[row]}"


def heading_key(heading: str) -> str:
    """`Class Name `, `class_name` and `className` are all `classname`."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", heading[:100])).casefold()


def trim(cell: str) -> str:
    """Drop what nobody sees: padding, the kind of space, and the way an accent is stored."""
    cell = cell.strip().strip("\0\ufeff\u200b").strip()
    return cell if cell.isascii() else unicodedata.normalize("NFC", cell).replace("\xa0", " ")


def filled_rows(rows: Iterable[tuple[int, list[str]]]) -> list[Row]:
    trimmed = (Row(line, [trim(cell) for cell in cells]) for line, cells in rows)
    return [row for row in trimmed if any(row.cells)]


def find_header(rows: Sequence[Row], keys: Sequence[str]) -> int | None:
    """Return which row is the header. A title may hold one of the `keys` too, as may an entry."""
    best, best_rank, is_settled = None, (0, False, False), False
    for at, (line, cells) in enumerate(rows[:HEADER_WITHIN]):
        found = {heading_key(cell) for cell in cells}.intersection(keys)
        if not found or (best is not None and cells == rows[best].cells):
            continue
        is_usual = keys[0] in found
        above = rows[at - 1].cells if at else []
        is_apart = at > 0 and line > rows[at - 1].line + 1
        under_title = (is_apart and (at == 1 or _width(above) < _width(cells))) or _is_note(above)
        if not (is_usual or under_title) and (is_settled or _width(above) >= _width(cells)):
            continue
        rank = (_width(cells), not _is_note(cells), under_title and _width(above) == 1)
        if rank > best_rank and (is_usual or best is None or rank[:2] > best_rank[:2]):
            best, best_rank, is_settled = at, rank, is_usual
    return best


def from_rows(
    rows: list[Row], source: str, keys: Sequence[str], unit: str = "row", delimiter: str = ""
) -> Table:
    """Make a table of rows that are not empty. With no header, one column is a plain list."""
    at = find_header(rows, keys)
    if at is None:
        used = {column for row in rows for column, cell in enumerate(row.cells) if cell}
        if len(used) > 1:
            raise no_header(
                source, max((row.cells for row in rows[:HEADER_WITHIN]), key=_width), keys
            )
        entries = [[max(row.cells)] for row in rows]
        return Table(source, ("",), entries, [row.line for row in rows], unit, is_bare=True)

    header = rows[at].cells
    entries_above = [row for row in rows[:at] if not _is_note(row.cells)]
    # A title stands further off than the entries do: a list may be double-spaced.
    spacing = rows[at + 1].line - rows[at].line if at + 1 < len(rows) else 1
    is_title = len(entries_above) <= 2 and rows[at].line - rows[at - 1].line > spacing
    if _width(header) == 1 and entries_above and not is_title:
        raise heading_or_entry(source, unit, rows[at], keys)
    headed = [column for column, heading in enumerate(header) if heading]
    first, end = headed[0], headed[-1] + 1
    body = [
        row
        for row in rows[at + 1 :]
        # Files joined end to end repeat their header, and Markdown rules it off.
        if len(headed) == 1 or not (row.cells == header or all(map(_RULE.fullmatch, row.cells)))
    ]
    limits.check_table_cells(len(body) * end, source)
    for line, cells in body:
        if any(cells[end:]):
            advice = f" Quote any cell that holds {delimiter!r}." if delimiter else ""
            raise InputError(
                f"{source}, {unit} {line}: {max(cells[end:])!r:.60} lies beyond the last column, "
                f"{header[end - 1]!r}.{advice} Give every column a heading."
            )
    if any(any(row.cells[:first]) for row in body):
        first = 0
    entries = [(row.cells + [""] * (end - len(row.cells)))[first:end] for row in body]
    lines = [row.line for row in body]
    return Table(source, tuple(header[first:end]), entries, lines, unit, delimiter, at == 0)


def heading_or_entry(source: str, unit: str, row: Row, keys: Sequence[str]) -> InputError:
    return InputError(
        f"{source}, {unit} {row.line}: {max(row.cells)!r} may be a heading or an entry. "
        f"Start the file with a {unit} that says {keys[0]!r}, and keep only entries under it."
    )


def no_header(source: str, row: list[str], keys: Sequence[str]) -> InputError:
    return InputError(
        f"{source} has several columns, and none is headed {keys[0]!r}. It has the row "
        f"{row!r:.120}. Add a header row, or rename a column."
    )


def _width(cells: list[str]) -> int:
    """How many cells could be headings. Numbers are more likely data."""
    return sum(any(map(str.isalpha, cell)) for cell in cells)


def _is_note(cells: list[str]) -> bool:
    first = next((cell for cell in cells if cell), "")
    return first.startswith(("# ", "sep=")) or first.endswith(":")

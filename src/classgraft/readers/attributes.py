"""The numeric columns of a class table, however a spreadsheet spelled their numbers."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from contextlib import suppress

import numpy as np

from classgraft.errors import InputError
from classgraft.readers.tables import Table, heading_key

_YES = ("yes", "y", "true", "ja", "wahr", "oui", "vrai", "sí", "sì", "si", "sim", "verdadero", "✓")
_NO = ("no", "n", "false", "nein", "falsch", "non", "faux", "nee", "não", "falso", "✗")
_ANSWERS = dict.fromkeys(_YES, 1.0) | dict.fromkeys(_NO, 0.0)
_MISSING = frozenset(("", "-", "–", "?", "na", "n/a", "nan", "null", "none", "#n/a"))
# Columns that count or identify classes, and say nothing of what they look like.
_BOOKKEEPING = frozenset(
    (
        *("", "id", "index", "idx", "no", "nr", "number", "row", "unnamed0", "classid"),
        *("classindex", "labelid", "sku", "ean", "barcode", "code", "count", "examples"),
        *(
            "role",
            "origin",
            "split",
            "note",
            "notes",
            "comment",
            "comments",
            "remarks",
            "descriptionsource",
        ),
    )
)
_ID = re.compile(r".*(?:[ _-](?i:id|index)|[a-z]I[Dd])")
_SPELLINGS = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:e[+-]?\d+)? ?%?"
    )
    for mark, group in (".,", ",.")
}


def read_attributes(
    table: Table, names: list[str], others: Collection[int | None]
) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the attributes' headings, and their values, shape (rows, attributes).

    A column is an attribute if half of what it holds, or more, is numbers or yes and no.
    """
    cells = {
        column: table.cells(column)
        for column, heading in enumerate(table.header)
        if column not in others and not is_bookkeeping(heading)
    }
    plain = {column: _plain_numbers(cells[column]) for column in cells}
    columns = [c for c in cells if plain[c] is not None or _is_mostly_numbers(cells[c])]
    headings = tuple(table.header[column] for column in columns)
    for heading, count in Counter(headings).items():
        if count > 1:
            raise InputError(f"{table.source} has two columns named {heading!r}. Rename one.")

    # Beside semicolons, 1.234 may well be a thousand.
    if table.delimiter != ";" and all(plain[column] is not None for column in columns):
        values = [plain[column] for column in columns]
    else:
        numbers = _parse({cell for column in columns for cell in cells[column]}, table.delimiter)
        for column in columns:
            for row, cell in enumerate(cells[column]):
                if len(numbers[cell]) != 1:
                    place = f"{table.place(row)} ({names[row]!r}), column {table.header[column]!r}"
                    raise _bad_cell(place, cell, numbers[cell])
        values = [np.array([numbers[cell][0] for cell in cells[column]]) for column in columns]
    return headings, np.array(values).reshape(len(columns), len(names)).T.copy()


def is_bookkeeping(heading: str) -> bool:
    return heading_key(heading) in _BOOKKEEPING or bool(_ID.fullmatch(heading))


def _plain_numbers(cells: list[str]) -> np.ndarray | None:
    with suppress(ValueError):
        values = np.array(cells, dtype=np.float64)
        if np.isfinite(values).all():
            return values
    return None


def _is_mostly_numbers(cells: list[str]) -> bool:
    given = [cell for cell in cells if cell.casefold() not in _MISSING]
    numbers = sum(bool(_readings(cell)) for cell in given)
    return 2 * numbers >= len(given) > 0


def _readings(cell: str) -> dict[str, float]:
    """Return the number that a cell holds under each decimal mark that can explain it."""
    text = unicodedata.normalize("NFKC", cell[:400]).casefold().replace("−", "-")
    if text in _ANSWERS:
        return dict.fromkeys(_SPELLINGS, _ANSWERS[text])
    readings = {}
    for mark, spelling in _SPELLINGS.items():
        if spelling.fullmatch(text):
            number = float(re.sub(rf"[^\de+\-{mark}]", "", text).replace(",", "."))
            if math.isfinite(number):
                readings[mark] = number / 100 if text.endswith("%") else number
    return readings


def _parse(cells: set[str], delimiter: str) -> dict[str, list[float]]:
    """Return what each cell may mean. Cells such as 0,5 settle the meaning of 1,234."""
    readings = {cell: _readings(cell) for cell in cells}
    marks = {mark for reading in readings.values() if len(reading) == 1 for mark in reading}
    numbers = {}
    for cell, reading in readings.items():
        meanings = set(reading.values())
        if len(meanings) > 1:
            if "." in cell and (not delimiter or (not marks and delimiter != ";")):
                # A workbook's or JSON's own numbers have a point, whatever their neighbours have.
                meanings = meanings if marks == {","} else {reading["."]}
            elif len(marks) == 1:
                meanings = {reading[mark] for mark in marks}
        numbers[cell] = sorted(meanings)
    return numbers


def _bad_cell(place: str, cell: str, meanings: list[float]) -> InputError:
    if meanings:
        low, high = sorted(meanings, key=abs)
        return InputError(
            f"{place}: {cell!r} may be {low:g} or {high:g}. "
            f"Write {cell}0 for the first, or {high:g} for the second."
        )
    if not cell:
        return InputError(f"{place} is empty. Every class needs a value for every attribute.")
    return InputError(f"{place}: {cell!r:.60} is not a number. Write a number, or yes or no.")

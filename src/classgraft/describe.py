"""Filling a class table's empty descriptions from a language model."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from classgraft import progress
from classgraft.endpoint import Endpoint
from classgraft.errors import EndpointError, InputError, SaveError
from classgraft.names import are_placeholders, listing, words
from classgraft.outputs import check_table_suffix, write_table
from classgraft.readers.classes import (
    DESCRIPTION_HEADINGS,
    name_column,
    read_class_table,
    table_names,
)
from classgraft.readers.tables import Table, heading_key

PROMPT = (
    "Describe what a {name} looks like, in one or two sentences. "
    "Give the visible features that tell it from similar things. Answer with the description alone."
)
MODEL_WRITTEN = "model-written"
_SOURCE_HEADING = "description_source"
_EMPTY_ANSWERS = 3
# Saving may take this share of the time, so a long table is not written out after every row.
_SAVING_SHARE = 0.1


@dataclass
class _Sheet:
    """A class table with a place for each description and for who wrote it."""

    names: list[str]
    header: list[str]
    rows: list[list[str]]
    text: int
    source: int

    @classmethod
    def of(cls, table: Table) -> "_Sheet":
        header = list(table.header)
        header[name_column(table)] = header[name_column(table)] or "name"
        columns = []
        for keys, heading in (
            (DESCRIPTION_HEADINGS, "description"),
            ([heading_key(_SOURCE_HEADING)], _SOURCE_HEADING),
        ):
            column = table.column(keys)
            columns.append(len(header) if column is None else column)
            header += [heading] if column is None else []
        names = table_names(table)
        rows = [[name] for name in names] if table.header == ("",) else table.rows
        return cls(names, header, [row + [""] * (len(header) - len(row)) for row in rows], *columns)


@dataclass(frozen=True)
class Described:
    """`written` maps each class that this run described to its text. `kept` counts the others."""

    written: dict[str, str]
    kept: int


def fill_descriptions(
    path: Path, output: Path, endpoint: Endpoint, prompt: str = PROMPT
) -> Described:
    """Write the table to `output` with its empty descriptions filled. A second run resumes."""
    if "{name}" not in prompt:
        raise InputError("The prompt must hold {name}, where each class's name goes.")
    suffix = check_table_suffix(output)
    table = read_class_table(path)
    sheet = _Sheet.of(table)
    if are_placeholders(sheet.names) and not sheet.names[0].isdecimal():
        raise InputError(f"{sheet.names[0]!r} says nothing about a class. Name the classes first.")
    if output.is_file():
        _resume(sheet, table, output)

    def save() -> None:
        # Only CSV leaves it to the reader to tell numbers from text.
        is_typed = suffix not in (".csv", ".tsv")
        rows = [[_typed(cell) for cell in row] for row in sheet.rows] if is_typed else sheet.rows
        write_table(output, sheet.header, rows, delimiter=table.delimiter or ",")

    return _fill(sheet, endpoint, prompt, save, output)


def _fill(
    sheet: _Sheet, endpoint: Endpoint, prompt: str, save: Callable[[], None], output: Path
) -> Described:
    empty = [at for at, row in enumerate(sheet.rows) if not row[sheet.text]]
    written: dict[str, str] = {}
    unanswered: list[str] = []
    next_save = 0.0
    try:
        with progress.task("Describing", len(empty)) as advance:
            for at in empty:
                name, row = sheet.names[at], sheet.rows[at]
                if answer := endpoint.ask(prompt.replace("{name}", words(name))):
                    row[sheet.text], row[sheet.source] = (
                        answer,
                        f"{MODEL_WRITTEN} ({endpoint.model})",
                    )
                    written[name] = answer
                else:
                    unanswered.append(name)
                if len(unanswered) >= _EMPTY_ANSWERS and not written:
                    break
                if answer and (start := time.monotonic()) >= next_save:
                    save()
                    next_save = start + (time.monotonic() - start) / _SAVING_SHARE
                advance(1)
        if unanswered:
            raise EndpointError(
                f"{endpoint.model} returned nothing for {listing(unanswered)}. "
                "Try another model or --prompt."
            )
    except EndpointError as error:
        done = sum(bool(row[sheet.text]) for row in sheet.rows)
        kept = f" {output} has {done} of {len(sheet.rows)} descriptions: run again to resume."
        raise EndpointError(f"{error}{kept if written else ''}") from None
    finally:
        if written or not empty:
            save()
    return Described(written, len(sheet.rows) - len(empty))


def _resume(sheet: _Sheet, table: Table, output: Path) -> None:
    """Take over the descriptions in `output`, and refuse if anything else there would be lost."""
    if not output.stat().st_size:
        return
    try:
        existing = read_class_table(output)
        earlier = _Sheet.of(existing)
    except InputError as error:
        raise SaveError(f"{output} exists, and is no class table. Give -o another name.") from error
    if not existing.is_bare:
        raise SaveError(
            f"Writing over {output} would lose its titles, formatting, formulas or nesting. "
            "Give -o another name."
        )
    advice = "Give -o another name, or go on from that file by giving it as the table."
    rows = dict(zip(_keys(sheet.names), sheet.rows, strict=True))
    for key, cells in zip(_keys(earlier.names), earlier.rows, strict=True):
        row = rows.get(key)
        if row is None:
            raise SaveError(f"{output} has {key[0]!r}, which {table.source} lacks. {advice}")
        if not row[sheet.text]:
            row[sheet.text], row[sheet.source] = cells[earlier.text], cells[earlier.source]
        # The user's own text, added to the table since, takes the place of a model's.
        replaced = {earlier.text, earlier.source} if MODEL_WRITTEN in cells[earlier.source] else ()
        present = set(zip(sheet.header, map(_typed, row), strict=True))
        for column, (heading, cell) in enumerate(zip(earlier.header, cells, strict=True)):
            if cell and column not in replaced and (heading, _typed(cell)) not in present:
                raise SaveError(
                    f"{output} has another {heading!r} for {key[0]!r} than {table.source}. {advice}"
                )


def _keys(names: list[str]) -> list[tuple[str, int]]:
    """Tell apart the rows that share a name."""
    seen: Counter[str] = Counter()
    keys = []
    for name in names:
        seen[name] += 1
        keys.append((name, seen[name]))
    return keys


def _typed(cell: str) -> Any:
    """Return a number if it prints as this very text, so `007` and `1.10` stay text."""
    with suppress(ValueError):
        number = float(cell) if "." in cell else int(cell)
        if len(cell) <= 15 and str(number) == cell:
            return number
    return cell or None

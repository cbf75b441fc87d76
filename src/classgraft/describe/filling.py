"""Asking a language model for what a class table lacks: descriptions, or example texts."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from classgraft import progress
from classgraft.describe.endpoint import Endpoint
from classgraft.errors import EndpointError, InputError, SaveError
from classgraft.names import are_placeholders, listing, words
from classgraft.outputs import check_table_suffix, write_table
from classgraft.readers.classes import DESCRIPTION_HEADINGS, read_class_table, table_names
from classgraft.readers.tables import Table, heading_key, read_table

PROMPT = (
    "Describe what a {name} looks like, in one or two sentences. "
    "Give the visible features that tell it from similar things. Answer with the description alone."
)
EXAMPLES_PROMPT = (
    "Topic: {name}. {description}\n\nWrite {count} different short messages that someone might "
    "send about this topic, in everyday words. Give a numbered list, with one message on each line."
)
_EXAMPLES_HEADER = ("text", "class", "text_source")
_LIST_ITEM = re.compile(r"\**(?:\d+[.)]|[-*•])\**\s(.+)")
_WRAPPED = re.compile(r'^[*"“]+([^"“”]+?)[*"”]+$')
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
        names, is_list = table_names(table), table.header == ("",)
        header = ["name"] if is_list else list(table.header)
        text, source = table.column(DESCRIPTION_HEADINGS), table.column(["descriptionsource"])
        if text is None:
            text, header = len(header), [*header, "description"]
        if source is None:
            source, header = len(header), [*header, "description_source"]
        rows = [[name] for name in names] if is_list else table.rows
        rows = [row + [""] * (len(header) - len(row)) for row in rows]
        return cls(names, header, rows, text, source)


@dataclass(frozen=True)
class Described:
    """`written` maps each class to the texts that this run got. `kept` counts the earlier ones."""

    written: dict[str, list[str]]
    kept: int


def fill_descriptions(
    path: Path, output: Path, endpoint: Endpoint, prompt: str = PROMPT
) -> Described:
    """Write the table to `output` with its empty descriptions filled. A second run resumes."""
    suffix = check_table_suffix(output)
    table, sheet = _read(path, prompt)
    if _has_content(output):
        sheet = _resumed(sheet, path, output)

    def save() -> str:
        # Only CSV leaves it to the reader to tell numbers from text.
        is_typed = suffix not in (".csv", ".tsv")
        rows = [[_typed(cell) for cell in row] for row in sheet.rows] if is_typed else sheet.rows
        write_table(output, sheet.header, rows, delimiter=table.delimiter or ",")
        return f"{sum(bool(row[sheet.text]) for row in sheet.rows)} of {len(rows)} descriptions"

    def fill(at: int) -> str:
        lines, problem = endpoint.ask(_question(prompt, sheet, at, 1))
        if not problem:
            row = sheet.rows[at]
            row[sheet.text], row[sheet.source] = " ".join(lines), _credit(endpoint)
            written[sheet.names[at]].append(row[sheet.text])
        return problem

    written: dict[str, list[str]] = defaultdict(list)
    empty = [at for at, row in enumerate(sheet.rows) if not row[sheet.text]]
    _ask_each(sheet, empty, fill, save, written, output)
    return Described(dict(written), len(sheet.rows) - len(empty))


def write_examples(
    path: Path, output: Path, endpoint: Endpoint, count: int, prompt: str = EXAMPLES_PROMPT
) -> Described:
    """Write a table of examples with `count` texts for each class. A second run resumes."""
    check_table_suffix(output)
    _, sheet = _read(path, prompt)
    rows = _earlier_examples(output) if _has_content(output) else []
    kept, have = len(rows), Counter(name for _, name, _ in rows)
    seen = {heading_key(text) for text, _, _ in rows}

    def fill(at: int) -> str:
        name = sheet.names[at]
        while (missing := count - have[name]) > 0:
            lines, problem = endpoint.ask(_question(prompt, sheet, at, missing))
            texts: list[str] = []
            for text in _items(lines):
                # A text that two classes share would teach the model nothing of either.
                if len(texts) < missing and heading_key(text) not in seen:
                    seen.add(heading_key(text))
                    texts.append(text)
            if not texts:
                return problem or "gave too few different texts"
            rows.extend([text, name, _credit(endpoint)] for text in texts)
            written[name] += texts
            have[name] += len(texts)
        return ""

    def save() -> str:
        write_table(output, _EXAMPLES_HEADER, rows)
        return f"{len(rows)} examples"

    written: dict[str, list[str]] = defaultdict(list)
    _ask_each(sheet, range(len(sheet.names)), fill, save, written, output)
    return Described(dict(written), kept)


def _read(path: Path, prompt: str) -> tuple[Table, _Sheet]:
    if "{name}" not in prompt:
        raise InputError("The prompt must hold {name}, where each class's name goes.")
    table = read_class_table(path)
    sheet = _Sheet.of(table)
    if are_placeholders(sheet.names) and not sheet.names[0].isdecimal():
        raise InputError(f"{sheet.names[0]!r} says nothing about a class. Name the classes first.")
    return table, sheet


def _question(prompt: str, sheet: _Sheet, at: int, count: int) -> str:
    values = {"name": words(sheet.names[at]), "description": sheet.rows[at][sheet.text]}
    values["count"] = str(count)
    return re.sub(r"\{(\w+)\}", lambda match: values.get(match[1], match[0]), prompt)


def _credit(endpoint: Endpoint) -> str:
    return f"model-written ({endpoint.model})"


def _items(lines: list[str]) -> list[str]:
    """Return a list's entries, without their numbers and quotes, or the talk around the list."""
    items = [match[1] for line in lines if (match := _LIST_ITEM.fullmatch(line))] or lines
    texts = (_WRAPPED.sub(r"\1", item) for item in items)
    return [text for text in texts if heading_key(text) and not text.endswith(":")]


def _ask_each(
    sheet: _Sheet,
    wanted: Sequence[int],
    fill: Callable[[int], str],
    save: Callable[[], str],
    written: dict[str, list[str]],
    output: Path,
) -> None:
    """Run `fill` on each wanted row, saving on the way.

    `fill` adds to `written` and returns its problem, if any. `save` says what the output holds.
    """
    failed: dict[str, list[str]] = defaultdict(list)
    next_save = 0.0
    try:
        with progress.task("Asking", len(wanted)) as advance:
            for at in wanted:
                if problem := fill(at):
                    failed[problem].append(sheet.names[at])
                if written and (start := time.monotonic()) >= next_save:
                    save()
                    next_save = start + (time.monotonic() - start) / _SAVING_SHARE
                advance(1)
        if failed:
            causes = "; ".join(
                f"{why} for {listing(names)}" for why, names in list(failed.items())[:5]
            )
            raise EndpointError(f"The model {causes}. Try another model or --prompt.")
    except EndpointError as error:
        kept = f" {output} has {save()}: run again to resume." if written else ""
        raise EndpointError(f"{error}{kept}") from None
    finally:
        if written or not wanted:
            save()


def _has_content(output: Path) -> bool:
    return output.is_file() and output.stat().st_size > 0


def _earlier_examples(output: Path) -> list[list[str]]:
    with suppress(InputError):
        table = read_table(output, _EXAMPLES_HEADER)
        if table.is_bare and table.header == _EXAMPLES_HEADER:
            return table.rows
    raise SaveError(
        f"{output} exists, and is not a plain table of {listing(_EXAMPLES_HEADER)}. "
        "Give -o another name."
    )


def _resumed(sheet: _Sheet, path: Path, output: Path) -> _Sheet:
    """Go on from an earlier output. It must hold all that the table does, and lose nothing."""
    with suppress(InputError):
        table = read_class_table(output)
        earlier = _Sheet.of(table)
        if not table.is_bare:
            raise SaveError(
                f"Writing over {output} would lose its titles, formatting, formulas or nesting. "
                "Give -o another name."
            )
        if (earlier.header, earlier.names) == (sheet.header, sheet.names):
            cells = zip(chain(*sheet.rows), chain(*earlier.rows), strict=True)
            if all(not given or _typed(given) == _typed(kept) for given, kept in cells):
                return earlier
    raise SaveError(
        f"{output} exists, and is not {path} with more descriptions. Give -o another name, or go "
        "on from that file by giving it as the table."
    )


def _typed(cell: str) -> Any:
    """Return a number if it prints as this very text, so `007` and `1.10` stay text."""
    with suppress(ValueError):
        number = float(cell) if "." in cell else int(cell)
        if len(cell) <= 15 and str(number) == cell:
            return number
    return cell or None

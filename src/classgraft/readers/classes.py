"""What users know about classes: names, descriptions and attributes."""

import os
import re
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from classgraft import limits
from classgraft.errors import InputError, notify
from classgraft.names import are_placeholders, listing
from classgraft.readers.attributes import is_bookkeeping, read_attributes
from classgraft.readers.class_names import (
    INDEX_MAPS,
    document_names,
    line_names,
    no_names,
    ordered_names,
)
from classgraft.readers.files import STANDARD_INPUT, as_path, exists, source_name
from classgraft.readers.inputs import as_list
from classgraft.readers.tables import TABLE_SUFFIXES, Table, heading_key, read_table
from classgraft.readers.tables.records import (
    entries_of,
    from_entries,
    is_words,
    parse_json,
    unwrapped,
)
from classgraft.readers.tables.table import Row, heading_or_entry

NAME_HEADINGS = (
    *("name", "classname", "labelname", "displayname", "categoryname", "productname", "class"),
    *("label", "species", "intent", "product", "category"),
    *("names", "classnames", "classes", "labels"),
)
DESCRIPTION_HEADINGS = ("description", "classdescription", "descriptions", "desc", "definition")
_ROW_HEADINGS = ("index", "idx", "classindex", "classid", "labelid", "id", "label", "class")
_UNNAMED_NUMBER = re.compile(r".*\[\d+\]")


@dataclass(frozen=True, eq=False)
class ClassFacts:
    """A class. `vector` is (attributes,), and `columns` names them when a table did."""

    name: str
    description: str | None = None
    vector: np.ndarray | None = None
    columns: tuple[str, ...] | None = None


def read_knowledge(knowledge: Any) -> list[ClassFacts]:
    """Read a name, names, a mapping from name to description or vector, or a class table."""
    if is_table(knowledge):
        facts = _from_table(read_class_table(knowledge))
    else:
        is_series = hasattr(knowledge, "items") and not hasattr(knowledge, "columns")
        # A pandas Series maps names to descriptions, unless its index only counts.
        if is_series and all(isinstance(name, str) for name, _ in knowledge.items()):
            knowledge = dict(knowledge.items())
        entries = list(knowledge.items()) if isinstance(knowledge, Mapping) else as_list(knowledge)
        limits.check_class_count(len(entries), "The knowledge")
        facts = [_from_entry(entry) for entry in entries]
        _check_lengths(facts)
    for fact in facts:
        limits.check_text(fact.description or "", f"The description of {fact.name!r}")
    return facts


def read_names(source: Any) -> list[str]:
    """Read a name per row of a head, in row order. Names may repeat."""
    if isinstance(source, str | os.PathLike):
        return _in_row_order(read_class_table(source))
    if isinstance(source, Mapping):
        source = ordered_names(source)
    if source is None or isinstance(source, Set):
        raise no_names("The value of classes")
    values = as_list(source)
    limits.check_class_count(len(values), "The list of names")
    return [_name(value) for value in values]


def is_table(value: Any) -> bool:
    """Whether knowledge is the path of a class table, and not one class's name."""
    if not isinstance(value, str):
        return isinstance(value, os.PathLike)
    path = as_path(value)
    if path == STANDARD_INPUT or path.suffix.lower() in (*TABLE_SUFFIXES, ".yaml", ".yml"):
        return True
    # A folder of examples often has the name of its class.
    return bool(path.suffix or "/" in value) and exists(path) and not path.is_dir()


def read_class_table(path: str | os.PathLike[str]) -> Table:
    table = read_table(as_path(path), NAME_HEADINGS, _from_document, limits.CLASS_TABLE_ROWS)
    if not table.rows:
        raise InputError(f"{table.source} lists no class. Give each class a row.")
    limits.check_class_count(len(table.rows), table.source)
    return table


def table_names(table: Table) -> list[str]:
    """Return the class of each row."""
    names = table.filled(_name_column(table), "name")
    # JSON keeps order and headings apart from names. Only lines and rows mix them.
    if table.header == ("",) and table.unit != "entry":
        if heading_key(names[0]) in (*DESCRIPTION_HEADINGS, *_ROW_HEADINGS):
            first = Row(table.lines[0], names[:1])
            raise heading_or_entry(table.source, table.unit, first, ["name"])
        names = line_names([_name(name) for name in names], table.source, table.place(0))
        if all("\t" in name and not re.match(r"n\d{8}\t", name) for name in names):
            raise InputError(f"{table.source} has columns but no header. Head one 'name'.")
    # A line break or a no-break space in a name is an accident of the spreadsheet.
    return [_name(" ".join(name.split())) for name in names]


def _name_column(table: Table) -> int:
    if table.header == ("",):
        return 0
    columns = (column for key in NAME_HEADINGS if (column := table.column([key])) is not None)
    first = next(columns, None)
    if first is None:
        raise InputError(f"{table.source} has {listing(table.header)}, but no 'name'. Rename one.")
    # Beside `intent`, a `label` column often only numbers the classes.
    return next((c for c in chain([first], columns) if not are_placeholders(table.cells(c))), first)


def _in_row_order(table: Table) -> list[str]:
    """A table that someone sorted by name still says which row each name belongs to."""
    names, column = table_names(table), table.column(_ROW_HEADINGS)
    if table.header == ("",) and len(names) == 1 and table.unit != "entry":
        return [name.strip() for name in re.findall(r"[^,;\s][^,;]*", names[0])] or names
    if len(table.header) == 2 and {"0", "0.0"} & {*table.cells(other := 1 - _name_column(table))}:
        column = other  # Whatever it is headed, such as `target`.
    if column is None or column == _name_column(table):
        return names
    by_row = dict(zip((c.removesuffix(".0") for c in table.cells(column)), names, strict=True))
    rows = [str(row + ("0" not in by_row)) for row in range(len(names))]
    if by_row.keys() == set(rows):
        return [by_row[row] for row in rows]
    if heading_key(table.header[column]).endswith(("index", "idx")):  # An id may be anything.
        raise no_names(table.source)
    return names


def _from_document(text: str, path: Path, keys: Sequence[str]) -> Table | None:
    source = source_name(path)
    try:
        whole = parse_json(text, path)
    except InputError:
        with suppress(InputError):  # A printed Python list may start as JSON does.
            if names := document_names(text, path):
                return from_entries(names, source)
        raise
    if whole is None:
        return from_entries(names, source) if (names := document_names(text, path)) else None
    value = unwrapped(whole)
    entries = entries_of(value, keys) or ordered_names(value) or _records(value, source)
    return from_entries(entries, source, is_bare=whole in (entries, *entries[:1]))


def _records(value: Any, source: str) -> list[dict[str, Any]]:
    """Read an object that maps each name to a description, a vector or an object of attributes."""
    # A class may be called `name` or `label`, so one such key does not make a record.
    if "name" in value and ("description" in value or len(value) == 1):
        return [value]
    records = []
    for name, member in dict(value).items():
        if isinstance(member, dict) and name not in INDEX_MAPS:
            is_numbered = name.isdecimal() and "name" in member
            records.append({"id" if is_numbered else "name": name} | member)
        elif isinstance(member, list) and not is_words(member) and np.isscalar(member[0]):
            records.append({"name": name, "vector": member})
        elif (member is None or is_words(member)) and name not in ("0", "1"):
            records.append({"name": name, "description": member})
        else:
            raise no_names(source)
    return records


def _from_table(table: Table) -> list[ClassFacts]:
    names, described = table_names(table), table.column(DESCRIPTION_HEADINGS)
    taken = {c for c, heading in enumerate(table.header) if heading_key(heading) in NAME_HEADINGS}
    taken |= {_name_column(table), *([] if described is None else [described])}
    if _ends_in_totals(table, names, taken):
        table.rows.pop()
        names.pop()
    headings, values = read_attributes(table, names, taken)
    _mention_unused(table, {*headings, *(table.header[column] for column in taken)}, described)

    columns = None if all(map(_UNNAMED_NUMBER.fullmatch, headings)) else headings
    texts = [""] * len(names) if described is None else table.cells(described)
    return [
        ClassFacts(name, " ".join(text.split()) or None, vector if headings else None, columns)
        for name, text, vector in zip(names, texts, values, strict=True)
    ]


def _ends_in_totals(table: Table, names: list[str], taken: set[int]) -> bool:
    """Whether the last row is a spreadsheet's sums. A class may be called `total` as well."""
    if len(names) < 3 or heading_key(names[-1]) not in ("total", "totals", "grandtotal", "sum"):
        return False
    unused = taken | {column for column, cell in enumerate(table.rows[-1]) if not cell}
    headings, values = read_attributes(table, names, unused)
    return bool(headings) and np.allclose(values[:-1].sum(axis=0), values[-1], rtol=0.01)


def _mention_unused(table: Table, used: set[str], described: int | None) -> None:
    """Speak up where a text column is likely a misnamed description, or numbers with units."""
    unused = [
        heading
        for column, heading in enumerate(table.header)
        if heading not in used and not is_bookkeeping(heading)
        if (first := next(filter(None, table.cells(column)), ""))
        if described is None or re.match(r"\W?\d", first)
    ]
    if unused:
        notify(
            f"{table.source}: {listing(unused)} is not used. A class table's columns are "
            "'name', 'description', and attributes that hold numbers or yes and no."
        )


def _from_entry(entry: Any) -> ClassFacts:
    if isinstance(entry, ClassFacts):
        return entry
    name, value = entry if isinstance(entry, tuple) and len(entry) == 2 else (entry, None)
    name = _name(name)
    if isinstance(value, list | tuple) and value and all(isinstance(part, str) for part in value):
        value = ", ".join(value)
    if value is None or isinstance(value, str):
        return ClassFacts(name, (value or "").strip() or None)
    columns = tuple(map(str, value)) if isinstance(value, Mapping) else None
    value = value.tolist() if hasattr(value, "detach") else value
    try:
        vector = np.array(list(value.values()) if columns else value, dtype=np.float64)
    except (TypeError, ValueError):
        vector = np.empty(0)
    if vector.ndim != 1 or not vector.size:
        raise InputError(f"{name!r} has {value!r:.60}. Give a description or one row of numbers.")
    if not np.isfinite(vector).all():
        position = np.isfinite(vector).argmin()
        raise InputError(f"The vector of {name!r} has {vector[position]} at {position}. Mend it.")
    return ClassFacts(name, None, vector, columns)


def _name(value: Any) -> str:
    if not isinstance(value, str | Real | np.bool_) or value != value or not str(value).strip():
        raise InputError(f"{value!r:.60} is not a class name. Give each class a name, as text.")
    name = str(value).strip()
    limits.check_name(name, f"The class name {name[:30]!r}...")
    return name


def _check_lengths(facts: list[ClassFacts]) -> None:
    by_length = {len(fact.vector): fact.name for fact in facts[::-1] if fact.vector is not None}
    if len(by_length) > 1:
        found = " and ".join(f"{n} for {name!r}" for n, name in list(by_length.items())[:3])
        raise InputError(f"The vectors differ in length: {found}. Give them all one length.")

"""What users know about classes: names, descriptions and attributes."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Set
from dataclasses import dataclass
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np

from classgraft import limits
from classgraft.errors import InputError, notify
from classgraft.names import are_placeholders, listing
from classgraft.readers.attributes import is_bookkeeping, read_attributes
from classgraft.readers.files import STANDARD_INPUT, as_path, exists
from classgraft.readers.inputs import as_list
from classgraft.readers.tables import TABLE_SUFFIXES, Table, heading_key, read_table
from classgraft.readers.tables.records import numbered_names
from classgraft.readers.tables.table import Row, heading_or_entry

NAME_HEADINGS = (
    *("name", "classname", "labelname", "displayname", "categoryname", "productname", "class"),
    *("label", "species", "intent", "product", "category"),
    *("names", "classnames", "classes", "labels"),
)
DESCRIPTION_HEADINGS = ("description", "classdescription", "descriptions", "desc", "definition")
_ROW_HEADINGS = ("index", "idx", "classindex", "classid", "labelid", "id", "row", "label", "class")
# `1: cat`, `1,cat` or `1 cat`, but not `1,5 l` or `1:2 scale`.
_NUMBERED_LINE = re.compile(
    r"(?P<number>\d{1,7})(?:(?P<mark>[:,;.)]\s+|[:,;](?!\d)|\t\s*|\s[-–]\s)|\s+)(?P<name>\S.*)"
)
# So many names do not start with each of the numbers up to their count by chance.
_TOO_MANY_FOR_CHANCE = 10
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
        if hasattr(knowledge, "items") and not hasattr(knowledge, "columns"):
            knowledge = _as_mapping(knowledge)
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
        table = read_class_table(source)
        names = table_names(table)
        column = table.column(_ROW_HEADINGS)
        if column is None or column == name_column(table):
            return names
        numbered = dict(zip(table.cells(column), names, strict=True))
        # A table that someone sorted by name still says which row each name belongs to.
        return (len(numbered) == len(names) and numbered_names(numbered)) or names
    if isinstance(source, Mapping):
        source = numbered_names(dict(source))
    if source is None or isinstance(source, Set):
        raise InputError("Give the class names as a list in row order, or map each row to a name.")
    values = as_list(source)
    limits.check_class_count(len(values), "The list of names")
    return [_name(value) for value in values]


def is_table(value: Any) -> bool:
    """Whether knowledge is the path of a class table, and not one class's name."""
    if not isinstance(value, str):
        return isinstance(value, os.PathLike)
    path = as_path(value)
    if path == STANDARD_INPUT or path.suffix.lower() in TABLE_SUFFIXES:
        return True
    # A folder of examples often has the name of its class.
    return bool(path.suffix or "/" in value) and exists(path) and not path.is_dir()


def read_class_table(path: str | os.PathLike[str]) -> Table:
    table = read_table(as_path(path), NAME_HEADINGS, limits.CLASS_TABLE_ROWS)
    if not table.rows:
        raise InputError(f"{table.source} lists no class. Give each class a row.")
    limits.check_class_count(len(table.rows), table.source)
    return table


def table_names(table: Table) -> list[str]:
    """Return the class of each row."""
    names = table.filled(name_column(table), "name")
    # JSON keeps order and headings apart from names. Only lines and rows mix them.
    if table.header == ("",) and table.unit != "entry":
        if heading_key(names[0]) in DESCRIPTION_HEADINGS:
            raise heading_or_entry(
                table.source, table.unit, Row(table.lines[0], names[:1]), ["name"]
            )
        names = _without_numbers(table, names)
        if all("\t" in name and not re.match(r"n\d{8}\t", name) for name in names):
            raise InputError(f"{table.source} has columns but no header. Head one 'name'.")
    # A line break or a no-break space in a name is an accident of the spreadsheet.
    return [_name(" ".join(name.split())) for name in names]


def name_column(table: Table) -> int:
    if table.header == ("",):
        return 0
    columns = (column for key in NAME_HEADINGS if (column := table.column([key])) is not None)
    first = next(columns, None)
    if first is None:
        raise InputError(f"{table.source} has {listing(table.header)}, but no 'name'. Rename one.")
    # Beside `intent`, a `label` column often only numbers the classes.
    return next((c for c in chain([first], columns) if not are_placeholders(table.cells(c))), first)


def _from_table(table: Table) -> list[ClassFacts]:
    names, described = table_names(table), table.column(DESCRIPTION_HEADINGS)
    taken = {c for c, heading in enumerate(table.header) if heading_key(heading) in NAME_HEADINGS}
    taken |= {name_column(table), *([] if described is None else [described])}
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


def _without_numbers(table: Table, lines: list[str]) -> list[str]:
    """Drop the numbers of a list such as `0 cat`, `1 dog`, but not of `1 star`, `2 stars`."""
    matches = [match for line in lines if (match := _NUMBERED_LINE.fullmatch(line))]
    names = numbered_names({int(match["number"]): match["name"] for match in matches}) or []
    is_count = 2 * len({name.rstrip("s") for name in names}) <= len(names)
    if len(names) != len(lines) or len(lines) == 1 or is_count:
        return lines
    # After a mere space, a number may count something, as in `2 door` and `1 door cabrio`.
    units = Counter(name.split()[0].casefold().rstrip("s") for name in names)
    is_index = [int(match["number"]) for match in matches] == list(range(len(lines)))
    if all(match["mark"] for match in matches) or (
        (is_index or len(lines) >= _TOO_MANY_FOR_CHANCE) and 2 * max(units.values()) <= len(names)
    ):
        return names
    raise InputError(
        f"{table.place(0)}: the number in {lines[0]!r} may be part of the name, or its row. To "
        f"keep the numbers, put 'name' above the list. To number the rows, write "
        f"'{matches[0]['number']}: {matches[0]['name']}'."
    )


def _as_mapping(knowledge: Any) -> Any:
    """A pandas Series maps names to descriptions, unless its index only counts."""
    if isinstance(knowledge, Mapping) or not all(isinstance(k, str) for k, _ in knowledge.items()):
        return knowledge
    return dict(knowledge.items())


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
    if hasattr(value, "detach"):
        value = value.tolist()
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

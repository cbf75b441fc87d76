"""What users know about classes: names, descriptions and attributes."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from classgraft import limits
from classgraft.errors import InputError
from classgraft.readers.files import as_path
from classgraft.readers.inputs import as_list
from classgraft.readers.tables import TABLE_SUFFIXES, Table, heading_key, read_table

NAME_HEADINGS = ("name", "classname", "class", "label", "category")


@dataclass(frozen=True, eq=False)
class ClassFacts:
    """A class. `vector` is (attributes,), and `columns` names them when a table did."""

    name: str
    description: str | None = None
    vector: np.ndarray | None = None
    columns: tuple[str, ...] | None = None


def read_knowledge(knowledge: Any) -> list[ClassFacts]:
    if _is_file(knowledge):
        return _from_table(read_table(as_path(knowledge), NAME_HEADINGS))
    if isinstance(knowledge, Mapping):
        return [
            ClassFacts(str(name), value)
            if value is None or isinstance(value, str)
            else ClassFacts(str(name), vector=np.asarray(value, dtype=float))
            for name, value in knowledge.items()
        ]
    return [n if isinstance(n, ClassFacts) else ClassFacts(str(n)) for n in as_list(knowledge)]


def read_names(source: Any) -> list[str]:
    names = [facts.name for facts in read_knowledge(source)]
    limits.check_class_count(len(names), "The list of names")
    return names


def _is_file(value: Any) -> bool:
    return isinstance(value, os.PathLike) or (
        isinstance(value, str) and as_path(value).suffix.lower() in TABLE_SUFFIXES
    )


def _from_table(table: Table) -> list[ClassFacts]:
    name, text = table.column(NAME_HEADINGS) or 0, table.column(["description"])
    skip = {*NAME_HEADINGS, "description", "role", "id", "index", ""}
    numeric = [c for c, heading in enumerate(table.header) if heading_key(heading) not in skip]
    try:
        vectors = np.array([[float(cells[c]) for c in numeric] for cells in table.rows])
    except ValueError as error:
        raise InputError(f"{table.source}: {error}") from error
    columns = tuple(table.header[c] for c in numeric) or None
    return [
        ClassFacts(
            cells[name], None if text is None else cells[text] or None, v if columns else None, columns
        )
        for cells, v in zip(table.rows, vectors, strict=True)
    ]

"""A catalog as a class table, which `add` reads back."""

from pathlib import Path
from typing import Any

import numpy as np

from classgraft.errors import InputError, SaveError
from classgraft.evidence.catalog import Catalog, Entry
from classgraft.evidence.lineage import origin
from classgraft.outputs import check_table_suffix, write_table
from classgraft.readers.classes import read_knowledge

HEADER = ("name", "description", "role", "origin")


def class_rows(catalog: Catalog) -> list[list[Any]]:
    """A line per class. A merged one stands once."""
    return [
        [
            e.name,
            e.description,
            "known" if row < catalog.n_known else "added",
            origin(catalog, e.name),
        ]
        for row, e in _firsts(catalog).items()
    ]


def write_class_table(path: Path, catalog: Catalog) -> None:
    """Write every class, with its attributes if all have them."""
    check_table_suffix(path)
    if path.is_file() and path.stat().st_size and _holds_more(path, catalog):
        raise SaveError(f"{path} holds something that the model does not. Choose another name.")
    vectors = [entry.vector for entry in _firsts(catalog).values() if entry.vector is not None]
    if catalog.columns and len(vectors) == len(catalog.rows_of):
        rows = ([*row, *vector] for row, vector in zip(class_rows(catalog), vectors, strict=True))
        write_table(path, [*HEADER, *catalog.columns], rows)
    else:
        write_table(path, HEADER, class_rows(catalog))


def _firsts(catalog: Catalog) -> dict[int, Entry]:
    return {row: catalog.entries[row] for row, name in enumerate(catalog.index.names) if name}


def _holds_more(path: Path, catalog: Catalog) -> bool:
    """People fill these tables in, so writing one again must not wipe their work."""
    try:
        facts = read_knowledge(path)
    except InputError:
        return True
    entries = {name: e for e in catalog.entries[::-1] for name in (e.name, *e.former)}
    return any(
        (entry := entries.get(fact.name)) is None
        or fact.description not in (None, entry.description)
        or (fact.vector is not None and not _same(fact.vector, entry.vector))
        for fact in facts
    )


def _same(vector: np.ndarray, other: np.ndarray | None) -> bool:
    return other is not None and vector.shape == other.shape and np.allclose(vector, other)

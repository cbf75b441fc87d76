"""A catalog as a class table, which `add` reads back."""

from pathlib import Path
from typing import Any

import numpy as np

from classgraft.errors import InputError, SaveError
from classgraft.evidence.catalog import Catalog
from classgraft.outputs import check_table_suffix, write_table
from classgraft.readers.classes import read_knowledge

HEADER = ("name", "description", "role")


def class_rows(catalog: Catalog) -> list[list[Any]]:
    return [
        [entry.name, entry.description, "known" if row < catalog.n_known else "added"]
        for row, entry in enumerate(catalog.entries)
    ]


def write_class_table(path: Path, catalog: Catalog) -> None:
    """Write every class, with its attributes if all have them."""
    check_table_suffix(path)
    if path.is_file() and path.stat().st_size and _holds_more(path, catalog):
        raise SaveError(f"{path} holds something that the model does not. Choose another name.")
    vectors = [entry.vector for entry in catalog.entries if entry.vector is not None]
    if catalog.columns and len(vectors) == len(catalog.entries):
        rows = ([*row, *vector] for row, vector in zip(class_rows(catalog), vectors, strict=True))
        write_table(path, [*HEADER, *catalog.columns], rows)
    else:
        write_table(path, HEADER, class_rows(catalog))


def _holds_more(path: Path, catalog: Catalog) -> bool:
    """People fill these tables in, so writing one again must not wipe their work."""
    try:
        facts = read_knowledge(path)
    except InputError:
        return True
    entries = {entry.name: entry for entry in catalog.entries}
    return any(
        (entry := entries.get(fact.name)) is None
        or fact.description not in (None, entry.description)
        or (fact.vector is not None and not _same(fact.vector, entry.vector))
        for fact in facts
    )


def _same(vector: np.ndarray, other: np.ndarray | None) -> bool:
    return other is not None and vector.shape == other.shape and np.allclose(vector, other)

"""Enters what a user says about classes into a catalog, or says why it does not fit."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from classgraft import limits
from classgraft.core.head import Array
from classgraft.errors import InputError, notify
from classgraft.evidence.catalog import Catalog, Entry
from classgraft.names import ClassIndex, are_placeholders, listing
from classgraft.readers.classes import ClassFacts


def describe_classes(catalog: Catalog, facts: Sequence[ClassFacts]) -> Catalog:
    """Attach facts to the classes that they name."""
    rows = _loose_rows(catalog, facts)
    strangers = [fact.name for fact, row in zip(facts, rows, strict=True) if row is None]
    if strangers and len(strangers) == len(facts):
        catalog.index.find(strangers[0])
    catalog = _entered(catalog, [(r, f) for r, f in zip(rows, facts, strict=True) if r is not None])
    if strangers:
        notify(f"The model has no class {listing(strangers)}. Pass them to add to make them.")
    return catalog


def add_classes(catalog: Catalog, facts: Sequence[ClassFacts], *, is_table: bool) -> Catalog:
    """Append the new classes among `facts`. A table's other rows describe existing ones."""
    if not facts:
        raise InputError("There is no class to add. Give at least one name.")
    rows = _rows_of_existing(catalog, facts, is_table)
    new = [fact for fact, row in zip(facts, rows, strict=True) if row is None]
    if not new and all(fact.description is None and fact.vector is None for fact in facts):
        raise InputError(f"The model already has {listing([fact.name for fact in facts])}.")
    limits.check_class_count(len(catalog.entries) + len(new), "The extended model")
    _check_new_names(new)

    fresh_rows = iter(range(len(catalog.entries), len(catalog.entries) + len(new)))
    placed = [(next(fresh_rows) if r is None else r, f) for r, f in zip(rows, facts, strict=True)]
    grown = replace(catalog, entries=catalog.entries + tuple(Entry(fact.name) for fact in new))
    grown = _entered(grown, placed)
    if not new:
        notify("Every row names a class that the model has, so they describe it and add none.")
    for fact in new:
        if alike := catalog.index.look_alikes(fact.name):
            notify(f"{fact.name!r} resembles {listing(alike)}, which the model already has.")
    return grown


def names_every_known_class(catalog: Catalog, facts: Sequence[ClassFacts]) -> bool:
    known = _known_rows(catalog)
    return len(facts) >= len(known) > 0 and set(_loose_rows(catalog, facts)) >= known


def _known_rows(catalog: Catalog) -> set[int]:
    """The rows of the original head that a table can name."""
    return {rows[0] for rows in catalog.rows_of.values() if rows[0] < catalog.n_known}


def _loose_rows(catalog: Catalog, facts: Sequence[ClassFacts]) -> list[int | None]:
    """Match by any spelling, but leave a class to the fact that names it exactly."""
    exact = {fact.name for fact in facts}.intersection(catalog.rows_of)
    rows = [catalog.index.get(fact.name) for fact in facts]
    return [
        None if row is None or (fact.name not in exact and catalog.names[row] in exact) else row
        for fact, row in zip(facts, rows, strict=True)
    ]


def _rows_of_existing(
    catalog: Catalog, facts: Sequence[ClassFacts], is_table: bool
) -> list[int | None]:
    """Return the row of each fact that is about an existing class, and None for a new class."""
    # Facts on every known class are a full table, whatever their container and spelling.
    if (is_table or facts[0].vector is not None) and names_every_known_class(catalog, facts):
        rows = _loose_rows(catalog, facts)
        if is_table or None in rows:
            return rows

    # `stupa` is the class `stupa, tope`. Later synonyms are too loose to count as the name.
    leading = [name.split(", ")[0] for name in catalog.index.names]
    by_leading = ClassIndex(leading)
    rows = []
    for fact in facts:
        same = catalog.index.same(fact.name) or [
            catalog.names[leading.index(name)] for name in by_leading.same(fact.name)
        ]
        if same and not is_table:
            raise InputError(
                f"{fact.name!r} is already a class of the model: {listing(same)}. "
                "Choose another name."
            )
        rows.append(catalog.index.find(fact.name) if same else None)
    return rows


def _check_new_names(new: Sequence[ClassFacts]) -> None:
    index = ClassIndex(fact.name for fact in new)
    for fact in new:
        if len(same := index.same(fact.name)) > 1:
            raise InputError(f"One class is given more than once: {listing(same)}. Keep one.")
        bare = fact.description is None and fact.vector is None
        if bare and not fact.name.isdecimal() and are_placeholders([fact.name]):
            raise InputError(f"{fact.name!r} says nothing about a class. Name or describe it.")


def _entered(catalog: Catalog, placed: Sequence[tuple[int, ClassFacts]]) -> Catalog:
    for row, count in Counter(row for row, _ in placed).items():
        if count > 1:
            names = [fact.name for other, fact in placed if other == row]
            raise InputError(f"{listing(names)} all name {catalog.names[row]!r}. Keep one.")

    given = [(row, fact) for row, fact in placed if fact.vector is not None]
    columns = given[0][1].columns if given else None
    if columns and not set(columns) <= set(catalog.columns or ()):
        _check_meant_as_attributes(columns, [fact for _, fact in placed])
    # Vectors for every known class may bring other attributes than before.
    restart = _known_rows(catalog) <= {row for row, _ in given}
    if catalog.columns and not (restart and set(columns or ()) != set(catalog.columns)):
        columns = catalog.columns

    entries = list(catalog.entries)
    if columns != catalog.columns:
        unnamed = set(range(catalog.n_known)) - _known_rows(catalog)
        entries = list(catalog.edited(unnamed, vector=None).entries)
    for row, fact in placed:
        if fact.description not in (None, entries[row].description):
            entries[row] = replace(entries[row], description=fact.description, words=None)
        if fact.vector is not None:
            entries[row] = replace(entries[row], vector=_in_order(fact, columns))
    result = replace(catalog, entries=tuple(entries), columns=columns)
    _check_vectors(result)
    return result


def _check_meant_as_attributes(columns: tuple[str, ...], facts: Sequence[ClassFacts]) -> None:
    """Attributes take the place of all words, and a column of counts only looks like one."""
    if any(fact.description for fact in facts):
        raise InputError(
            f"The table has both descriptions and numbers, in {listing(columns)}, and a class is "
            "made from one or the other. To use the descriptions, delete those columns or head "
            "them 'notes'. To use the numbers as attributes, do that to the descriptions."
        )
    if len(columns) == 1:
        raise InputError(
            f"{columns[0]!r} would be the only attribute, and take the place of the names. "
            "To use the names, delete that column or head it 'notes'. Or add more attributes."
        )


def _in_order(fact: ClassFacts, columns: tuple[str, ...] | None) -> Array:
    """Copy a fact's vector, with its attributes in the catalog's order."""
    vector = np.array(fact.vector, np.float64)
    if fact.columns is None or columns is None or fact.columns == columns:
        return vector
    if missing := [column for column in columns if column not in fact.columns]:
        raise InputError(
            f"{fact.name!r} has {len(fact.columns)} attributes and the known classes have "
            f"{len(columns)}. It lacks {listing(missing)}."
        )
    if extra := [column for column in fact.columns if column not in columns]:
        raise InputError(
            f"{fact.name!r} has {listing(extra)}, which the known classes lack. "
            "Give new attributes in one table that holds every class."
        )
    return vector[[fact.columns.index(column) for column in columns]]


def _check_vectors(catalog: Catalog) -> None:
    lengths = {e.name: len(e.vector) for e in catalog.entries if e.vector is not None}
    if not lengths:
        return
    known = [catalog.entries[row] for row in sorted(_known_rows(catalog))] or catalog.known
    if missing := [entry.name for entry in known if entry.vector is None]:
        raise InputError(
            f"Attributes or vectors are needed for all {len(known)} known classes, "
            f"and are missing for {listing(missing)}."
        )
    usual = Counter(lengths[entry.name] for entry in known).most_common(1)[0][0]
    for name, length in lengths.items():
        if length != usual:
            raise InputError(
                f"The vector of {name!r} has length {length}, and those of the known classes "
                f"have length {usual}. Give every class the same attributes."
            )

"""Edits to the class list: adding, renaming, merging, retiring, splitting and "unknown"."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from classgraft.core.head import Head
from classgraft.core.sampling import even_sample
from classgraft.errors import InputError
from classgraft.evidence.catalog import Catalog, Entry
from classgraft.evidence.facts import add_classes, names_every_known_class
from classgraft.evidence.marks import Marks
from classgraft.evidence.state import Recipe, State
from classgraft.names import ClassIndex, listing
from classgraft.readers.classes import ClassFacts


def grown(state: State, catalog: Catalog, recipe: Recipe) -> State:
    """Take a catalog that has further rows, which `recipe` makes."""
    recipes = state.recipes + (recipe,) * (len(catalog.added) - len(state.recipes))
    return replace(state, catalog=catalog, recipes=recipes)


def renamed(catalog: Catalog, names: Sequence[tuple[str, str]]) -> Catalog:
    groups = _distinct(catalog, (old for old, _ in names))
    if len(groups) < len(names):
        raise InputError("One class is given two new names. Keep one.")
    return _named(catalog, [(rows, new) for rows, (_, new) in zip(groups, names, strict=True)])


def merged(catalog: Catalog, names: Iterable[str], into: str) -> Catalog:
    groups = _distinct(catalog, names)
    if len(groups) < 2:
        raise InputError("Merging needs two classes or more. To change one name, use rename.")
    return _checked(_named(catalog, [([row for rows in groups for row in rows], into)]))


def without(state: State, names: Iterable[str]) -> State:
    """Drop classes with all evidence about them. Known rows stay, as material for mixes."""
    rows = [row for rows in _distinct(state.catalog, names) for row in rows]
    if not rows:
        return state
    return replace(state, catalog=_checked(_retiring(state.catalog, rows))).pruned()


def split(state: State, name: str, facts: Sequence[ClassFacts], *, is_table: bool) -> State:
    catalog, parents = state.catalog, state.catalog.find(name)
    if any(catalog.entries[row].is_unknown for row in parents):
        raise InputError(f"{name!r} holds what belongs to no class. To take a part of it, use add.")
    # A child may take its parent's name, but in a table of every class that line is the parent's.
    is_whole = (
        names_every_known_class(catalog, facts) and len(facts) > len(catalog.known_classes) + 1
    )
    source = catalog if is_whole else catalog.edited(parents, retired=True)
    described = add_classes(source, facts, is_table=is_table).edited(parents, retired=False)
    count = len(catalog.entries)
    if len(children := described.entries[count:]) < 2:
        raise InputError(
            f"Splitting {name!r} needs two new classes or more, and got {len(children)}."
        )
    rows = tuple(
        replace(child, parent=parent, twin=None if parent == parents[0] else count + number)
        for parent in parents
        for number, child in enumerate(children)
    )
    earlier = _retiring(replace(described, entries=described.entries[:count]), parents)
    return grown(state, replace(earlier, entries=earlier.entries + rows), Recipe())


def check_unknown(catalog: Catalog, known: Head, name: str) -> None:
    if known.multi_label:
        raise InputError(
            "A multi-label model needs no class for the unknown: such an input is one whose "
            "probabilities are all low."
        )
    if others := [entry.name for entry in catalog.added if entry.is_unknown]:
        raise InputError(
            f"The model already has {others[0]!r} for that. Remove it to make another."
        )
    _check_free(catalog, [name], ())


def with_unknown(state: State, name: str, regulars: Marks, max_known_loss: float) -> State:
    regulars = regulars.take(even_sample(regulars.features, state.pool_room))
    regulars = regulars.take(~np.isin(regulars.labels, state.catalog.dropped))
    catalog = replace(state.catalog, entries=(*state.catalog.entries, Entry(name, is_unknown=True)))
    state = grown(state, catalog, Recipe())
    return replace(state, regulars=regulars, max_known_loss=float(max_known_loss))


def _distinct(catalog: Catalog, names: Iterable[str]) -> list[list[int]]:
    return list({rows[0]: rows for rows in map(catalog.find, names)}.values())


def _named(catalog: Catalog, groups: Sequence[tuple[list[int], str]]) -> Catalog:
    leaving = {catalog.names[row] for rows, _ in groups for row in rows}
    _check_free(catalog, [name for _, name in groups], leaving)
    entries = list(catalog.entries)
    for rows, name in groups:
        for row in rows:
            entries[row] = entries[row].called(name)
    return replace(catalog, entries=tuple(entries))


def _check_free(catalog: Catalog, names: Sequence[str], leaving: Iterable[str]) -> None:
    new, leaving = ClassIndex(names), set(leaving)
    for name in names:
        if len(new.same(name)) > 1:
            raise InputError(f"Two classes would be called {name!r}. To make them one, use merge.")
        if same := [other for other in catalog.index.same(name) if other not in leaving]:
            raise InputError(
                f"{name!r} is already a class of the model: {listing(same)}. "
                "Choose another name, or merge the classes."
            )


def _checked(catalog: Catalog) -> Catalog:
    if len(catalog.rows_of) < 2:
        left = listing(list(catalog.rows_of)) or "none"
        raise InputError(f"A classifier needs two classes, and that would leave {left}.")
    return catalog


def _retiring(catalog: Catalog, rows: Sequence[int]) -> Catalog:
    """Take rows out of the outputs, and note where all stood if a server could notice."""
    result = catalog.edited(rows, retired=True)
    if min(rows) >= catalog.n_known and result.served == catalog.served[: len(result.served)]:
        return result
    places: Mapping[int, int] = {row: place for place, row in enumerate(catalog.served)}
    entries = (replace(entry, was_at=places.get(row)) for row, entry in enumerate(result.entries))
    return replace(result, entries=tuple(entries))

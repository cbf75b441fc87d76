"""Follows a class through renames, merges and splits, so that older labels and models still fit."""

from collections.abc import Collection, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from classgraft.core.head import Array, Head
from classgraft.evidence.catalog import Catalog
from classgraft.names import ClassIndex

MOST_NAMED = 10


class Move(NamedTuple):
    """A row's place among the outputs before an edit, and after it. None where it has none."""

    name: str
    old: int | None
    new: int | None


def rows_meant(catalog: Catalog, labels: Sequence[str]) -> dict[str, list[int]]:
    """The rows that each label means. An earlier name may mean retired rows."""
    earlier = _earlier_names(catalog)
    names, index = list(earlier), ClassIndex(earlier)

    def rows(label: str) -> list[int]:
        # A class's present name comes first, but not before an earlier one that fits better.
        if label in catalog.rows_of or (label not in earlier and catalog.index.same(label)):
            return catalog.find(label)
        if index.same(label) or (catalog.index.get(label) is None and index.get(label) is not None):
            return earlier[names[index.find(label)]]
        return catalog.find(label)

    return {label: rows(label) for label in dict.fromkeys(labels)}


def rows_for(catalog: Catalog, known: Head, features: Array, labels: Sequence[str]) -> Array:
    """The row that each example teaches. In a merged class, the one that the input is nearest."""
    meant, chosen = rows_meant(catalog, labels), np.empty(len(labels), np.int64)
    places_of: dict[str, list[int]] = {label: [] for label in meant}
    for place, label in enumerate(labels):
        places_of[label].append(place)
    for label, places in places_of.items():
        rows = [row for row in meant[label] if catalog.entries[row].twin is None] or meant[label]
        chosen[places] = rows[0]
        if len(rows) > 1:
            # Added rows depend on the evidence, so they get the inputs that no known row wins.
            columns = np.minimum(catalog.roots[rows], len(known))
            best = [
                np.c_[logits, np.nextafter(logits.max(axis=1), -np.inf)][:, columns].argmax(axis=1)
                for logits in known.logits_in_blocks(features[places])
            ]
            chosen[places] = np.take(rows, np.concatenate(best))
    return chosen


def successors(older: Catalog, catalog: Catalog) -> dict[str, tuple[str, ...]]:
    """The present classes that stand for each class of an older model, where that is known."""
    earlier, found = _earlier_names(catalog), {}
    pairs = enumerate(zip(older.entries, catalog.entries, strict=False))
    shared = {row for row, (old, new) in pairs if old.original.name == new.original.name}
    whole = shared.intersection(catalog.served)
    for name, rows in older.rows_of.items():
        same = [row for row in rows if row in shared]
        if not any(map(catalog.heirs, same)):
            # The other model may be the later one, and hold children of a class that is whole here.
            parents = [root for root in older.roots[rows].tolist() if root in whole]
            same = catalog.rows_of.get(name) or earlier.get(name) or same or parents
        if same:
            found[name] = classes_of(catalog, same)
    return found


def classes_of(catalog: Catalog, rows: Sequence[int]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(catalog.names[heir] for row in rows for heir in catalog.heirs(row)))


def origin(catalog: Catalog, name: str) -> str:
    """Where a class comes from, in a few words."""
    entries = (catalog.entries[row] for row in catalog.rows_of[name])
    # Each row of a merged class repeats this, so it names only a few.
    entry, *others = islice((entry for entry in entries if entry.twin is None), MOST_NAMED + 1)
    if others:
        names = [each.original.name for each in (entry, *others)]
        return "merged from " + " + ".join(names[:MOST_NAMED] + ["..."] * (len(names) > MOST_NAMED))
    how = "known" if catalog.rows_of[name][0] < catalog.n_known else "added"
    if entry.parent is not None:
        how = f"split from {catalog.names[entry.parent]}"
    how = "added for unknown inputs" if entry.is_unknown else how
    return how if entry.original.name == name else f"{how}, renamed from {entry.original.name}"


def moves(before: Sequence[str], after: Sequence[str], gone: Collection[str]) -> list[Move]:
    """What taking the classes in `gone` out of the outputs, and appending others, did to them."""
    kept = [old for old, name in enumerate(before) if name not in gone]
    places = {old: new for new, old in enumerate(kept)}
    found = [Move(name, old, places.get(old)) for old, name in enumerate(before)]
    found += [Move(name, None, new) for new, name in enumerate(after) if new >= len(kept)]
    return [move for move in found if move.old != move.new]


def _earlier_names(catalog: Catalog) -> dict[str, list[int]]:
    earlier: dict[str, list[int]] = {}
    for row, entry in enumerate(catalog.entries):
        for name in (*entry.former, *[entry.name] * entry.retired):
            earlier.setdefault(name, []).append(row)
    return earlier

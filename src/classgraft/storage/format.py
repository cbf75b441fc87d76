"""Format 1: a classifier as JSON and named arrays. docs/format.md describes it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from classgraft.core.evidence import ClassStats, Grafts, Pool
from classgraft.core.head import Array, Head, Transform
from classgraft.core.marks import Marks
from classgraft.knowledge.catalog import Catalog, Entry
from classgraft.storage.state import Lasso, Recipe, State

VERSION = 1


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The known head, the state, and the added rows before the dial.

    The rows are kept although the state can make them, so that a model scores the same in a
    release whose method has moved on.
    """

    known: Head
    state: State
    grafts: Grafts


def encode(snapshot: Snapshot) -> tuple[dict[str, Any], dict[str, Array]]:
    known, state, catalog = snapshot.known, snapshot.state, snapshot.state.catalog
    document = {
        "classes": catalog.names,
        "known_count": catalog.n_known,
        "descriptions": {e.name: e.description for e in catalog.entries if e.description},
        "attribute_names": catalog.columns,
        "encoder": catalog.encoder,
        "shared_vectors": catalog.shared_vectors,
        "shared_words": catalog.shared_words,
        "lassos": [r.lasso._asdict() if r.lasso else None for r in state.recipes],
        "has_bias": known.has_bias,
        "multi_label": known.multi_label,
        "transform": asdict(state.transform),
        "shift": state.shift,
    }
    arrays = {
        "known.weights": known.weights,
        "known.bias": known.bias,
        **_pack_some("vectors", [entry.vector for entry in catalog.entries]),
        **_pack_some("words", [entry.words for entry in catalog.entries]),
        **_pack_some("tuned", [recipe.tuned for recipe in state.recipes]),
        **_pack("added", snapshot.grafts),
        **_pack("marks", state.marks),
        **_pack("stats", state.stats),
        **_pack("pool", state.pool),
    }
    return document, {name: np.asarray(array, order="C") for name, array in arrays.items()}


def decode(document: dict[str, Any], arrays: dict[str, Array]) -> Snapshot:
    names, columns = document["classes"], document["attribute_names"]
    lassos = [Lasso(**lasso) if lasso else None for lasso in document["lassos"]]
    vectors = _unpack_some("vectors", arrays, len(names))
    words = _unpack_some("words", arrays, len(names))
    descriptions = map(document["descriptions"].get, names)
    catalog = Catalog(
        tuple(map(Entry, names, descriptions, vectors, words)),
        document["known_count"],
        document["encoder"],
        tuple(columns) if columns else None,
        document["shared_vectors"],
        document["shared_words"],
    )
    state = State(
        catalog,
        _unpack("marks", Marks, arrays),
        tuple(map(Recipe, lassos, _unpack_some("tuned", arrays, len(lassos)))),
        Transform(**document["transform"]),
        _unpack("stats", ClassStats, arrays),
        _unpack("pool", Pool, arrays),
        document["shift"],
    )
    known = Head(
        arrays["known.weights"], arrays["known.bias"], document["has_bias"], document["multi_label"]
    )
    grafts = _unpack("added", Grafts, arrays)
    if (len(known), len(grafts.weights)) != (catalog.n_known, len(catalog.added)):
        raise ValueError("it lists another number of classes than it has rows")
    return Snapshot(known, state, grafts)


def _pack(prefix: str, record: Any) -> dict[str, Array]:
    if record is None:
        return {}
    return {f"{prefix}.{field.name}": getattr(record, field.name) for field in fields(record)}


def _unpack(prefix: str, kind: type, arrays: dict[str, Array]) -> Any:
    found = {
        name.removeprefix(f"{prefix}."): array
        for name, array in arrays.items()
        if name.startswith(f"{prefix}.")
    }
    return kind(**found) if found else None


def _pack_some(prefix: str, vectors: Sequence[Array | None]) -> dict[str, Array]:
    rows = [row for row, vector in enumerate(vectors) if vector is not None]
    if not rows:
        return {}
    values = np.array([vectors[row] for row in rows])
    return {f"{prefix}.rows": np.array(rows, np.int64), f"{prefix}.values": values}


def _unpack_some(prefix: str, arrays: dict[str, Array], count: int) -> list[Array | None]:
    vectors: list[Array | None] = [None] * count
    if f"{prefix}.rows" in arrays:
        for row, vector in zip(arrays[f"{prefix}.rows"], arrays[f"{prefix}.values"], strict=True):
            vectors[row] = vector
    return vectors

"""The saved format: a classifier as JSON and named arrays. docs/format.md describes it."""

import secrets
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from classgraft.core.evidence import Assessment, ClassStats, Examples, Grafts, Guesses, Lesson
from classgraft.core.head import Array, Head, Transform
from classgraft.core.sampling import even_sample
from classgraft.evidence.catalog import Catalog, Entry
from classgraft.evidence.marks import KEY_BYTES, Marks, digests
from classgraft.evidence.state import Lasso, Recipe, State

VERSION = 2
#: The parts of a state that are records of arrays, by their prefix in the file.
_RECORDS = {
    "marks": Marks,
    "stats": ClassStats,
    "pool": Marks,
    "crops": Marks,
    "sentences": Marks,
    "drawings": Examples,
    "lesson": Lesson,
    "guesses": Guesses,
}


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The known head, the state, and the added rows before the dial.

    The rows are kept although the state can make them, so that a model scores the same in a
    release whose method has moved on.
    """

    known: Head
    state: State
    grafts: Grafts
    assessment: Assessment | None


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
        "of_network": known.of_network,
        "transform": asdict(state.transform),
        "shift": state.shift,
        "salt": state.salt.hex(),
        # A folder's path is private.
        "teacher": None if Path(state.teacher or "").is_absolute() else state.teacher,
    }
    arrays = {
        "known.weights": known.weights,
        "known.bias": known.bias,
        **_pack_some("vectors", [entry.vector for entry in catalog.entries]),
        **_pack_some("words", [entry.words for entry in catalog.entries]),
        **_pack_some("tuned", [recipe.tuned for recipe in state.recipes]),
        **_pack("added", snapshot.grafts),
        **_pack("assessment", snapshot.assessment),
    }
    for name in _RECORDS:
        arrays |= _pack(name, getattr(state, name))
    return document, {name: np.asarray(array, order="C") for name, array in arrays.items()}


def decode(document: dict[str, Any], arrays: dict[str, Array]) -> Snapshot:
    if document["format"] == 1:
        document, arrays = _from_format_1(document, arrays)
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
        recipes=tuple(map(Recipe, lassos, _unpack_some("tuned", arrays, len(lassos)))),
        transform=Transform(**document["transform"]),
        shift=document["shift"],
        teacher=document["teacher"],
        salt=bytes.fromhex(document["salt"]),
        **{name: _unpack(name, kind, arrays) for name, kind in _RECORDS.items()},
    )
    if document["format"] == 1:
        marks = replace(state.marks, keys=state.salted(state.marks.keys))
        pool = state.pool and replace(state.pool, keys=state.salted(state.pool.keys))
        state = replace(state, marks=marks, pool=pool)
    kind = (document[key] for key in ("has_bias", "multi_label", "of_network"))
    known = Head(arrays["known.weights"], arrays["known.bias"], *kind)
    grafts = _unpack("added", Grafts, arrays)
    if (len(known), len(grafts.weights)) != (catalog.n_known, len(catalog.added)):
        raise ValueError("it lists another number of classes than it has rows")
    return Snapshot(known, state, grafts, _unpack("assessment", Assessment, arrays))


def _from_format_1(
    document: dict[str, Any], arrays: dict[str, Array]
) -> tuple[dict[str, Any], dict[str, Array]]:
    """Format 1 had no salt, and kept what a pool taught beside 256 of its inputs."""
    arrays = dict(arrays)
    assessment = Assessment.of_no_inputs(*map(arrays.pop, ["added.reliability", "added.unrelated"]))
    arrays |= _pack("assessment", assessment)
    if "pool.guesses" in arrays:
        guesses = Guesses(*map(arrays.pop, ["pool.guesses", "pool.labels", "pool.weights"]))
        # Only a head without a transform kept any, so these are as the backbone gave them.
        inputs = arrays.pop("pool.background")
        inputs = inputs[even_sample(inputs, len(inputs))]
        zeros = np.zeros(len(inputs), np.int64)
        arrays |= _pack("guesses", guesses or None)
        arrays |= _pack("pool", Marks(inputs, digests(inputs), zeros, zeros > 0) or None)
    added = {"salt": secrets.token_hex(KEY_BYTES), "teacher": None}
    return document | added | {"of_network": document["backend"]["loader"] != "classgraft"}, arrays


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

"""The saved format: a classifier as JSON and named arrays. docs/format.md describes it."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from classgraft.core.detection.matching import Sightings
from classgraft.core.evidence import Assessment, ClassStats, Examples, Grafts, Guesses, Lesson
from classgraft.core.head import Array, Head, Transform
from classgraft.core.sampling import even_sample
from classgraft.evidence.catalog import Catalog, Entry
from classgraft.evidence.marks import KEY_BYTES, Marks, digests, salted
from classgraft.evidence.state import Lasso, Recipe, State

VERSION = 3
_MARKS = ("features", "keys", "labels", "wrong")
#: Each prefix in the file, with its record and the keys of that record's fields, in their order.
#: They are spelled out, so that renaming a field cannot change the format.
_EVIDENCE = {
    "marks": (Marks, _MARKS),
    "stats": (ClassStats, ("centre", "scatter", "means")),
    "pool": (Marks, _MARKS),
    "crops": (Marks, _MARKS),
    "sentences": (Marks, _MARKS),
    "drawings": (Examples, ("features", "labels")),
    "lesson": (Lesson, ("features", "keys", "views", "classes")),
    "guesses": (Guesses, ("features", "labels", "worth")),
    "regulars": (Marks, _MARKS),
    "survey": (Marks, _MARKS),
    "sightings": (Sightings, ("features", "levels", "voids", "keys", "labels", "weights", "seen")),
}
_ANSWERS = ("labels", "best_known", "best_new", "tipping")
_RECORDS = _EVIDENCE | {
    "added": (Grafts, ("weights", "bias", "mix")),
    "assessment": (Assessment, ("reliability", "unrelated", *_ANSWERS)),
}
_ROW = ("name", "description", "former", "retired", "parent", "twin", "is_unknown", "was_at")


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The known head, the state, and the added rows before the shift.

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
        "classes": catalog.classes,
        "rows": [_row(entry) for entry in catalog.entries],
        "known_count": catalog.n_known,
        "attribute_names": catalog.columns,
        "encoder": catalog.encoder,
        "shared_vectors": catalog.shared_vectors,
        "shared_words": catalog.shared_words,
        **({"multilingual": True} if catalog.multilingual else {}),
        "lassos": [
            r.lasso and {"alpha": r.lasso.alpha, "positive": r.lasso.positive}
            for r in state.recipes
        ],
        "has_bias": known.has_bias,
        "multi_label": known.multi_label,
        "of_network": known.of_network,
        "transform": {"root": state.transform.root, "unit_length": state.transform.unit_length},
        "shift": state.shift,
        "max_known_loss": state.max_known_loss,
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
    if propagated := [number for number, r in enumerate(state.recipes) if r.propagated]:
        arrays["propagated.rows"] = np.array(propagated, np.int64)
    for name in _EVIDENCE:
        arrays |= _pack(name, getattr(state, name))
    return document, {name: np.asarray(array, order="C") for name, array in arrays.items()}


def decode(document: dict[str, Any], arrays: dict[str, Array]) -> Snapshot:
    if document["format"] < 2:
        document, arrays = _from_format_1(document, arrays)
    if document["format"] < 3:
        document = _from_format_2(document)
    rows, columns = document["rows"], document["attribute_names"]
    lassos = [Lasso(**lasso) if lasso else None for lasso in document["lassos"]]
    propagated = np.isin(range(len(lassos)), arrays.get("propagated.rows", ())).tolist()
    knowledge = (_unpack_some(kind, arrays, len(rows)) for kind in ("vectors", "words"))
    catalog = Catalog(
        tuple(map(_entry, rows, *knowledge)),
        document["known_count"],
        document["encoder"],
        tuple(columns) if columns else None,
        document["shared_vectors"],
        document["shared_words"],
        document.get("multilingual", False),
    )
    state = State(
        catalog,
        recipes=tuple(map(Recipe, lassos, _unpack_some("tuned", arrays, len(lassos)), propagated)),
        transform=Transform(**document["transform"]),
        shift=document["shift"],
        teacher=document["teacher"],
        salt=bytes.fromhex(document["salt"]),
        max_known_loss=document["max_known_loss"],
        **{name: _unpack(name, arrays) for name in _EVIDENCE},
    )
    kind = (document[key] for key in ("has_bias", "multi_label", "of_network"))
    known = Head(arrays["known.weights"], arrays["known.bias"], *kind)
    grafts = _unpack("added", arrays)
    if document["classes"] != catalog.classes:
        raise ValueError("its classes are not those of its rows")
    if (len(known), len(grafts.weights)) != (catalog.n_known, len(catalog.added)):
        raise ValueError("it lists another number of classes than it has rows")
    return Snapshot(known, state, grafts, _unpack("assessment", arrays))


def _row(entry: Entry) -> dict[str, Any]:
    plain = Entry("")
    return {key: getattr(entry, key) for key in _ROW if getattr(entry, key) != getattr(plain, key)}


def _entry(row: dict[str, Any], vector: Array | None, words: Array | None) -> Entry:
    entry = Entry(**row, vector=vector, words=words)
    return replace(entry, former=tuple(entry.former))


def _from_format_2(document: dict[str, Any]) -> dict[str, Any]:
    """Format 2 had one row per class, and no edits."""
    described = document["descriptions"].get
    rows = [{"name": name, "description": described(name)} for name in document["classes"]]
    return document | {"rows": rows, "max_known_loss": 0.0}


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
    salt = secrets.token_bytes(KEY_BYTES)
    arrays |= {key: salted(arrays[key], salt) for key in {"marks.keys", "pool.keys"} & set(arrays)}
    added = {"salt": salt.hex(), "teacher": None}
    return document | added | {"of_network": document["backend"]["loader"] != "classgraft"}, arrays


def _pack(prefix: str, record: Any) -> dict[str, Array]:
    if record is None:
        return {}
    pairs = zip(_RECORDS[prefix][1], fields(record), strict=True)
    return {f"{prefix}.{key}": getattr(record, field.name) for key, field in pairs}


def _unpack(prefix: str, arrays: dict[str, Array]) -> Any:
    kind, keys = _RECORDS[prefix]
    return (
        kind(*(arrays[f"{prefix}.{k}"] for k in keys)) if f"{prefix}.{keys[0]}" in arrays else None
    )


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

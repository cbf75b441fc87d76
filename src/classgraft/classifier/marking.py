"""Enters labelled inputs into a classifier's evidence, and takes them out again."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from classgraft.classifier.sources import Source, key_bytes
from classgraft.core.head import Array
from classgraft.core.marks import Marks
from classgraft.errors import InputError, notify
from classgraft.features import Embedded
from classgraft.knowledge.catalog import Catalog
from classgraft.names import listing
from classgraft.storage.state import State


def class_rows(catalog: Catalog, labels: Sequence[str]) -> Array:
    rows = {label: catalog.index.find(label) for label in dict.fromkeys(labels)}
    return np.array([rows[label] for label in labels], np.int64)


def with_examples(state: State, source: Source, examples: Embedded, rows: Array) -> State:
    marks = _marks(examples, rows, wrong=False)
    first_label: dict[bytes, int] = {}
    torn = [
        name
        for name, key, row in zip(examples.names, marks.keys, rows, strict=True)
        if first_label.setdefault(key.tobytes(), row) != row
    ]
    if torn:
        notify(f"Given twice with different classes, so the later one counts: {listing(torn)}.")
    return _with(state, source, marks)


def with_negatives(state: State, source: Source, negatives: Mapping[str, Any]) -> State:
    for name, inputs in negatives.items():
        row = state.catalog.n_known + state.catalog.find_added(name)
        embedded = source.embed_all(inputs, steady=True)
        state = _with(state, source, _marks(embedded, np.full(len(embedded), row), wrong=True))
    return state


def without_inputs(state: State, source: Source, inputs: Any) -> State:
    given = source.embed_all(inputs, steady=True)
    features = given.features.astype(np.float32)
    dropped, found = state.marks.matching(features, key_bytes(given), source.tolerance)
    if not found.all():
        strangers = listing([given.names[row] for row in np.flatnonzero(~found)])
        if not found.any():
            raise InputError(
                f"Nothing to forget. These are not examples of the model: {strangers}."
            )
        notify(f"These were not examples of the model: {strangers}.")
    if any(recipe.tuned is not None for recipe in state.recipes):
        notify(
            "Fine-tuning cannot take an example back, so the added rows are made again by the "
            "default method, from the examples that remain. A tuned backbone stays as it is."
        )
        state = state.untuned(set(range(len(state.catalog.entries))))
    return replace(state, marks=state.marks.take(~dropped))


def _marks(embedded: Embedded, rows: Array, *, wrong: bool) -> Marks:
    features = embedded.features.astype(np.float32)
    return Marks(features, key_bytes(embedded), rows.astype(np.int64), np.full(len(rows), wrong))


def _with(state: State, source: Source, marks: Marks) -> State:
    state = state.untuned(set(marks.labels.tolist()))
    return replace(state, marks=state.marks.updated(marks, source.tolerance))

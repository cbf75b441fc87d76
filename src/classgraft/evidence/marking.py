"""Enters labelled inputs into a classifier's evidence, and takes them out again."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from classgraft.core.head import Array
from classgraft.errors import InputError, notify
from classgraft.evidence.marks import Marks, digests, identities, key_bytes, matching, places
from classgraft.evidence.state import State
from classgraft.features import Embedded
from classgraft.features.crops import crop_features
from classgraft.features.embedder import Embedder, Features, Inputs
from classgraft.names import listing


def with_examples(
    state: State, embedder: Embedder, examples: Embedded, rows: Array, *, multi_label: bool
) -> State:
    marks = marks_of(state, examples, rows)
    if not multi_label:
        is_near = state.marks.near(marks, embedder.tolerance)
        right = state.marks.take(is_near & ~state.marks.wrong).joined(marks)
        inputs = identities(right.features, right.keys, embedder.tolerance)
        labels_of = np.bincount(np.unique(np.c_[inputs, right.labels], axis=0)[:, 0])
        torn = labels_of[inputs[-len(marks) :]] > 1
        if torn.any():
            names = list(dict.fromkeys(compress(examples.names, torn)))
            notify(f"An input has one class, so the latest replaces the other: {listing(names)}.")
    return _with(state, embedder, marks, multi_label)


def with_crops(
    state: State, embedder: Embedder, inputs: Inputs, examples: Embedded, rows: Array
) -> State:
    """Add crops of those `examples` that show added classes, where `inputs` are their images."""
    chosen = np.flatnonzero(rows >= state.catalog.n_known)
    if not len(chosen) or isinstance(inputs, Features) or embedder.reader.modality != "image":
        return state
    keys = state.salted(key_bytes(examples))
    chosen = chosen[np.unique(keys[chosen], axis=0, return_index=True)[1]]
    features = crop_features(
        embedder, [inputs[position] for position in examples.positions[chosen]]
    )
    parents = chosen.repeat(features.shape[1])
    crops = Marks(np.concatenate(features), keys[parents], 0 * parents, parents < 0)
    if state.crops:
        crops = state.crops.take(places(state.crops.keys, crops.keys) < 0).joined(crops)
    return replace(state, crops=crops).marked(state.marks)


def with_negatives(
    state: State, embedder: Embedder, negatives: Mapping[str, Inputs], *, multi_label: bool
) -> State:
    marks = []
    for name, inputs in negatives.items():
        first = state.catalog.n_known + state.catalog.find_added(name)
        embedded = embedder.embed_all(inputs)
        rows = (row for row in state.catalog.find(name) if row >= first)
        marks += [marks_of(state, embedded, row, wrong=True) for row in rows]
    return _with(state, embedder, Marks.joined(*marks), multi_label)


def without_inputs(state: State, embedder: Embedder, inputs: Inputs) -> State:
    embedded = embedder.embed_all(inputs)
    given, found = marks_of(state, embedded, 0), np.zeros(len(embedded), bool)

    def without(held: Any, given: Marks = given, keys: Array | None = None) -> Any:
        if held is None:
            return None
        keys = held.keys if keys is None else keys
        dropped, are_held = matching(held.features, keys, given, embedder.tolerance)
        found[are_held] = True
        return held.take(~dropped)

    held = state.marks, state.pool, state.lesson, state.regulars, state.survey
    marks, pool, lesson, regulars, survey = map(without, held)
    if guesses := state.guesses:
        rows = state.transform(given.features)
        guesses = without(
            guesses, replace(given, features=rows, keys=digests(rows)), digests(guesses.features)
        )
    # Of a large pool, most inputs were never kept.
    if not found.all() and max(len(state.pool or ()), len(state.regulars or ())) < state.pool_size:
        strangers = listing([embedded.names[row] for row in np.flatnonzero(~found)])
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
    state = replace(state, pool=pool or None, lesson=lesson or None, guesses=guesses or None)
    return replace(state, regulars=regulars, survey=survey or None).marked(marks)


def marks_of(state: State, embedded: Embedded, rows: Array | int, *, wrong: bool = False) -> Marks:
    return Marks(
        embedded.features.astype(np.float32),
        state.salted(key_bytes(embedded)),
        np.full(len(embedded), rows, np.int64),
        np.full(len(embedded), wrong),
    )


def _with(state: State, embedder: Embedder, marks: Marks, multi_label: bool) -> State:
    state = state.untuned(set(marks.labels.tolist()))
    return state.marked(state.marks.updated(marks, embedder.tolerance, exclusive=not multi_label))

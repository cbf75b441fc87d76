"""Reads a classifier's marks back, and makes the small corrections that marking by hand needs."""

from dataclasses import replace

import numpy as np

from classgraft.classifier.model import Classifier
from classgraft.evidence.marks import identities, key_bytes
from classgraft.features import Embedded


def marks_on(model: Classifier, inputs: Embedded) -> list[dict[str, bool]]:
    """For each input, the classes that `refine` was told it is of (True) or is not of (False)."""
    marks = model.state.marks
    if not len(marks):
        return [{} for _ in range(len(inputs))]
    numbers = identities(
        np.concatenate([marks.features, inputs.features]),
        np.concatenate([marks.keys, model.state.salted(key_bytes(inputs))]),
        model.embedder.tolerance,
    ).tolist()
    told: dict[int, dict[str, bool]] = {}
    for number, label, wrong in zip(numbers, marks.labels, marks.wrong, strict=False):
        told.setdefault(number, {})[model.catalog.names[label]] = not wrong
    return [dict(told.get(number, {})) for number in numbers[len(marks) :]]


def unmarked(model: Classifier, name: str, one: Embedded) -> Classifier:
    """Take back an input's mark for one class. `forget` alone would take them all."""
    [told] = marks_on(model, one)
    if told.pop(name, None) is None:
        return model
    model = model.forget(one)
    for other, right in told.items():
        model = model.refine(one, other) if right else model.refine(negatives={other: one})
    return model


def redescribed(model: Classifier, name: str, description: str | None) -> Classifier:
    """Give an added class other words, and keep its examples."""
    catalog = model.catalog
    entries, row = list(catalog.entries), catalog.n_known + catalog.find_added(name)
    entries[row] = replace(entries[row], description=description, words=None)
    return model.with_state(replace(model.state, catalog=replace(catalog, entries=tuple(entries))))

"""Reads a classifier's marks back, and makes the small corrections that marking by hand needs."""

from dataclasses import replace

import numpy as np

from classgraft.classifier.model import Classifier
from classgraft.evidence import surveying
from classgraft.evidence.marking import marks_of
from classgraft.evidence.marks import identities, matching
from classgraft.features import Embedded


def marks_on(model: Classifier, inputs: Embedded) -> list[dict[str, bool]]:
    """For each input, the classes that `refine` was told it is of (True) or is not of (False)."""
    given, tolerance = marks_of(model.state, inputs, 0), model.embedder.tolerance
    marks = model.state.marks.take(model.state.marks.near(given, tolerance))
    if not len(marks):
        return [{} for _ in range(len(inputs))]
    both = marks.joined(given)
    numbers = identities(both.features, both.keys, tolerance).tolist()
    told: dict[int, dict[str, bool]] = {}
    for number, label, wrong in zip(numbers, marks.labels, marks.wrong, strict=False):
        told.setdefault(number, {})[model.catalog.names[label]] = not wrong
    return [dict(told.get(number, {})) for number in numbers[len(marks) :]]


def unmarked(model: Classifier, name: str, one: Embedded) -> Classifier:
    """Take back an input's mark for one class. `forget` alone would take them all."""
    marks, given = model.state.marks, marks_of(model.state, one, 0)
    is_it = matching(marks.features, marks.keys, given, model.embedder.tolerance)[0]
    rows = model.catalog.find(name)
    kept = marks.take(~(is_it & np.isin(marks.labels, rows)))
    if len(kept) == len(marks):
        return model
    return model.with_state(model.state.marked(kept).untuned(set(rows)))


def surveyed(model: Classifier, sample: Embedded, names: set[str]) -> Classifier:
    """Let the marks of these classes spread over a `sample` of the folder."""
    state = surveying.surveyed(model.state, marks_of(model.state, sample, 0), names)
    return model if state is model.state else model.with_state(state)


def redescribed(model: Classifier, name: str, description: str | None) -> Classifier:
    """Give an added class other words, and keep its examples."""
    catalog = model.catalog
    entries, row = list(catalog.entries), catalog.n_known + catalog.find_added(name)
    entries[row] = replace(entries[row], description=description, words=None)
    return model.with_state(replace(model.state, catalog=replace(catalog, entries=tuple(entries))))

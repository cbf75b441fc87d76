"""What a person can do to a model in the studio, as records that can be kept and played again."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from classgraft.classifier.model import Classifier
from classgraft.features import Embedded
from classgraft.readers.classes import ClassFacts
from classgraft.studio.revising import redescribed, unmarked


@dataclass(frozen=True)
class Add:
    name: str
    description: str | None = None

    def __str__(self) -> str:
        return f"adding {self.name}"


@dataclass(frozen=True)
class Describe:
    name: str
    description: str | None

    def __str__(self) -> str:
        return f"the new description of {self.name}"


@dataclass(frozen=True)
class Remove:
    name: str

    def __str__(self) -> str:
        return f"removing {self.name}"


@dataclass(frozen=True)
class Shift:
    shift: float

    def __str__(self) -> str:
        return f"the shift to {self.shift:+.1f}"


@dataclass(frozen=True)
class Mark:
    """Says whether an input is of a class. Where `right` is None, it takes that back.

    It carries the input's float32 `features`, so it stands though the file moves or goes.
    """

    name: str
    right: bool | None
    key: str
    fingerprint: str
    features: bytes

    def __str__(self) -> str:
        return f"{'clearing ' if self.right is None else ''}a mark for {self.name}"

    @classmethod
    def of(cls, name: str, right: bool | None, one: Embedded) -> "Mark":
        return cls(name, right, one.keys[0], one.fingerprint, one.features.astype("<f4").tobytes())

    @property
    def input(self) -> Embedded:
        features = np.frombuffer(self.features, "<f4")[None]
        return Embedded(features, [self.key], [self.key], [], np.zeros(1, int), self.fingerprint)


Change: TypeAlias = Add | Describe | Remove | Shift | Mark


def applied(model: Classifier, change: Change) -> Classifier:
    match change:
        case Add(name, description):
            return model.add([ClassFacts(name, description)])
        case Describe(name, description):
            return redescribed(model, name, description)
        case Remove(name):
            rest = model.remove(name)
            return rest if rest.added else rest.with_state(replace(rest.state, shift=0.0))
        case Shift(shift):
            return model.balance(shift=shift)
        case Mark(name, None):
            return unmarked(model, name, change.input)
    return _marked(model, [change])


def replayed(model: Classifier, changes: Iterable[Change]) -> Classifier:
    """Apply changes to a model, which may have been saved or edited since they were made."""
    # Marks on different inputs can go in together, which takes one refinement and not hundreds.
    waiting: dict[str, Mark] = {}
    for change in changes:
        mark = change if isinstance(change, Mark) and change.right is not None else None
        if mark is None or mark.key in waiting:
            model, waiting = _marked(model, list(waiting.values())), {}
        if isinstance(change, Mark | Describe) and change.name not in model.added:
            model = applied(model, Add(change.name))
        if mark is not None:
            waiting[mark.key] = mark
        elif _is_needed(model, change):
            model = applied(model, change)
    return _marked(model, list(waiting.values()))


def _is_needed(model: Classifier, change: Change) -> bool:
    match change:
        case Add(name):
            return name not in model.added
        case Remove(name):
            return name in model.added
    return bool(model.added)


def _marked(model: Classifier, marks: Sequence[Mark]) -> Classifier:
    if not marks:
        return model
    right = [mark for mark in marks if mark.right]
    negatives = {
        name: _inputs([mark for mark in marks if mark.name == name and not mark.right])
        for name in {mark.name for mark in marks if not mark.right}
    }
    if not right:
        return model.refine(negatives=negatives)
    return model.refine(_inputs(right), [mark.name for mark in right], negatives=negatives)


def _inputs(marks: Sequence[Mark]) -> Embedded:
    return replace(Embedded.join(mark.input for mark in marks), positions=np.arange(len(marks)))

"""Every input that the evidence holds, in one table of bounded size and in a fixed order."""

from dataclasses import dataclass, fields, replace
from enum import IntEnum

import numpy as np

from classgraft.core.auto import constants as c
from classgraft.core.auto.frame import Frame
from classgraft.core.auto.towers import as_sentences, taught_classes
from classgraft.core.evidence import Evidence, Examples
from classgraft.core.head import Array
from classgraft.core.rows import class_shares
from classgraft.core.sampling import ranks_within, shuffle_keys


class Kind(IntEnum):
    EXAMPLE, NEGATIVE, POOL, CROP, GUESS, SENTENCE, DRAWING = range(7)


@dataclass(frozen=True, eq=False)
class Sample:
    """`inputs` (n, features), in a frame, with a line per input in every other array."""

    inputs: Array
    kinds: Array
    #: In a pool, the model's answer. Each added class's negatives are a class after the rest.
    labels: Array
    #: How many examples it counts for.
    worth: Array
    #: An example and its crops share a fold.
    folds: Array
    leads: Array
    best_known: Array
    #: The class that a teacher gives it, or -1.
    verdicts: Array
    #: (n, added): the classes that this input says something about.
    concerns: Array

    @classmethod
    def of(cls, frame: Frame, evidence: Evidence) -> "Sample":
        n_known, n_new = len(frame.head), evidence.n_new
        features, kinds, labels, worth, keys = _gathered(frame, evidence)
        groups = labels * len(Kind) + np.where(kinds == Kind.CROP, Kind.EXAMPLE, kinds)
        turns = ranks_within(keys, groups)
        # Classes take turns, and a pool stands for all known ones.
        rounds = turns // np.where(kinds == Kind.POOL, n_known, 1)
        kept = np.lexsort((keys, rounds))
        kept = kept[(~np.isin(labels, evidence.retired) | (kinds == Kind.POOL))[kept]]
        kept = kept[: c.MOST_INPUTS]
        kinds, labels, keys = kinds[kept], labels[kept], keys[kept]

        inputs = frame.inputs(_tamed(frame, features[kept]))
        leads, best_known = frame.leads(inputs)
        labels = np.where(kinds == Kind.POOL, best_known, labels)
        added = n_known + np.arange(n_new)
        concerns = (kinds != Kind.NEGATIVE)[:, None] | (labels[:, None] == added + n_new)
        if frame.head.multi_label:
            # An input with two labels stands twice, and neither line counts against the other.
            same = np.unique(keys, return_inverse=True)[1]
            own, has = labels[:, None] == added, np.zeros_like(concerns)
            np.logical_or.at(has, same, own)
            concerns &= own | ~has[same]
        verdicts = np.full(len(keys), -1)
        if lesson := evidence.lesson:
            seen = dict(zip(shuffle_keys(lesson.features), taught_classes(lesson), strict=True))
            verdicts[:] = [seen.get(key, -1) for key in keys]
        folds = turns[kept] % c.FOLDS
        return cls(inputs, kinds, labels, worth[kept], folds, leads, best_known, verdicts, concerns)

    def __len__(self) -> int:
        return len(self.labels)

    def only(self, kept: Array) -> "Sample":
        return replace(self, **{f.name: getattr(self, f.name)[kept] for f in fields(self)})

    @property
    def is_real(self) -> Array:
        """Marks the inputs that the user gave, and their crops."""
        return self.kinds < Kind.SENTENCE

    @property
    def shares(self) -> Array:
        """Each input's share of its class."""
        return self.worth / np.bincount(self.labels, self.worth)[self.labels]


def _gathered(frame: Frame, evidence: Evidence) -> list[Array]:
    """The features, kinds, labels, worth and sort keys of all inputs."""
    n_known, examples, parts = len(frame.head), evidence.examples, []

    def enter(kind: Kind, features: Array, *rest: Array | float, keys: Array | None = None) -> None:
        columns = kind, *rest, shuffle_keys(features) if keys is None else keys
        parts.append((features, *(np.broadcast_to(each, len(features)) for each in columns)))

    crops = evidence.crops or Examples.none(frame.head.width)
    halved = 1 - np.isin(np.arange(len(examples)), crops.labels) / 2
    keys, whose = shuffle_keys(examples.features), crops.labels
    enter(Kind.EXAMPLE, examples.features, examples.labels, halved, keys=keys)
    halves = class_shares(whose) / 2
    enter(Kind.CROP, crops.features, examples.labels[whose], halves, keys=keys[whose])
    enter(Kind.NEGATIVE, evidence.negatives.features, evidence.negatives.labels + evidence.n_new, 1)
    if evidence.pool is not None:
        enter(Kind.POOL, evidence.pool, 0, 1)
    if guesses := evidence.guesses:
        enter(Kind.GUESS, guesses.features, guesses.labels, guesses.worth)
    given = np.concatenate([part[0][: c.NEAREST] for part in parts])
    spoken = [evidence.sentences or as_sentences(frame, space, given) for space in evidence.spaces]
    for sentences in filter(None, spoken[: 1 if evidence.sentences else None]):
        worth = np.where((labels := sentences.labels) < n_known, 1, c.HINT_WORTH)
        enter(Kind.SENTENCE, sentences.features, labels, worth * class_shares(labels))
    if drawings := evidence.drawings:
        # Real inputs of a class make its drawings needless.
        needed = ~np.isin(drawings.labels, examples.labels) & (evidence.pool is None)
        # The model is less sure of them than of real inputs, so spread them to its usual top.
        centre, lead = drawings.features.mean(axis=0), frame.leads(drawings.features)[0].mean()
        spread = np.clip((frame.usual_top or 0) / (lead + 1e-20), 1, 2)
        drawn = centre + spread * (drawings.features[needed] - centre)
        enter(Kind.DRAWING, drawn, drawings.labels[needed], 1)
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def _tamed(frame: Frame, features: Array) -> Array:
    """Bring an input that is far longer than the others to their length."""
    sizes = np.linalg.norm(features, axis=1)
    if not sizes.any():
        return features
    usual = np.quantile(sizes[sizes > 0], 1 / 2, method="lower")
    if len(sizes) == 1:
        # With no other to compare it to, only an absurd logit gives it away.
        plausible = np.ptp(frame.head.bias) + c.DEAD_GAP / 2
        usual /= max(np.ptp(frame.head.logits(features)) / plausible, 1)
    factors = np.where(sizes > c.OUTLYING * usual, usual / np.maximum(sizes, usual), 1)
    return features * factors[:, None].astype(features.dtype)

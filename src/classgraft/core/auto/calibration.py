"""How long each added row is and what it adds to its bias, so that it wins the right inputs.

Offsets and margins here are fractions of `top`, a known class's usual score on its own inputs.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from classgraft.core.auto.directions import Directions
from classgraft.core.auto.frame import Frame, cosines, fitted_logit, scores, sure_logit
from classgraft.core.auto.prior import Prior
from classgraft.core.auto.sample import Sample
from classgraft.core.head import Array


@dataclass(frozen=True)
class Rule:
    """A length and an offset, and what moves the offset.

    `crowding` is for a row that lies close to known rows, `rarity` for few added classes among
    many known ones, `examples` for each e-fold of them, and `text` for a text vector in the row.
    """

    length: float
    offset: float
    crowding: float
    rarity: float
    text: float
    examples: float = 0


#: For a class without examples, and for one with them.
BARE = Rule(0.7, 0.276, -0.6, 0.03, -0.154), Rule(0.66, 0.243, -0.31, -0.01, -0.154, -0.054)
FITTED = Rule(1.05, 0.126, -0.3, 0.021, -0.29), Rule(1.03, 0.092, -0.24, 0.015, -0.29, -0.031)

USUAL_CROWDING = 0.35
BREADTH_OFFSET = 0.415
BREADTH_TAUGHT = 0.62
LARGE_HEAD = 0.2
#: The width of the soft step between losing an input and winning it.
SOFTNESS = 0.12
#: What a class is assumed to miss of its own inputs, and to take of a known class's.
USUAL_MISS, USUAL_TAKE = 0.4, 0.35
#: How much higher the best known score would be if an example's class were a known one.
LIFT = 0.25
OWN_LIFT = 1.0
STAND_IN_WEIGHT = 4.3
KNOWN_WEIGHT = 1.0
NEGATIVE_WEIGHT = 0.25
RARE_DISCOUNT = 0.25
TINY = 10.0
SHARPER = 3.0
REPLACED = 0.7
#: How far an imbalance of misses and takes moves all offsets together, and each one alone.
GIVE_TOGETHER, GIVE_ALONE = 1.0, 0.2


def calibrate(
    frame: Frame, prior: Prior, sample: Sample, found: Directions, held_out: Array
) -> tuple[Array, Array]:
    """Return a length and an offset per class, for `found.rows`, in the frame's own units."""
    n_known, n_new = len(frame), len(found.rows)
    rarity = float(np.log(np.clip(n_known / 3 / n_new, 1, 50)))
    length, offset = _by_rule(frame, prior, found, rarity)
    numbers = np.arange(n_known, n_known + n_new)
    # A class with no evidence of its own stays as it is when others get theirs.
    taught = (found.counts > 0) | np.isin(numbers, sample.denies)
    neutral = (sample.labels < n_known) & (sample.denies < 0)
    for classes, inputs in (taught, np.ones(len(sample), bool)), (~taught, neutral):
        top = _top(frame, sample.rivals[inputs], sample.labels[inputs] >= n_known)
        if inputs is neutral and not frame.fitted:
            # The rule without examples was set for this much, so only a weaker head changes it.
            top = min(top, sure_logit(n_known) / frame.length)
        if classes.any() and inputs.any():
            margins = (held_out * length - sample.rivals[:, None]) / top + offset
            trial = Trial(
                frame, sample.only(inputs), numbers[classes], rarity, inputs is not neutral
            )
            offset[classes] += trial.shifts(margins[np.ix_(inputs, classes)])
        offset[classes] *= top

    # Whatever else, a class wins its own examples on average.
    own = (sample.labels[:, None] == numbers) & (sample.weights == 1)[:, None]
    lead = (scores(found.rows, sample.inputs) * length - sample.rivals[:, None]) * own
    least = 0.5 / frame.length - lead.sum(axis=0) / np.maximum(own.sum(axis=0), 1)
    return length, np.where(own.any(axis=0), np.maximum(offset, least), offset)


def _by_rule(frame: Frame, prior: Prior, found: Directions, rarity: float) -> tuple[Array, Array]:
    crowding = np.sort(cosines(found.rows, frame.rows), axis=1)[:, -4:].mean(axis=1)
    offsets = [
        rule.offset
        + rule.crowding * (crowding - USUAL_CROWDING)
        + rule.rarity * rarity
        + rule.text * prior.shared * (1 - found.shares)
        + rule.examples * np.log(np.clip(found.counts, 1, 8))
        for rule in (FITTED if frame.fitted else BARE)
    ]
    taught = np.minimum(found.counts, 1)
    without, with_examples = FITTED if frame.fitted else BARE
    length = without.length + taught * (with_examples.length - without.length)
    offset = offsets[0] + taught * (offsets[1] - offsets[0])
    if not frame.fitted:
        usual = prior.usual_breadth * (1 - BREADTH_TAUGHT * found.shares)
        excess = np.clip(prior.breadth(found.in_span) - usual, -0.7, 0.7)
        length = length * np.clip(len(frame) / 120, 1, 8) ** LARGE_HEAD * np.exp(-excess)
        offset = offset + BREADTH_OFFSET * excess
    as_it_is = prior.exact & (found.counts == 0)
    return np.where(as_it_is, 1.0, length), np.where(as_it_is, 0.0, offset)


def _top(frame: Frame, rivals: Array, is_new: Array) -> float:
    if frame.fitted:
        return fitted_logit(len(frame)) / frame.length
    seen = np.abs(rivals) @ np.where(is_new, 1 + LIFT, 1)
    return float(sure_logit(len(frame)) / frame.length / 2 + seen) / (len(rivals) + 0.5)


class Trial:
    """Weighs what some added classes miss of their own inputs against what they take from others.

    Where known classes have no examples, those of the other added classes stand in for them.
    """

    def __init__(
        self, frame: Frame, sample: Sample, numbers: Array, rarity: float, taught: bool
    ) -> None:
        n_known, labels = len(frame), np.where(sample.weights == 1, sample.labels, -1)
        counts = np.bincount(labels + 1, minlength=numbers.max() + 2)
        self._parts = 1 / counts[labels + 1]
        self._own = labels[:, None] == numbers
        self._spare = np.clip(counts[numbers + 1] - 1, 0, 8)
        self._known = self._parts * ((labels >= 0) & (labels < n_known))
        background = sample.weights == 0
        if background.any() and taught:
            self._known += (
                background * max(min(n_known, 100) - self._known.sum(), 0) / background.sum()
            )
        self._stand_ins = self._parts * (labels >= n_known) * (len(numbers) > 1)
        denied = sample.denies[:, None] == numbers
        self._denied = denied / np.maximum(denied.sum(axis=0) / 8, 1)
        self._covered = min(self._known.sum() / min(n_known, 100), 1)
        self._taught = taught
        self._cost = np.exp(-RARE_DISCOUNT * rarity)
        # The rule knows nothing of heads with a few classes, or of sigmoids.
        self._give = 1 + (TINY / (min(n_known, 5) if frame.head.multi_label else n_known)) ** 2

    def shifts(self, margins: Array) -> Array:
        """`margins` (inputs, classes) is by how much each class wins each held-out input."""
        own = (margins * self._own).sum(axis=1)
        strongest = np.where(self._own, -np.inf, margins).max(axis=1)
        lifted = strongest - np.maximum(LIFT, OWN_LIFT * own)
        stand_ins = np.count_nonzero(self._stand_ins)
        trust = _trust(stand_ins)

        def missed(shift: Array) -> Array:
            measured = self._parts * _step(-own - self._own @ shift) @ self._own
            return np.where(self._spare > 0, measured, USUAL_MISS)

        def together(shift: Array) -> Array:
            taken = self._stand_ins @ _step(lifted + shift) / max(self._stand_ins.sum(), 1)
            guessed = trust * STAND_IN_WEIGHT * taken + (1 - trust) * USUAL_TAKE
            seen = (
                KNOWN_WEIGHT * self._known @ _step(SHARPER * (strongest + shift)) / len(self._spare)
            )
            miss = missed(np.repeat(shift, len(self._spare))).mean()
            return miss - self._cost * ((1 - REPLACED * self._covered) * guessed + seen)

        def imbalance(shift: Array) -> Array:
            return missed(shift) - self._cost * self._known @ _step(SHARPER * (margins + shift))

        weight = _trust(self._spare.sum() + stand_ins + 100 * self._covered)
        common = _settle(together, np.array([GIVE_TOGETHER * self._give * weight]))
        if not self._taught:
            # The head may have been trained on these inputs, and then they flatter the known rows.
            common = np.minimum(common, 0)
        common = np.repeat(common, len(self._spare))
        usual = imbalance(common).mean()
        weights = np.maximum(self._spare / (self._spare + 2), self._covered)

        def alone(shift: Array) -> Array:
            denials = (self._denied * _step(SHARPER * (margins + common + shift))).sum(axis=0)
            return weights * (imbalance(common + shift) - usual) - NEGATIVE_WEIGHT * denials

        return common + _settle(alone, np.full(len(common), GIVE_ALONE * self._give))


def _trust(inputs: float) -> float:
    return inputs / (inputs + 20)


def _step(margins: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(margins / (2 * SOFTNESS))


def _settle(pull: Callable[[Array], Array], give: Array) -> Array:
    """Solve `shift = give * pull(shift)` by bisection. `pull` must fall as `shift` rises."""
    shift, step = np.zeros(len(give)), 2.0
    for _ in range(HALVINGS):
        shift += step * np.sign(give * pull(shift) - shift)
        step /= 2
    return shift


HALVINGS = 26

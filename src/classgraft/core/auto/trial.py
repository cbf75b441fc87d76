"""Try added rows on held-out inputs, and shift them until misses and thefts are in balance.

Margins and shifts are fractions of the top (see `rules`).
"""

from collections.abc import Callable

import numpy as np

from classgraft.core.auto.frame import Frame
from classgraft.core.auto.rules import rarity
from classgraft.core.auto.sample import NOBODY, Sample
from classgraft.core.head import Array

#: The width of the step between losing an input and winning it, for estimates and for facts.
SOFT, SHARP = 0.12, 0.04
#: What a class is assumed to miss of its own inputs, and to take of one known class's.
USUAL_MISS, USUAL_THEFT = 0.35, 0.35
#: How much higher the best known score would be if an example's class were a known one.
LIFT = 0.25
STAND_IN_WEIGHT = 4.3
#: How far an imbalance moves all offsets together, and each one alone.
GIVE_TOGETHER, GIVE_ALONE = 1.4, 0.2


class Trial:
    """The added classes with these `numbers`, on the inputs of `sample`.

    Where known classes have no examples, those of the other added classes stand in for them.
    """

    def __init__(self, frame: Frame, sample: Sample, numbers: Array, n_new: int) -> None:
        n_known, labels = len(frame), np.where(sample.sure, sample.labels, NOBODY)
        counts = np.bincount(labels + 1, minlength=n_known + n_new + 1)
        # Each class weighs 1 in all.
        self._parts = 1 / counts[labels + 1]
        self._own = labels[:, None] == numbers
        self._spare = np.clip(counts[numbers + 1] - 1, 0, 8)
        self._stand_ins = self._parts * (labels >= n_known) * (len(numbers) > 1)
        self._known = self._parts * (labels != NOBODY) * (labels < n_known)
        enough, background = min(n_known, 100), sample.weights == 0
        # A pool's background stands for known inputs too, unless the pool held added classes.
        background &= (background | sample.sure).all()
        self._known += background * max(enough - self._known.sum(), 0) / max(background.sum(), 1)
        self._covered = min(self._known.sum() / enough, 1)
        denied = sample.denies[:, None] == numbers
        self._denied = denied / np.maximum(denied.sum(axis=0) / 2, 4)
        self._cost = np.exp(-rarity(n_known, n_new) / 4) * (1 - frame.smallness / 2)
        # The rules know nothing of sigmoids or of heads with a few classes, so evidence decides.
        self._give = 1 + (10 / (min(n_known, 5) if frame.head.multi_label else n_known)) ** 2

    def shifts(self, margins: Array, may_rise: bool) -> Array:
        """`margins` (inputs, classes) is by how much each class wins each held-out input."""
        own = (margins * self._own).sum(axis=1)
        strongest = np.where(self._own, -np.inf, margins).max(axis=1)
        lifted = strongest - np.maximum(LIFT, own)
        n_classes, n_stand_ins = len(self._spare), int(np.count_nonzero(self._stand_ins))

        def missed(shift: Array) -> Array:
            measured = (self._parts * won(-own - self._own @ shift, SOFT)) @ self._own
            return np.where(self._spare > 0, measured, USUAL_MISS)

        def together(shift: Array) -> Array:
            stolen = self._stand_ins @ won(lifted + shift, SOFT) / max(self._stand_ins.sum(), 1)
            guessed = USUAL_THEFT + _trust(n_stand_ins) * (STAND_IN_WEIGHT * stolen - USUAL_THEFT)
            seen = self._known @ won(strongest + shift, SHARP) / n_classes
            # The head may have been trained on the known examples, so they never count in full.
            theft = seen + (1 - 0.7 * self._covered) * guessed
            return missed(np.repeat(shift, n_classes)).mean() - self._cost * theft

        def imbalance(shift: Array) -> Array:
            return missed(shift) - self._cost * self._known @ won(margins + shift, SHARP)

        weight = _trust(self._spare.sum() + n_stand_ins + 100 * self._covered)
        common = settle(together, np.array([GIVE_TOGETHER * self._give * weight]))
        common = np.repeat(common if may_rise else np.minimum(common, 0), n_classes)
        usual = imbalance(common).mean()
        weights = np.maximum(self._spare / (self._spare + 2), self._covered)

        def alone(shift: Array) -> Array:
            denials = (self._denied * won(margins + common + shift, SHARP)).sum(axis=0)
            return weights * (imbalance(common + shift) - usual) - denials

        return common + settle(alone, np.full(n_classes, GIVE_ALONE * self._give))


def won(margins: Array, width: float) -> Array:
    """A logistic step from 0 to 1."""
    return 0.5 + 0.5 * np.tanh(margins / (2 * width))


def settle(pull: Callable[[Array], Array], give: Array) -> Array:
    """Solve `shift = give * pull(shift)` by bisection. `pull` must fall as `shift` rises."""
    shift = np.zeros(len(give))
    for step in 2.0 ** np.arange(1, -26, -1):
        shift += step * np.sign(give * pull(shift) - shift)
    return shift


def _trust(inputs: float) -> float:
    return inputs / (inputs + 20)

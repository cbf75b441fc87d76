"""How long each added row is and what it adds to its bias, so that it wins the right inputs."""

import numpy as np

from classgraft.core.auto.directions import Directions
from classgraft.core.auto.frame import Frame, scores
from classgraft.core.auto.prior import Prior
from classgraft.core.auto.rules import by_rule
from classgraft.core.auto.sample import NOBODY, Sample
from classgraft.core.auto.trial import LIFT, SHARP, Trial, settle, won
from classgraft.core.head import Array

#: How much of the other added classes' examples one class may take, in whole classes.
MOST_TAKEN = 0.5
#: A class wins its own examples by at least this many logits on average.
LEAST_LEAD = 0.5


def calibrate(
    frame: Frame, prior: Prior, sample: Sample, found: Directions, held_out: Array
) -> tuple[Array, Array]:
    """Return a length and an offset for each of `found.rows`, in the frame's units.

    `held_out` (inputs, new) scores each input of the sample by rows that were made without it.
    """
    n_known, n_new = len(frame), len(found.rows)
    numbers = np.arange(n_known, n_known + n_new)
    own = (sample.labels[:, None] == numbers) & sample.sure[:, None]
    shown = own.sum(axis=0)
    own = own / np.maximum(shown, 1)
    length, offset = by_rule(frame, prior, found, shown)
    fresh, rivals = held_out * length, sample.rivals[:, None]

    # A class with no evidence of its own is tried on examples of known classes alone.
    taught = (found.counts > 0) | np.isin(numbers, sample.denies)
    top = _top(frame, sample)
    neutral = sample.only((sample.labels < n_known) & (sample.denies == NOBODY))
    # Its rule was set for the usual top, so only a plainly different head changes that.
    shown_top = _top(frame, neutral)
    tops = np.where(taught, top, np.clip(frame.usual_top, shown_top / 1.5, shown_top * 1.3))
    margins = (fresh - rivals) / tops + offset
    if taught.any():
        trial = Trial(frame, sample, numbers[taught], n_new)
        offset[taught] += trial.shifts(margins[:, taught], may_rise=True)
    of_known = (sample.labels < n_known) & (sample.labels != NOBODY)
    if of_known.any() and not taught.all():
        trial = Trial(frame, sample.only(of_known), numbers[~taught], n_new)
        offset[~taught] += trial.shifts(margins[np.ix_(of_known, ~taught)], may_rise=False)
    if not shown.any():
        return length, offset * tops

    if not frame.fitted:
        # Rows made of examples respond more keenly than some heads' own. A lead far beyond
        # what those rows give their classes is paid for with known inputs.
        inside = scores(found.in_span @ frame.rows, sample.inputs) * length
        excess = ((inside - rivals) * own).sum(axis=0) / top + offset - 0.2
        offset -= 0.7 * np.maximum(excess - 0.4 / np.maximum(shown, 1), 0) * (shown > 0)
    offset *= tops

    seen = scores(found.rows, sample.inputs) * length
    owners = ((np.where(shown > 1, fresh, seen) + offset) * (own > 0)).sum(axis=1, keepdims=True)
    offset += top * _restraint((fresh + offset - np.maximum(owners, rivals)) / top, own)
    least = LEAST_LEAD / frame.length - ((seen - rivals) * own).sum(axis=0)
    return length, np.where(shown > 0, np.maximum(offset, least), offset)


def _top(frame: Frame, sample: Sample) -> float:
    """The top, as far as the sample shows it."""
    if frame.fitted:
        return frame.usual_top
    seen = np.abs(sample.rivals) @ np.where(sample.labels >= len(frame), 1 + LIFT, 1)
    return float(frame.usual_top / 2 + seen) / (len(sample) + 0.5)


def _restraint(leads: Array, own: Array) -> Array:
    """The shift that keeps each class from swamping other added ones. It is zero for most."""
    others = own.sum(axis=1, keepdims=True) * (own == 0)

    def pull(shift: Array) -> Array:
        return np.minimum(MOST_TAKEN - (others * won(leads + shift, SHARP)).sum(axis=0), 0)

    return settle(pull, np.ones(own.shape[1]))

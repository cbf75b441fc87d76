"""From evidence to added rows."""

import numpy as np

from classgraft.core.auto.calibration import calibrate
from classgraft.core.auto.directions import directions
from classgraft.core.auto.frame import Frame
from classgraft.core.auto.imitation import imitating_fit
from classgraft.core.auto.prior import Prior
from classgraft.core.auto.reliability import judge
from classgraft.core.auto.sample import Sample
from classgraft.core.evidence import Evidence, Grafts
from classgraft.core.head import Array


def graft(evidence: Evidence) -> Grafts:
    """Make every added row. The order of classes and of examples does not matter."""
    frame = Frame.of(evidence.head, evidence.stats)
    prior = imitating_fit(frame, Prior.of(frame, evidence.spaces), evidence, graft)
    return graft_in(frame, prior, Sample.of(frame, evidence))


def graft_in(frame: Frame, prior: Prior, sample: Sample) -> Grafts:
    """The same, for callers that try many samples on one head."""
    found, held_out = directions(frame, prior, sample)
    length, offset = calibrate(frame, prior, sample, found, held_out)
    if not frame.head.has_bias and not len(sample):
        # Near the boundary a longer row does what an offset would.
        length, offset = length + offset / frame.usual_top, 0 * offset
    rows = (found.rows * length[:, None]).astype(frame.rows.dtype)
    rows[:, -1] += offset
    weights, bias, mix = frame.head_rows(rows, found.mix * length[:, None])
    if not frame.head.has_bias:
        weights, bias = weights + np.outer(bias, _constant(sample.inputs)), np.zeros_like(bias)
    return Grafts(weights, bias, mix, *judge(len(frame), prior, found))


def _constant(inputs: Array) -> Array:
    """A direction that scores about 1 on every input, and so can stand in for a bias."""
    if not len(inputs):
        return np.zeros(inputs.shape[1], inputs.dtype)
    gram = inputs @ inputs.T
    gram += (0.1 * np.diag(gram).mean() + 1e-20) * np.eye(len(gram), dtype=gram.dtype)
    return np.linalg.solve(gram, np.ones(len(gram), gram.dtype)) @ inputs

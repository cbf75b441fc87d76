"""From evidence to added rows."""

import numpy as np

from classgraft.core.auto import constants as c
from classgraft.core.auto import pool, start
from classgraft.core.auto.covariance import Metric, Span
from classgraft.core.auto.frame import Frame
from classgraft.core.auto.loss import finished
from classgraft.core.auto.prior import Prior
from classgraft.core.auto.sample import Kind, Sample
from classgraft.core.auto.stand_ins import stand_ins
from classgraft.core.evidence import Evidence, Grafts
from classgraft.core.head import Array
from classgraft.core.rows import constant_direction


def graft(evidence: Evidence, prior: Prior | None = None) -> Grafts:
    """Make every added row. The order of classes and of inputs does not matter."""
    frame = Frame.of(evidence)
    prior = prior or Prior.of(frame, evidence)
    return graft_in(frame, prior, with_pool_sorted(frame, prior, Sample.of(frame, evidence)))


def graft_in(frame: Frame, prior: Prior, sample: Sample) -> Grafts:
    """The same, for callers that try several samples on one head."""
    weights, bias, mix = frame.head_rows(*_rows(frame, prior, sample, start.top_of(frame, sample)))
    if not frame.head.has_bias:
        weights = weights + np.outer(bias, constant_direction(sample.inputs[: c.NEAREST]))
        bias = np.zeros_like(bias)
    return Grafts(weights, bias, mix)


def with_pool_sorted(frame: Frame, prior: Prior, sample: Sample) -> Sample:
    """Let the rows and the pool's labels improve each other for two rounds."""
    in_pool = sample.kinds == Kind.POOL
    if not in_pool.any() or (top := start.top_of(frame, sample)) is None:
        return sample
    winners = pool.winners(frame, sample, _rows(frame, prior, sample.only(~in_pool), top)[0])
    presence, n_known = pool.present(frame, sample, winners), len(frame.head)
    spared = pool.disputed(sample, n_known, np.any(winners, axis=1))
    current = pool.sorted_out(sample, n_known, winners, presence, spared)
    if presence.any():
        winners = pool.winners(frame, sample, _rows(frame, prior, current, top)[0])
        current = pool.sorted_out(sample, n_known, winners, presence, spared)
    return current


def _rows(frame: Frame, prior: Prior, sample: Sample, top: float | None) -> tuple[Array, Array]:
    """The added rows in the frame, and their mix."""
    if top is None:
        return start.without_scale(frame, prior)
    metric = Metric(frame, Span.of(frame, prior.rows, sample), sample) if len(sample) else None
    rows, mix = start.at_scale(frame, prior, sample, metric, top)
    if metric:
        points = stand_ins(frame, prior, metric, sample, top)
        rows = finished(frame, metric, sample, points, rows, top)
    return rows, mix

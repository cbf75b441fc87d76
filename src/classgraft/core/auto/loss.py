"""One convex loss finishes the rows: class-balanced cross-entropy, with a ridge to the start."""

import numpy as np

from classgraft.core.auto import constants as c
from classgraft.core.auto.covariance import Metric
from classgraft.core.auto.frame import Frame
from classgraft.core.auto.sample import Kind, Sample
from classgraft.core.evidence import Examples
from classgraft.core.head import Array
from classgraft.core.logistic import corrections
from classgraft.core.rows import scores


def finished(
    frame: Frame, metric: Metric, sample: Sample, stand_ins: Examples, rows: Array, top: float
) -> Array:
    """Return `rows` (added, features + 1) moved to where the loss is least."""
    n_known, n_new = len(frame.head), len(rows)
    points, point_labels = stand_ins.features, stand_ins.labels
    inputs = np.concatenate([sample.inputs, points])
    labels = np.r_[sample.labels, point_labels]
    leads = np.r_[sample.leads, frame.leads(points)[0]]
    concerns = np.pad(sample.concerns, [(0, len(points)), (0, 0)], constant_values=True)
    own = labels[:, None] == n_known + np.arange(n_new)

    margins = (scores(rows, inputs) - frame.rivals(inputs, leads)[:, None]) / top
    margins[: len(sample)] += _handicaps(frame, metric, sample, own[: len(sample)], top)
    margins[~concerns] = -np.inf
    worth = np.r_[sample.worth, np.ones(len(points))]
    weights = worth / np.bincount(labels, worth)[labels]
    trouble = margins.max(axis=1)
    if not frame.fine_tuned:
        # Its pool can hide strangers, so the classes at stake there share the added ones' weight.
        stakes = np.bincount(labels, weights * (trouble > -c.OFFSET))[:n_known] ** 2
        stakes = np.clip(n_new * stakes / max(stakes.sum(), 1e-30), min(n_new / n_known, 1), 1)
        in_pool = np.flatnonzero(sample.kinds == Kind.POOL)
        weights[in_pool] *= stakes[labels[in_pool]]
    # Each class weighs 1, but a huge head's are mostly far from any added one.
    weights[labels < n_known] *= np.exp(-2 * frame.largeness)
    weights[len(sample) :] *= np.where(point_labels < n_known, 1, c.HINT_WORTH)

    sharpness, ridges = c.SHARPNESS * (1 + np.log(len(frame))), _ridges(metric, sample, own)
    # Where not all inputs fit, a second pass takes in those that the first put at risk.
    for _ in range(1 + (len(inputs) > c.MOST_SOLVED)):
        kept, shares = _chosen(labels, weights, trouble, own.any(axis=1), len(points))
        centre = np.average(inputs[kept], axis=0, weights=shares)
        directions = metric.whiten(inputs[kept] - centre)
        kernel = directions @ (inputs[kept] - centre).T
        size = np.average(np.diag(kernel), weights=shares) + 1e-12 * (centre @ centre) + 1e-30
        problem = sharpness * margins[kept], own[kept], shares, frame.head.multi_label
        duals = corrections(kernel / size + 1, ridges, *problem) / sharpness
        change = duals.T @ directions / size
        change = np.column_stack([change, duals.sum(axis=0) - change @ centre])
        trouble = np.maximum(trouble, (margins + scores(change, inputs)).max(axis=1))
    return rows + top * change


def _chosen(
    labels: Array, weights: Array, trouble: Array, is_own: Array, n_points: int
) -> tuple[Array, Array]:
    """The inputs to solve on, with weights: those nearest to being lost, and an even sample."""
    ranks = np.where(is_own, np.inf, -trouble).argsort().argsort()
    is_hard = ~is_own & (ranks < c.NEAREST // 2)
    order = np.roll(np.arange(len(labels)), n_points)
    turns = np.where(is_own[order], is_own[order].cumsum(), (~is_own & ~is_hard)[order].cumsum())
    kept = order[np.argsort(turns * ~is_hard[order], kind="stable")[: c.MOST_SOLVED]]
    even, size = weights * ~is_hard, labels.max() + 1
    whole, part = (np.bincount(labels[some], even[some], size) for some in (order, kept))
    return kept, np.where(is_hard, weights, weights * (whole / (part + 1e-30))[labels])[kept]


def _handicaps(frame: Frame, metric: Metric, sample: Sample, own: Array, top: float) -> Array:
    """What to add to each margin, since a fresh input is harder than one that was learned from."""
    collapse, n_new = (1 - metric.breadth) ** 2, own.shape[1]
    margin = c.MARGIN + collapse * (c.COLLAPSED_MARGIN - c.MARGIN)
    handicaps = -margin * own / np.sqrt(np.maximum(sample.worth @ own, 1))
    handicaps[sample.kinds == Kind.GUESS] = 0
    is_known = sample.labels < len(frame.head)
    # Each added class gets its own chance to take an input from among the collapsed ones.
    chances = 1 - 1 / n_new
    chances *= 1.5 * chances if frame.fine_tuned else 1
    handicaps[is_known] += collapse * c.COLLAPSED_MARGIN * chances
    # Sentences and drawings have none of the spread of real inputs.
    handicaps[is_known & (sample.kinds == Kind.SENTENCE)] += c.SUPPLIED_MARGIN * (1 - 1 / n_new)
    # Drawings also look a little strange, as a class without examples does, so there they yield.
    sides = np.where(sample.worth @ own > 0, 1 - 1 / (n_new + 1), -1 / 2)
    handicaps[sample.kinds == Kind.DRAWING] += c.SUPPLIED_MARGIN * sides
    if frame.fine_tuned and (real := is_known & sample.is_real).any():
        # It is surer of its training inputs than of fresh ones, which an untaught class would take.
        doubt = 1 + 1 / (2 + 2 * (sample.worth * sample.is_real) @ own)
        handicaps[real] += doubt * sample.leads[real].std() / top / 2
    return handicaps


def _ridges(metric: Metric, sample: Sample, own: Array) -> Array:
    """A row may move further as it gets examples, if the classes that they resemble have some."""
    real, own = sample.worth * sample.is_real, own[: len(sample)]
    # Sentences and drawings cover a class half as well as real inputs.
    shown = [np.isin(sample.best_known, sample.labels[of]) for of in (real > 0, real >= 0)]
    counts, negatives = real @ own, sample.concerns[sample.kinds == Kind.NEGATIVE].sum(axis=0)
    cover = (real * np.mean(shown, axis=0)) @ own / np.maximum(counts, 1)
    # Negatives lie right at the border, so each shows where the row may turn.
    taught, warned = 1 + np.minimum([counts, negatives], c.MOST_TRUSTED)
    return c.RIDGE * metric.breadth / (taught ** (2 * cover) * warned)

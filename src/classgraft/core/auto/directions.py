"""Turn prior rows toward their examples: a linear discriminant with a covariance prior."""

from dataclasses import dataclass

import numpy as np

from classgraft.core.auto.frame import Frame, fitted_logit, lengths, scores, unit_rows
from classgraft.core.auto.metric import Metric, Span
from classgraft.core.auto.prior import Prior
from classgraft.core.auto.sample import NOBODY, Sample
from classgraft.core.head import Array, unit

#: Examples weigh the square root of their number, and knowledge this much.
KNOWLEDGE_WEIGHT = 1.3
NEGATIVES_TURN = 0.25


@dataclass(frozen=True, eq=False)
class Directions:
    """`rows` (new, features + 1) of about unit length, whose part from known rows is `mix`.

    `in_span` is the mix that comes closest to the whole row. `counts` is the number of examples
    behind each row, and `shares` their weight in it, from 0 to 1.
    """

    rows: Array
    mix: Array
    in_span: Array
    counts: Array
    shares: Array


def directions(frame: Frame, prior: Prior, sample: Sample) -> tuple[Directions, Array]:
    """Also return the scores (inputs, new) of each input under rows made without it."""
    mapped, zeros = prior.mix @ frame.rows, np.zeros(len(prior.mix))
    untaught = Directions(
        prior.rows(mapped), prior.trust[:, None] * prior.mix, prior.mix, zeros, zeros
    )
    held_out = scores(untaught.rows, sample.inputs)
    if not len(sample):
        return untaught, held_out
    span = Span.of(frame, sample)
    folds = np.unique(sample.folds)
    for fold in folds if len(folds) > 1 else ():
        out = sample.folds == fold
        rows = _taught(frame, prior, mapped, span, sample.only(~out)).rows
        held_out[out] = scores(rows, sample.inputs[out])
    return _taught(frame, prior, mapped, span, sample), held_out


def _taught(frame: Frame, prior: Prior, mapped: Array, span: Span, sample: Sample) -> Directions:
    n_known, dtype = len(frame), mapped.dtype
    metric = Metric(frame, span, sample)
    found = unit_rows(metric.rows(metric.whiten(metric.means)))
    added = sample.classes >= n_known

    kept = np.ones(len(mapped), dtype)
    priors = prior.rows(mapped)

    denied = np.unique(sample.denies[sample.denies != NOBODY]) - n_known
    if len(denied):
        kept[denied] *= _turn_away(priors, denied, sample.denies - n_known, metric)

    counts, examples = np.zeros(len(priors), dtype), np.zeros_like(priors)
    counts[sample.classes[added] - n_known] = sample.counts[added]
    examples[sample.classes[added] - n_known] = found[added]
    shares = np.sqrt(counts) / (np.sqrt(counts) + KNOWLEDGE_WEIGHT)
    size = np.maximum(lengths(_between(unit_rows(priors), examples, shares)), 0.1)
    size[counts == 0] = 1

    in_span = prior.mix * ((1 - shares) / size)[:, None]
    mix = in_span * (kept * prior.trust)[:, None]
    in_span[:, span.numbers] += span.coordinates(examples[:, :-1]) * (shares / size)[:, None]
    rows = _between(priors, examples, shares) / size[:, None]
    if frame.smallness:
        for added_class in np.flatnonzero(counts):
            own = sample.inputs[sample.labels == n_known + added_class]
            change = frame.smallness * _slope_error(frame, span, rows[added_class], own)
            rows[added_class] -= change @ span.rows
            in_span[added_class, span.numbers] -= change
    return Directions(rows, mix, in_span, counts, shares)


def _slope_error(frame: Frame, span: Span, row: Array, own: Array) -> Array:
    """The mix of known rows by which `row` climbs faster than it should with their scores.

    Beside two or three known classes, a row that climbs as fast as one of them takes all its
    inputs. It should climb only as far as the head leans toward that class on its `own` examples.
    """
    if not len(own):
        return np.zeros(len(span.rows), row.dtype)
    known_scores = scores(span.rows, own)
    leaning = known_scores.mean(axis=0)
    sure = max(fitted_logit(len(frame)) / frame.length, leaning.max())
    slope = span.coordinates(row[None, :-1])[0]
    # The part outside the span may rise and fall with known scores too.
    outside = scores((row - slope @ span.rows)[None], own)[:, 0]
    varying = known_scores - leaning
    gram = varying.T @ varying + (0.2 * sure) ** 2 * np.eye(len(leaning))
    return slope + np.linalg.solve(gram, varying.T @ outside) - span.inverse @ leaning / sure


def _turn_away(rows: Array, denied: Array, denies: Array, metric: Metric) -> Array:
    """Turn the `denied` rows from their negatives, in place. Return what that scales them by.

    Negatives are mostly inputs that the row ranks high, so they lie along it. Only the part of
    them across the row says anything, and taking more than a little of it does harm.
    """
    against = (denies == denied[:, None]).astype(rows.dtype)
    along, away = unit(rows[denied, :-1]), metric.whiten(against @ metric.offsets)
    away = unit(away - (away * along).sum(axis=1, keepdims=True) * along)
    turns = NEGATIVES_TURN * against.sum(axis=1) / (against.sum(axis=1) + 3)
    scales = 1 / np.hypot(1, turns)
    rows[denied] = (rows[denied] - turns[:, None] * metric.rows(away)) * scales[:, None]
    return scales


def _between(first: Array, second: Array, shares: Array) -> Array:
    return first + shares[:, None] * (second - first)

"""The rows that the loss starts from: a direction, a length and an offset for each."""

import numpy as np

from classgraft.core.auto import constants as c
from classgraft.core.auto.covariance import Metric
from classgraft.core.auto.frame import Frame
from classgraft.core.auto.prior import Prior
from classgraft.core.auto.sample import Kind, Sample
from classgraft.core.head import Array, unit
from classgraft.core.rows import cosines, lengths, unit_rows


def top_of(frame: Frame, sample: Sample) -> float | None:
    """A known input's usual lead, from the inputs or else from the head. None if neither tells."""
    usual, real = frame.usual_top, sample.only(sample.kinds != Kind.DRAWING)
    if drawn := sample.leads[sample.kinds == Kind.DRAWING].tolist():
        usual = abs(float(np.mean(drawn)))
    if frame.fitted or not len(real):
        return usual if frame.head.has_bias or len(sample) else None
    is_new = real.labels >= len(frame.head)
    leads = np.maximum(abs(real.leads), frame.rivals(real.inputs, real.leads))
    # Among few classes, a stranger is less likely to resemble one.
    new_lead = c.NEW_LEAD * (1 if usual else 1 - 1 / max(len(frame), 2))
    top = float(np.average(leads / np.where(is_new, new_lead, 1), weights=real.shares))
    return (np.sqrt(top * usual) if usual and is_new.all() else top) or usual


def without_scale(frame: Frame, prior: Prior) -> tuple[Array, Array]:
    """Return rows and their mix that work at any scale: they have no offset, and are longer."""
    swing = prior.swing(prior.mix, np.ones(len(prior.mix)))
    length = c.FREE_LENGTH * _boldness(frame, prior) * np.exp(-_drift(frame) - swing / 2)
    # Along a known row, that row must stay ahead.
    along = prior.rows[:, :-1] @ frame.rows[:, :-1].T / (lengths(frame.rows) ** 2 + 1e-20)
    length = np.where(prior.tower == 1, 1, length / np.maximum(length * along.max(axis=1), 1))
    return prior.rows * length[:, None], prior.mix * length[:, None]


def at_scale(
    frame: Frame, prior: Prior, sample: Sample, metric: Metric | None, top: float
) -> tuple[Array, Array]:
    """Return rows and their mix. A direction is uncertain, so it is short and has an offset."""
    own = sample.worth * (sample.labels == len(frame.head) + np.arange(len(prior.rows))[:, None])
    counts = own.sum(axis=1)
    untaught = 1 / (1 + np.sqrt(counts))
    rows, mix, in_span = prior.rows.astype(np.float64), prior.mix.copy(), prior.mix.copy()
    if metric and len(taught := np.flatnonzero(counts)):
        rows[taught], kept = _turned(frame, metric, rows[taught], taught, untaught[taught], top)
        mix[taught] *= kept
        span, in_span[taught] = metric.span, 0
        in_span[np.ix_(taught, span.places)] = unit(rows[taught, :-1]) @ span.basis.T @ span.mixes.T

    # A row that lies closer to a known one than chance has it would take that class's inputs.
    by_chance = np.sqrt(2 * np.log(len(frame)) / max(len(frame) - 1, 1))
    offset = c.CROWDING * (by_chance - cosines(rows, frame.rows).max(axis=1))
    offset *= 1 if frame.fine_tuned else 2
    # Inputs that a row won by itself are easier than those that it will meet.
    offset -= c.GUESS_OFFSET * (own @ (sample.kinds == Kind.GUESS)) / (counts + 1)
    if frame.fitted:
        length, offset = _boldness(frame, prior) ** (untaught / 2), offset + c.FITTED_OFFSET
    else:
        swing = prior.swing(in_span, untaught)
        length = c.LENGTH * np.exp(c.LARGE_STRETCH * frame.largeness - swing - _drift(frame))
        growth = counts / (counts + c.MOST_TRUSTED)
        if frame.fine_tuned:
            offset += c.TAUGHT_OFFSET * growth
        else:
            # Known classes can lie as far along the examples' mean as those do. Among few added
            # classes, no other examples show that.
            offset -= (_boldness(frame, prior) - 1) * (1 - frame.largeness) * growth.clip(max=1 / 4)
        offset += c.OFFSET + c.LENGTH * swing / 2
    as_it_is = (prior.tower == 1) & (counts == 0)
    length, offset = np.where(as_it_is, 1, length), np.where(as_it_is, 0, offset)

    # Collapsed features put a new class's inputs on several known classes. So its row starts
    # level, just under them all, and the loss raises it where inputs leave them.
    flat = (1 - metric.breadth) * np.isin(frame.live, sample.labels).mean() if metric else 0
    rows, mix = (each * (1 - flat) * length[:, None] for each in (rows, mix))
    rows[:, -1] += top * ((1 - flat) * offset + flat * c.NEW_LEAD)
    return rows, mix


def _turned(
    frame: Frame, metric: Metric, rows: Array, members: Array, untaught: Array, top: float
) -> tuple[Array, Array]:
    """Turn `rows` toward the linear discriminant between their examples and the mean input.

    Also return the factor on what they were.
    """
    means = metric.means[np.searchsorted(metric.classes, len(frame.head) + members)]
    found, kept = unit(metric.whiten(means - metric.centre)), untaught[:, None]
    # The mean of a few inputs holds their noise, which a fresh input does not share.
    anchor = metric.neutral + (1 - 1 / metric.count) * metric.outside
    found = np.column_stack([found, -found @ anchor])

    def keenness(some: Array) -> Array:
        responses = (some[:, :-1] * (means - anchor)).sum(axis=1, keepdims=True)
        return responses / (c.KEENNESS * top * (1 + kept))

    # Some heads' rows are long only in directions where inputs hardly vary. A row of their
    # length along the inputs would outshout them.
    blend = kept * rows + (1 - kept) * found / np.maximum(keenness(found) / 2, 1)
    sizes = lengths(kept * unit_rows(rows) + (1 - kept) * found)[:, None]
    sizes = np.maximum(np.maximum(sizes, c.SHORTEST), keenness(blend))
    return blend / sizes, kept / sizes


def _drift(frame: Frame) -> float:
    """Adaptive optimisers move the mean row, and leave rows that respond more widely."""
    return c.DRIFT * min(lengths(frame.origin[None])[0] / frame.length, 1) * (not frame.fine_tuned)


def _boldness(frame: Frame, prior: Prior) -> float:
    """A few added classes can take little from many known ones, so their rows can be longer."""
    return 1 + c.RARITY * (1 + frame.largeness) * max(np.log(len(frame) / len(prior.rows)) - 1, 0)

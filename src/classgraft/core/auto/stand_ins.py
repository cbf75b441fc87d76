"""A point to stand for each class that has no real input, so that the loss protects it too."""

import numpy as np

from classgraft.core.auto import constants as c
from classgraft.core.auto.covariance import Metric
from classgraft.core.auto.frame import Frame
from classgraft.core.auto.prior import Prior
from classgraft.core.auto.sample import Kind, Sample
from classgraft.core.evidence import Examples
from classgraft.core.rows import scores, unit_rows


def stand_ins(frame: Frame, prior: Prior, metric: Metric, sample: Sample, top: float) -> Examples:
    n_known, span = len(frame.head), metric.span
    labels = np.r_[frame.live[span.places], n_known + np.arange(len(prior.rows))]
    rows = np.concatenate([span.rows, unit_rows(prior.rows)])
    lacking = ~np.isin(labels, sample.labels[sample.kinds != Kind.DRAWING])
    lacking[: len(span.places)] &= frame.serving[span.places]
    labels, rows, weights = labels[lacking], rows[lacking], rows[lacking, :-1]
    if frame.stats is not None:
        points = weights * np.linalg.norm(frame.stats.means, axis=1).mean() * c.NEW_LEAD
        points[labels < n_known] = frame.stats.means[labels[labels < n_known]]
        return Examples(points, labels)

    # A class lies along its row, and toward the classes whose inputs score high on that row.
    centre = metric.neutral + metric.outside
    means = metric.means - centre
    along = weights @ means.T
    # Fine-tuning leaves each class on its row, and only other heads need the lean.
    ways = weights + c.LIKENESS * (not frame.fine_tuned) * along @ means / top**2
    steps = c.STAND_IN_LEAD * top - scores(rows, centre[None])[0]
    steps /= np.maximum((ways * weights).sum(axis=1), c.SHORTEST)
    return Examples(centre + steps[:, None] * ways, labels)

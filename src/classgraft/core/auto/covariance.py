"""Where inputs lie and how they vary, judged from the head's rows and the inputs at hand."""

from dataclasses import dataclass

import numpy as np

from classgraft.core.auto import constants as c
from classgraft.core.auto.frame import Frame
from classgraft.core.auto.sample import Kind, Sample
from classgraft.core.head import Array
from classgraft.core.rows import class_sums, cosines


@dataclass(frozen=True, eq=False)
class Span:
    """The known rows that added ones are likeliest to meet, by their place in the frame."""

    places: Array
    rows: Array
    #: Orthonormal, (directions, features). It leaves out those in which the rows hardly vary.
    basis: Array
    #: The mix of `rows` that gives each of those directions, (rows, directions).
    mixes: Array
    #: The point in the span where all logits tie, which is where a mean input falls.
    neutral: Array

    @classmethod
    def of(cls, frame: Frame, added_rows: Array, sample: Sample) -> "Span":
        met = np.isin(frame.live, sample.best_known) + cosines(added_rows, frame.rows).max(axis=0)
        places = np.sort(np.argsort(-met, kind="stable")[: c.NEAREST])
        rows = frame.rows[places].astype(np.float64)
        spreads, mixes = np.linalg.eigh(rows[:, :-1] @ rows[:, :-1].T)
        # The largest is left out of the mean, since one runaway direction can dwarf all others.
        wide = spreads > c.LEAST_SPREAD * spreads[:-1].sum() / len(rows) + 1e-11
        mixes = mixes[:, wide] / np.sqrt(spreads[wide])
        basis = mixes.T @ rows[:, :-1]
        return cls(places, rows, basis, mixes, -rows[:, -1] @ mixes @ basis)

    def inside(self, vectors: Array) -> Array:
        return vectors @ self.basis.T @ self.basis


class Metric:
    """An inverse covariance of the inputs, from a prior on it and the inputs at hand.

    `breadth` is 1 for most models. Fine-tuning can collapse features into the span of the known
    rows, and `breadth` is then the little that lies outside it, relative to what lies inside.
    """

    def __init__(self, frame: Frame, span: Span, sample: Sample) -> None:
        self.span, n_known = span, len(frame.head)
        inputs = sample.inputs.astype(np.float64)
        self.classes, places = np.unique(sample.labels, return_inverse=True)
        self.means = class_sums(inputs * sample.shares[:, None], places, len(self.classes))
        # A class's say grows with its examples, but slowly, so that 200 do not drown 1.
        voices = np.sqrt(sample.shares * sample.worth)

        # Drawings differ from real images in ways of their own, so they place nothing.
        real = voices * (sample.kinds != Kind.DRAWING)
        self.count, real = max(real.sum(), 1), real if real.any() else voices
        mean = real @ inputs / real.sum()
        self.neutral = 0 * mean if frame.fitted else span.neutral
        self.outside = 0 * mean if frame.fitted else mean - span.inside(mean)

        kept = slice(c.MOST_SOLVED)
        inputs, places, voices = inputs[kept], places[kept], voices[kept]
        offsets = inputs - self.neutral
        inside, whole = (voices @ np.square(v).sum(axis=1) for v in (span.inside(offsets), offsets))
        self.breadth = float(np.clip(whole / (inside + 1e-30) - 1, c.LEAST_BREADTH, 1))

        # The smaller the head, the less its span can tell apart, so the more of the rest counts.
        self.centre = self.neutral + self.outside * max(1 - c.OUTSIDE_KEPT / (len(frame) + 1), 0)
        offsets = inputs - self.centre
        variances = voices @ np.square(offsets) + 1e-30
        self._scales = 1 / (variances / variances.mean() + 1 / 2 + 2 / voices.sum())
        self._scales = 1 if frame.fitted else self._scales / self._scales.mean()

        # How known classes differ is noise to a new one. Where features have collapsed, a new
        # class's inputs fall among several of them, so all of that counts.
        between = np.where(self.classes < n_known, 1 - self.breadth / 2, self.breadth / 2)
        shares = np.bincount(places, voices * (self.classes[places] < n_known), len(between))
        hub = shares @ self.means / shares.sum() if shares.any() else self.neutral + self.outside
        noise = inputs - self.means[places] + (between[:, None] * (self.means - hub))[places]
        self._noise = noise * np.sqrt(voices)[:, None]
        self._pushed = self._prior(self._noise)
        ridge = c.FITTED_NOISE_RIDGE if frame.fitted else c.NOISE_RIDGE
        ridge *= self.breadth**c.COLLAPSE_POWER * (self._prior(offsets) * offsets).sum(1).mean()
        gram = self._pushed @ self._noise.T + (ridge + 1e-30) * np.eye(len(noise))
        self._inverse = np.linalg.inv(gram)

    def whiten(self, vectors: Array) -> Array:
        """The direction that best tells each of `vectors` from zero."""
        directions = self._prior(vectors)
        return directions - directions @ self._noise.T @ self._inverse @ self._pushed

    def _prior(self, vectors: Array) -> Array:
        boost = c.SPAN_WEIGHT * self.breadth
        return vectors * self._scales + boost * self.span.inside(vectors)

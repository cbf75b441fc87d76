"""Turn prior rows toward their examples: a linear discriminant with a covariance prior."""

from dataclasses import dataclass

import numpy as np

from classgraft.core.auto.frame import Frame, lengths, scores, unit_rows
from classgraft.core.auto.prior import Prior
from classgraft.core.auto.sample import NOBODY, Sample
from classgraft.core.head import Array, unit

#: Examples weigh the square root of their number, and knowledge this much.
KNOWLEDGE_WEIGHT = 1.3
#: A class with more examples than this has no more say in the mean and covariance of inputs.
FULL_VOICE = 8
#: The span is that of this many known rows: those that respond most to the inputs.
SPAN_ROWS = 384
NEGATIVES_TURN = 0.25
BACKGROUND_VOICE = 0.25


@dataclass(frozen=True)
class Style:
    """How much more the span of known rows counts than other directions, how many inputs the
    covariance prior is worth, and how much of the spread between classes counts as noise."""

    span: float
    ridge: float
    between: float


BARE = Style(span=1.5, ridge=0.5, between=0.5)
FITTED = Style(span=0.7, ridge=1.5, between=0.1)


@dataclass(frozen=True, eq=False)
class Span:
    """Some known rows, by number, and the inverse of their Gram matrix."""

    numbers: Array
    rows: Array
    inverse: Array

    @classmethod
    def of(cls, frame: Frame, sample: Sample) -> "Span":
        numbers = np.argsort(-sample.responses, kind="stable")[:SPAN_ROWS]
        rows = frame.rows[numbers]
        gram = rows[:, :-1] @ rows[:, :-1].T
        return cls(numbers, rows, np.linalg.inv(gram + 0.01 * np.eye(len(gram), dtype=gram.dtype)))

    def coordinates(self, vectors: Array) -> Array:
        return vectors @ self.rows[:, :-1].T @ self.inverse

    def inside(self, vectors: Array) -> Array:
        return self.coordinates(vectors) @ self.rows[:, :-1]

    def neutral(self) -> Array:
        """The point in the span where all logits tie, which is where a mean input falls."""
        return -self.rows[:, -1] @ self.inverse @ self.rows[:, :-1]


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
    for fold in np.unique(sample.folds) if len(sample) > 1 else ():
        out = sample.folds == fold
        rows = _taught(frame, prior, mapped, span, sample.only(~out)).rows
        held_out[out] = scores(rows, sample.inputs[out])
    return _taught(frame, prior, mapped, span, sample), held_out


def _taught(frame: Frame, prior: Prior, mapped: Array, span: Span, sample: Sample) -> Directions:
    n_known, dtype = len(frame), mapped.dtype
    metric = Metric(frame, span, sample)
    found = unit_rows(metric.rows(metric.whiten(metric.means)))
    known, added = sample.classes < n_known, sample.classes >= n_known

    kept = np.ones(len(mapped), dtype)
    if known.any() and not frame.fitted:
        # A known class's examples say what its trained row leaves out, and that maps across too.
        gains = sample.counts[known] / (sample.counts[known] + FULL_VOICE)
        better = mapped + (prior.mix[:, sample.classes[known]] * gains) @ found[known]
        expected = prior.mix[:, sample.classes[known]] @ metric.means[known]
        before, after = ((rows[:, :-1] * expected).sum() for rows in (mapped, unit_rows(better)))
        # These rows may respond more keenly than trained ones, which is what calibration expects.
        keenness = np.clip(after / before, 0.7, 2) if before > 0 else 1
        kept = np.where(prior.exact, 1, lengths(mapped) / (keenness * lengths(better) + 1e-20))
        mapped = np.where(prior.exact[:, None], mapped, better * kept[:, None])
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
    return Directions(rows, mix, in_span, counts, shares)


def _turn_away(rows: Array, denied: Array, denies: Array, metric: "Metric") -> Array:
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


class Metric:
    """An inverse covariance of the inputs, from a prior on it and the few inputs at hand.

    `means` holds each class's mean input, less the mean of all inputs.
    """

    def __init__(self, frame: Frame, span: Span, sample: Sample) -> None:
        self._span, self._style = span, FITTED if frame.fitted else BARE
        dtype, width = sample.inputs.dtype, sample.inputs.shape[1]
        places = np.where(
            sample.labels == NOBODY, -1, np.searchsorted(sample.classes, sample.labels)
        )
        crowding = np.maximum(np.append(sample.counts, 0)[places] / FULL_VOICE, 1)
        voices = np.where(sample.labels >= len(frame), sample.weights / crowding, 1).astype(dtype)
        voices[sample.weights == 0] = BACKGROUND_VOICE

        centre = self._anchor = np.zeros(width, dtype)
        self._scales = np.ones(width, dtype)
        if not frame.fitted:
            centre, self._anchor = _centres(frame, span, sample.inputs, voices)
            variances = voices @ np.square(sample.inputs - centre) + 1e-20
            self._scales = 1 / (variances / variances.mean() + 0.5 + 10 / len(sample))
            self._scales /= self._scales.mean()

        self.means = sample.sums / sample.counts[:, None] - centre
        offsets = self.offsets = sample.inputs - centre
        own_means = np.pad(self.means, [(0, 1), (0, 0)])[places]
        self._noise = (offsets - (1 - self._style.between) * own_means) * np.sqrt(voices)[:, None]
        self._pushed = self._prior(self._noise)
        some = offsets[: 2 * FULL_VOICE**2]
        ridge = self._style.ridge * float((self._prior(some) * some).sum()) / len(some) + 1e-20
        self._gram = self._pushed @ self._noise.T + ridge * np.eye(len(sample), dtype=dtype)

    def whiten(self, vectors: Array) -> Array:
        """The direction that best tells each of `vectors` from the mean input."""
        return unit(self.damp(self._prior(vectors)))

    def damp(self, directions: Array) -> Array:
        """Weaken `directions` wherever the inputs vary."""
        return directions - np.linalg.solve(self._gram, self._noise @ directions.T).T @ self._pushed

    def rows(self, directions: Array) -> Array:
        """Give each direction the bias that makes it score zero on the mean input."""
        return np.column_stack([directions, -directions @ self._anchor])

    def _prior(self, vectors: Array) -> Array:
        return vectors * self._scales + self._style.span * self._span.inside(vectors)


def _centres(frame: Frame, span: Span, inputs: Array, voices: Array) -> tuple[Array, Array]:
    """The mean input, twice: to take directions from, and to score zero on.

    The head's biases give it inside the span, and the inputs outside. The smaller the head, the
    less its span can tell apart, so the more of the outside part is left in the directions.
    """
    mean = voices @ inputs / voices.sum()
    outside = mean - span.inside(mean)
    centre = span.neutral() + outside
    # The mean of a few inputs holds their noise, which a fresh input does not share.
    return centre - 2 / (len(frame) + 1) * outside, centre - 0.3 / len(inputs) * outside

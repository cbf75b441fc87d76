"""Which directions tell inputs apart, judged from the head's rows and the few inputs at hand."""

from dataclasses import dataclass

import numpy as np

from classgraft.core.auto.frame import Frame
from classgraft.core.auto.sample import NOBODY, Sample
from classgraft.core.head import Array, unit

#: A class with more examples than this has no more say in the mean and covariance of inputs.
FULL_VOICE = 8
BACKGROUND_VOICE = 0.25
#: The span is that of this many known rows: those that respond most to the inputs.
SPAN_ROWS = 384


@dataclass(frozen=True)
class Style:
    """How much more the span of known rows counts than other directions, how many inputs the
    covariance prior is worth, and how much of the spread between classes counts as noise."""

    span: float
    ridge: float
    between: float


BARE = Style(span=1.5, ridge=0.5, between=0.5)
FITTED = Style(span=1.2, ridge=1.5, between=0.1)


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


class Metric:
    """An inverse covariance of the inputs, from a prior on it and the few inputs at hand.

    `offsets` holds the inputs and `means` each class's mean, less the mean of all inputs.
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
        some = offsets[:32]
        ridge = self._style.ridge * float((self._prior(some) * some).sum()) / len(some) + 1e-20
        self._gram = self._pushed @ self._noise.T + ridge * np.eye(len(sample), dtype=dtype)

    def whiten(self, vectors: Array) -> Array:
        """The direction that best tells each of `vectors` from the mean input."""
        directions = self._prior(vectors)
        varying = np.linalg.solve(self._gram, self._noise @ directions.T).T @ self._pushed
        return unit(directions - varying)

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

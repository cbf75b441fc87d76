"""Where knowledge and features share a space, a text vector is itself a row."""

from dataclasses import dataclass

import numpy as np

from classgraft.core.auto.frame import Frame, lengths, scores, unit_rows, whitened_rows
from classgraft.core.evidence import Space
from classgraft.core.head import Array, unit

#: The weights of the mapped row and of the text vector.
BARE_WEIGHTS = 0.62, 0.85
FITTED_WEIGHTS = 0.4, 1.15
LEVELLING = 0.85


@dataclass(frozen=True, eq=False)
class Text:
    """The text vectors as rows of a frame. They are `exact` if the head is made of them."""

    frame: Frame
    known: Array
    new: Array
    exact: bool

    @classmethod
    def of(cls, frame: Frame, space: Space) -> "Text | None":
        """Return None unless the space is said to be shared, or the head shows that it is."""
        n_known, width = len(frame), frame.head.width
        if space.known.shape[1] != width or n_known < 2:
            return None
        vectors = unit(np.concatenate([space.known, space.new], dtype=frame.rows.dtype))
        vectors -= vectors[:n_known].mean(axis=0)
        if frame.stats is None:
            rows = np.pad(vectors, [(0, 0), (0, 1)])
        else:
            rows = whitened_rows(frame.stats, vectors, 0)
        size = lengths(rows[:n_known]).mean()
        if size < 1e-6:
            return None
        rows /= size
        agreement = (unit_rows(rows[:n_known]) * unit_rows(frame.rows))[:, :-1].sum() / n_known
        by_chance = 4 / np.sqrt(width * (n_known - 1))
        if not space.shared and agreement < max(0.1, by_chance):
            return None
        return cls(frame, rows[:n_known], rows[n_known:], agreement > 0.999 and not frame.fitted)

    def terms(self, chosen: Array, near: Array, mapped: Array) -> tuple[float, Array]:
        """Return the weight of the `mapped` rows of the `chosen` classes, and what to add."""
        if self.exact:
            return 1, self.new[chosen] - mapped
        stats = self.frame.stats
        trust, weight = BARE_WEIGHTS if stats is None else FITTED_WEIGHTS
        rows = weight * self.new[chosen]
        if stats is not None:
            rows += LEVELLING * self._leveller(stats.means[near], near, weight)
        return trust, rows

    def _leveller(self, means: Array, near: Array, weight: float) -> Array:
        """A row for how far the head's logits run above the text's, region by region.

        Text rows rank added classes well as they are. Adding one row to them all keeps that
        ranking, and makes the contest with known classes fair.
        """
        gaps = np.diag(scores(0.8 * self.frame.rows[near] - weight * self.known[near], means))
        gram = means @ means.T
        gram += (3 * np.diag(gram).mean() + 1e-12) * np.eye(len(gram), dtype=gram.dtype)
        return np.append(np.linalg.solve(gram, gaps - gaps.mean()) @ means, gaps.mean())

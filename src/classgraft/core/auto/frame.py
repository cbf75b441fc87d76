"""The coordinates that the method works in.

Here a row is a vector with its bias as a last entry, and known rows spread around zero. After
`fit`, features are whitened as well, so that a class's inputs scatter alike in every direction.
An input's *lead* is its best known score, and the *top* is a known input's usual lead.
"""

from dataclasses import dataclass

import numpy as np

from classgraft.core.auto import constants as c
from classgraft.core.evidence import ClassStats, Evidence
from classgraft.core.fitting import fitted_logit, unscatter, whitened_rows
from classgraft.core.head import Array, Head
from classgraft.core.rows import lengths, scores


@dataclass(frozen=True, eq=False)
class Frame:
    """`rows` (live, features + 1) are the known classes in `live`, at a mean length of 1.

    A row `r` here stands for the head's row `origin + length * r`, but for the whitening.
    """

    head: Head
    stats: ClassStats | None
    live: Array
    rows: Array
    origin: Array
    length: float
    #: (live,): False for a retired class, which is material for mixes but no rival.
    serving: Array

    @classmethod
    def of(cls, evidence: Evidence) -> "Frame":
        head, stats = evidence.head, evidence.stats
        dtype, live = np.result_type(head.weights, np.float32), np.arange(len(head))
        if stats is None:
            # An owner switches a class off with a bias far below the rest.
            gaps = np.median(head.bias) - head.bias.astype(dtype)
            live = live[gaps < c.DEAD_GAP * max(np.median(np.abs(gaps)), 1)]
            rows = np.column_stack([head.weights[live], head.bias[live]]).astype(dtype, copy=False)
        else:
            rows = whitened_rows(stats, head.weights, head.bias).astype(dtype, copy=False)
        origin = np.zeros(rows.shape[1], dtype)
        if stats is None and len(rows) > 1:
            origin = rows.mean(axis=0, dtype=np.float64).astype(dtype)
            rows -= origin
        length = float(lengths(rows).mean()) or 1.0
        rows /= length
        retired = np.isin(live, evidence.retired)
        return cls(head, stats, live, rows, origin, length, ~retired | retired.all())

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def fitted(self) -> bool:
        return self.stats is not None

    @property
    def largeness(self) -> float:
        """From 0 for a head of up to LARGE_HEAD classes to 1 for one like ImageNet's."""
        return float(np.clip(np.log(len(self) / c.LARGE_HEAD), 0, 1))

    @property
    def fine_tuned(self) -> bool:
        """Whether the head was fine-tuned by cross-entropy, and not rescaled since.

        That moves rows little and their mean not at all, so both keep their random initial length.
        """
        mean = np.linalg.norm(self.origin)
        sizes = np.array([np.hypot(self.length, mean), mean * np.sqrt(len(self))])
        is_as_initialised = np.abs(np.log2(sizes / c.INITIAL_LENGTH + 1e-20)).max() < 1
        return bool(is_as_initialised and self.head.of_network and not self.head.multi_label)

    @property
    def usual_top(self) -> float | None:
        """The top that the head itself vouches for, if it does."""
        if self.fitted:
            return fitted_logit(len(self)) / self.length
        return c.USUAL_TOP * (1 + np.log(len(self))) / self.length if self.fine_tuned else None

    def inputs(self, features: Array) -> Array:
        """Return `features` (n, features) in this frame."""
        features = features.astype(self.rows.dtype, copy=False)
        if self.stats is None:
            return features
        return unscatter(self.stats.scatter, features - self.stats.centre)

    def leads(self, inputs: Array) -> tuple[Array, Array]:
        """Each input's lead, and the known class that has it."""
        parts = np.array_split(
            inputs.astype(self.rows.dtype, copy=False), len(inputs) // c.MOST_SOLVED + 1
        )
        rows = self.rows[self.serving]
        found = [(s.max(axis=1), s.argmax(axis=1)) for s in (scores(rows, p) for p in parts)]
        leads, best = map(np.concatenate, zip(*found, strict=True))
        return leads, self.live[self.serving][best]

    def rivals(self, inputs: Array, leads: Array) -> Array:
        """The score that a new row must beat to claim each input, (n,)."""
        if self.head.multi_label:
            return -scores(self.origin[None], inputs)[:, 0] / self.length
        return leads

    def rows_of(self, weights: Array, bias: Array) -> Array:
        """Return rows of the head in this frame."""
        if self.stats is not None:
            return whitened_rows(self.stats, weights, bias) / self.length
        return (np.column_stack([weights, bias]) - self.origin) / self.length

    def head_rows(self, rows: Array, mix: Array) -> tuple[Array, Array, Array]:
        """Return the weights, bias and mix that `rows` and their `mix` have in the head."""
        rows = (self.origin + self.length * rows).astype(self.rows.dtype)
        weights, bias = rows[:, :-1], rows[:, -1]
        if self.stats is not None:
            weights = unscatter(self.stats.scatter, weights, transposed=True)
            bias = bias - weights @ self.stats.centre
        elif len(self) > 1:
            mix = mix + (1 - mix.sum(axis=1, keepdims=True)) / len(self)
        whole = np.zeros((len(mix), len(self.head)), rows.dtype)
        whole[:, self.live] = mix
        return weights, bias, whole

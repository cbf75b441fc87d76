"""Which class wins an input, now and at any other shift.

The shift is added to the logits of added classes. A head that has no bias cannot hold one, so
there it stretches each added row away from the mean known row instead.
"""

from dataclasses import dataclass, fields, replace
from enum import IntEnum
from functools import cached_property

import numpy as np

from classgraft.core.accuracy import top_columns
from classgraft.core.evidence import Grafts
from classgraft.core.head import Array, Head

STRETCH_PER_UNIT = 0.1


class Side(IntEnum):
    """Only ADDED rows take the shift. The children of a known class are KNOWN."""

    KNOWN, ADDED, UNKNOWN = range(3)


def shifted(head: Head, grafts: Grafts, shifts: Array) -> Grafts:
    """Return `grafts` with a shift (n_new,) on each. `head` holds the known rows."""
    if not shifts.any():
        return grafts
    if head.has_bias:
        return replace(grafts, bias=grafts.bias + shifts)
    stretch = STRETCH_PER_UNIT * shifts[:, None]
    return replace(
        grafts,
        weights=grafts.weights + stretch * (grafts.weights - head.mean_row),
        mix=grafts.mix + stretch * (grafts.mix - 1 / len(head)),
    )


@dataclass(frozen=True, eq=False)
class Contest:
    """Each input's best known and best added class. All arrays are (inputs,).

    The added one wins once the shift is past `tipping`. Until then `holder` does, which is the
    known class, or "unknown" where that beats it.
    """

    best_known: Array
    best_new: Array
    tipping: Array
    holder: Array

    @classmethod
    def between(
        cls,
        best_known: Array,
        peaks: Array,
        added: Array,
        classes: Array,
        shift: float = 0,
        centres: Array | None = None,
    ) -> "Contest":
        """Set `added` logits (inputs, k), of the `classes` (k,), against the logits to beat.

        They were scored at `shift`. `centres` are the mean known logits of a head without a bias.
        """
        if not len(classes):
            return cls(best_known, np.full(len(peaks), -1), np.full(len(peaks), np.inf), best_known)
        challenges = added.max(axis=1).astype(np.float64)
        gap = peaks - challenges
        if centres is not None:
            rise = STRETCH_PER_UNIT * (challenges - centres) / (1 + STRETCH_PER_UNIT * shift)
            gap = np.divide(gap, rise, out=np.copysign(np.inf, gap), where=rise > 0)
        return cls(best_known, classes[added.argmax(axis=1)], shift + gap, best_known)

    @classmethod
    def join(cls, parts: list["Contest"]) -> "Contest":
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def take(self, rows: Array) -> "Contest":
        return Contest(*(getattr(self, field.name)[rows] for field in fields(self)))

    def winners(self, shift: float) -> Array:
        return np.where(shift > self.tipping, self.best_new, self.holder)

    def apart(self, labels: Array, n_known: int) -> Array:
        """The answers if known and added classes each competed only among themselves."""
        among_added = np.where(self.holder == labels, labels, self.best_new)
        return np.where(labels < n_known, self.best_known, among_added)


@dataclass(frozen=True, eq=False)
class Outputs:
    """What a served head's outputs stand for: the number of a class and a `Side`, each (outputs,).

    The outputs of a merged class share its number. The best one speaks for the class, so that
    every library gives the same top answer.
    """

    classes: Array
    sides: Array
    shift: float = 0

    def contest(
        self, logits: Array, centres: Array | None = None, first: Array | None = None
    ) -> Contest:
        """Decide `logits` (inputs, outputs). See `Contest.between` for `centres`.

        A caller that keeps only each input's best of some leading known outputs passes that as
        the first column, before the remaining outputs, and their positions in `first`.
        """
        classes, sides = self.classes, self.sides
        if first is not None:
            rest = slice(len(classes) - logits.shape[1] + 1, None)
            classes, sides = np.r_[0, classes[rest]], np.r_[Side.KNOWN, sides[rest]]

        def best(among: Array) -> tuple[Array, Array]:
            scores = np.where(among, logits, -np.inf)
            columns = scores.argmax(axis=1)
            found = classes[columns]
            if first is not None:
                found = np.where(columns == 0, self.classes[first], found)
            return found, scores.max(axis=1)

        is_added, (known, peaks) = sides == Side.ADDED, best(sides == Side.KNOWN)
        holder, peaks = best(~is_added) if Side.UNKNOWN in sides else (known, peaks)
        added = logits[:, is_added], classes[is_added]
        return replace(Contest.between(known, peaks, *added, self.shift, centres), holder=holder)

    def ranked(self, logits: Array, count: int) -> Array:
        """The numbers of each input's `count` best classes, best first."""
        return top_columns(self._by_class(logits, np.maximum), count)

    def pooled(self, logits: Array, multi_label: bool) -> Array:
        """Logits (inputs, classes), in which a merged class has its outputs' total probability."""
        return self._by_class(logits, np.maximum if multi_label else np.logaddexp)

    def _by_class(self, logits: Array, combine: np.ufunc) -> Array:
        if self._is_plain:
            return logits
        order = np.argsort(self.classes, kind="stable")
        starts = np.unique(self.classes[order], return_index=True)[1]
        return combine.reduceat(logits[:, order], starts, axis=1)

    @cached_property
    def _is_plain(self) -> bool:
        return np.array_equal(self.classes, np.arange(len(self.classes)))


@dataclass(frozen=True, eq=False)
class TradeOff:
    """Class-averaged accuracies in percent at every shift that changes an answer.

    `shifts` rises, and its first entry leaves every input to its holder. A figure that has no
    inputs to rest on is zero throughout.
    """

    shifts: Array
    known: Array
    new: Array
    all: Array

    @classmethod
    def of(cls, contest: Contest, labels: Array, n_known: int) -> "TradeOff":
        counts = np.bincount(labels)
        can_tip, share = np.isfinite(contest.tipping), 100 / counts[labels]
        before = share * (contest.winners(np.finfo(float).min) == labels)
        gains = share * (contest.best_new == labels) - before

        points, step = np.unique(contest.tipping[can_tip], return_inverse=True)
        # Halfway between two tipping points, rounding cannot flip an answer.
        edges = np.concatenate([points[:1] - 1, points, points[-1:] + 1])
        shifts = (edges[1:] + edges[:-1]) / 2 if len(points) else np.zeros(1)

        def total(among: Array) -> Array:
            tipped = np.bincount(step, (gains * among)[can_tip], len(points)).cumsum()
            return before @ among + np.append(0, tipped)

        known, new = total(labels < n_known), total(labels >= n_known)
        known_classes = np.count_nonzero(counts[:n_known])
        new_classes = np.count_nonzero(counts[n_known:])
        return cls(
            shifts,
            known / max(known_classes, 1),
            new / max(new_classes, 1),
            (known + new) / (known_classes + new_classes),
        )

    def best_shift(self, max_known_loss: float | None) -> float:
        """The shift with the best `all`, or the boldest that keeps the known loss in bounds."""
        if max_known_loss is None:
            best = np.flatnonzero(self.all >= self.all.max() - 1e-9)
            return float(self.shifts[best[len(best) // 2]])
        allowed = self.known[0] - self.known <= max_known_loss + 1e-9
        # Once every labelled input of an added class is found, going on would only cost.
        if self.new.max() > self.new[0]:
            allowed[np.argmax(self.new >= self.new.max() - 1e-9) + 1 :] = False
        return float(self.shifts[allowed][-1])

"""The dial between finding added classes and keeping known ones.

The dial is a shift of every added logit. A head that has no bias cannot hold a shift, so there
the dial stretches each added row away from the mean known row instead.
"""

from dataclasses import dataclass, replace

import numpy as np

from classgraft.core.evidence import Grafts
from classgraft.core.head import Array, Head

STRETCH_PER_UNIT = 0.1


def shifted(head: Head, grafts: Grafts, shift: float) -> Grafts:
    """Return `grafts` with the dial at `shift`. `head` holds the known rows."""
    if shift == 0:
        return grafts
    if head.has_bias:
        return replace(grafts, bias=grafts.bias + shift)
    stretch = STRETCH_PER_UNIT * shift
    return replace(
        grafts,
        weights=grafts.weights + stretch * (grafts.weights - head.mean_row),
        mix=grafts.mix + stretch * (grafts.mix - 1 / len(head)),
    )


@dataclass(frozen=True, eq=False)
class Contest:
    """Each input's best known and best added class, as row numbers, all of shape (inputs,).

    The added one wins once the dial is past `tipping`.
    """

    best_known: Array
    best_new: Array
    tipping: Array

    @classmethod
    def of(cls, logits: Array, n_known: int, shift: float, has_bias: bool = True) -> "Contest":
        """Read `logits` (inputs, classes), which were scored with the dial at `shift`."""
        known, new = logits[:, :n_known].astype(np.float64), logits[:, n_known:]
        if not new.shape[1]:
            return cls(known.argmax(axis=1), np.full(len(known), -1), np.full(len(known), np.inf))
        gap = known.max(axis=1) - new.max(axis=1)
        if not has_bias:
            lead = (new.max(axis=1) - known.mean(axis=1)) / (1 + STRETCH_PER_UNIT * shift)
            rise = STRETCH_PER_UNIT * lead
            gap = np.divide(gap, rise, out=np.full(len(gap), np.inf), where=rise > 0)
        return cls(known.argmax(axis=1), n_known + new.argmax(axis=1), shift + gap)

    def winners(self, shift: float) -> Array:
        return np.where(shift > self.tipping, self.best_new, self.best_known)


@dataclass(frozen=True, eq=False)
class TradeOff:
    """Class-averaged accuracies in percent at every setting of the dial that changes an answer.

    `shifts` rises, and its first entry leaves every input to the known classes. A figure that
    has no inputs to rest on is zero throughout.
    """

    shifts: Array
    known: Array
    new: Array
    all: Array

    @classmethod
    def of(cls, contest: Contest, labels: Array, n_known: int) -> "TradeOff":
        counts = np.bincount(labels)
        share = 100 / counts[labels]
        kept = share * (contest.best_known == labels)
        found = share * (contest.best_new == labels)

        can_tip = np.isfinite(contest.tipping)
        points, step = np.unique(contest.tipping[can_tip], return_inverse=True)
        # Halfway between two tipping points, rounding cannot flip an answer.
        edges = np.concatenate([points[:1] - 1, points, points[-1:] + 1])
        shifts = (edges[1:] + edges[:-1]) / 2 if len(points) else np.zeros(1)

        def tipped(amounts: Array) -> Array:
            return np.append(0, np.bincount(step, amounts[can_tip], len(points)).cumsum())

        known, new = kept.sum() - tipped(kept), tipped(found)
        known_classes = np.count_nonzero(counts[:n_known])
        new_classes = np.count_nonzero(counts[n_known:])
        return cls(
            shifts,
            known / max(known_classes, 1),
            new / max(new_classes, 1),
            (known + new) / (known_classes + new_classes),
        )

    def best_shift(self, max_known_loss: float | None) -> float:
        """The setting with the best `all`, or the boldest that keeps the known loss in bounds."""
        if max_known_loss is None:
            best = np.flatnonzero(self.all >= self.all.max() - 1e-9)
            return float(self.shifts[best[len(best) // 2]])
        allowed = self.known[0] - self.known <= max_known_loss + 1e-9
        # Once every labelled input of an added class is found, going on would only cost.
        if self.new[-1] > 0:
            allowed[np.argmax(self.new >= self.new[-1] - 1e-9) + 1 :] = False
        return float(self.shifts[allowed][-1])

"""A first length and offset for each added row, from the head and the row alone.

Offsets are fractions of the *top*: how far a known class's logit stands above the mean logit on
its own inputs. The constants come from `python -m benchmarks.accuracy DATA --dev FOLD`.
"""

from dataclasses import dataclass

import numpy as np

from classgraft.core.auto.directions import Directions
from classgraft.core.auto.frame import Frame, cosines
from classgraft.core.auto.prior import Prior
from classgraft.core.head import Array


@dataclass(frozen=True)
class Rule:
    """A length and an offset, and what moves the offset.

    `crowding` is for a row that lies close to known rows, `rarity` for few added classes among
    many known ones, `text` for a text vector in the row, `examples` for their number, and
    `guesses` for the share of them that was guessed from a pool.
    """

    length: float
    offset: float
    crowding: float
    rarity: float
    text: float
    examples: float = 0
    guesses: float = 0


#: For a class without examples, and for a class with them.
BARE = Rule(0.62, 0.3, -0.54, 0.03, -0.17), Rule(0.67, 0.25, -0.3, -0.01, -0.17, -0.06, -0.02)
FITTED = Rule(1.05, 0.12, -0.3, 0.02, -0.33), Rule(1.04, 0.1, -0.22, 0.015, -0.41, 0, -0.06)

USUAL_CROWDING = 0.35


def rarity(n_known: int, n_new: int) -> float:
    """Zero while a quarter of the classes are added ones, and growing as they get fewer.

    A few added classes can take little from the known ones, so they can afford to be bolder.
    """
    return float(np.log(np.clip(n_known / 3 / n_new, 1, 50)))


def by_rule(frame: Frame, prior: Prior, found: Directions, shown: Array) -> tuple[Array, Array]:
    """Return the length and the offset of each of `found.rows`, which has `shown` sure examples."""
    crowding = np.sort(cosines(found.rows, frame.rows), axis=1)[:, -4:].mean(axis=1)
    taught = np.minimum(found.counts, 1).astype(np.float64)
    guessed = np.maximum(found.counts - shown, 0) / np.maximum(found.counts, 1)
    length, offset = np.zeros((2, len(taught)))
    for rule, share in zip(FITTED if frame.fitted else BARE, (1 - taught, taught), strict=True):
        length += share * rule.length
        offset += share * (
            rule.offset
            + rule.crowding * (crowding - USUAL_CROWDING)
            + rule.rarity * rarity(len(frame), len(taught))
            + rule.text * prior.shared * (1 - found.shares)
            + rule.examples * np.log(np.clip(found.counts, 1, 8))
            + rule.guesses * guessed
        )
    if not frame.fitted:
        # A row that swings more widely than usual is shortened around the level where it wins.
        # A large head's logits are nearly independent, so its rows need length instead.
        large = frame.largeness
        # Far out on the bold side, a longer row with a lower offset takes fewer known inputs.
        stretch = 0.08 * rarity(len(frame), len(taught)) * taught * (1 - large)
        length, offset = length + stretch, offset - 1.1 * stretch
        usual = prior.usual_breadth * (1 - 0.6 * found.shares)
        excess = np.clip(prior.breadth(found.in_span) - usual, -0.7, 0.7)
        excess *= 1 - large - frame.smallness
        length *= np.exp(0.44 * large - excess)
        offset += 0.36 * excess
    # Where knowledge predicts the known rows well, a row needs no help, whatever the head's scale.
    as_it_is = np.where(prior.exact, 1, np.interp(prior.skill, [0.5, 0.7], [0, 1])) * (1 - taught)
    return length + as_it_is * (1 - length), (1 - as_it_is) * offset

"""How likely each added class is to work."""

import numpy as np

from classgraft.core.auto.directions import Directions
from classgraft.core.auto.frame import cosines
from classgraft.core.auto.prior import Prior
from classgraft.core.head import Array, sigmoid

#: Even a class that is added alone has rivals: as if one other row were this close to it.
BASE_RIVALRY = 0.6


def judge(n_known: int, prior: Prior, found: Directions) -> tuple[Array, Array]:
    """Return each class's reliability, from 0 to 1, and whether it is unrelated to known ones.

    A class fails if another added class is close to it, or if its knowledge says little,
    which shows as a short mapped row. Examples make up for the second.
    """
    likeness = cosines(found.rows, found.rows).astype(np.float64)
    np.fill_diagonal(likeness, BASE_RIVALRY)
    rivalry = np.log(np.exp(6 * likeness).sum(axis=1)) / 6 + (np.maximum(prior.twin, 0.3) - 0.5) / 3
    unrelated = prior.unrelated & ~prior.exact

    strength = np.minimum(prior.strength + 0.15 * prior.shared, 1)
    by_words = 0.85 * sigmoid(4 * (0.85 - rivalry) + 2.4 * (strength - 0.6))
    by_words *= np.where(prior.exact, 1, n_known / (n_known + 6)) * np.where(unrelated, 0.3, 1)
    by_examples = found.shares * sigmoid(4 * (1.1 - rivalry))
    return by_words + (1 - by_words) * by_examples, unrelated

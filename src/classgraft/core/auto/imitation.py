"""What examples of the known classes add to a bare head: rows that imitate those of `fit`.

`fit` owes much to a transform that a user's own head cannot hold. A linear row that gives the
same scores on the examples keeps most of that gain.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from classgraft.core.auto.fitting import fit_head
from classgraft.core.auto.frame import Frame, class_sums, scores
from classgraft.core.auto.prior import Prior
from classgraft.core.evidence import Evidence, Examples, Grafts
from classgraft.core.head import Array

#: A known class with this many examples is half known by them, and half by its row.
HALF_KNOWN = 3
#: The share of a mix's classes known by examples at which imitation starts, and is fullest.
COVER = (0.6, 0.9)
#: A row's errors and its imitation's differ, so half of each does best.
MOST_IMITATED = 0.5
RIDGE = 0.1
#: At the mapped rows' own scale, blended rows win too seldom.
KEENNESS = 1.08


def imitating_fit(
    frame: Frame, prior: Prior, evidence: Evidence, graft: Callable[[Evidence], Grafts]
) -> Prior:
    """Move each prior row toward `fit`'s, as far as examples cover the classes in its mix."""
    of_known = evidence.examples.labels < len(frame)
    shown, labels, counts = np.unique(
        evidence.examples.labels[of_known], return_inverse=True, return_counts=True
    )
    if frame.fitted or len(shown) < 2:
        return prior
    energy = np.square(prior.mix)
    cover = energy[:, shown] @ (counts / (counts + HALF_KNOWN)) / (energy.sum(axis=1) + 1e-20)
    # A text tower's direction lies beyond what known examples span, so imitating would lose it.
    shares = np.interp(cover, COVER, (0, MOST_IMITATED)) * ~prior.shared
    if not shares.any():
        return prior

    features = evidence.examples.features[of_known].astype(frame.rows.dtype)
    transform, head, stats = fit_head(features, labels, len(shown))
    spaces = tuple(replace(space, known=space.known[shown]) for space in evidence.spaces)
    nothing = Examples.none(head.width)
    fitted = graft(Evidence(head, spaces, nothing, nothing, stats))
    means = class_sums(features, labels, len(shown)) / counts[:, None].astype(features.dtype)
    centre = means.mean(axis=0)
    weights = _regressed(features - centre, transform(features) @ fitted.weights.T + fitted.bias)

    # Calibration expects rows that respond as the mapped ones do, so those set scale and level.
    rows = prior.rows(prior.mix @ frame.rows)
    expected = prior.mix[:, shown] @ (means - centre)
    before, after = (rows[:, :-1] * expected).sum(), (weights * expected).sum()
    if not (before > 0 and after > 0):
        return prior
    weights *= KEENNESS * before / after
    level = scores(rows, centre[None]).mean() if frame.head.has_bias else weights @ centre
    imitations = np.column_stack([weights, level - weights @ centre])
    shares = shares.astype(rows.dtype)
    text = prior.text + shares[:, None] * (imitations.astype(rows.dtype) - prior.text)
    return replace(prior, trust=prior.trust * (1 - shares), text=text)


def _regressed(inputs: Array, targets: Array) -> Array:
    """Ridge regression from centred `inputs` (n, features) to `targets` (n, new), transposed."""
    gram = inputs.T @ inputs
    gram[np.diag_indices_from(gram)] += RIDGE * np.diag(gram).mean() + 1e-20
    return np.linalg.solve(gram, inputs.T @ (targets - targets.mean(axis=0))).T

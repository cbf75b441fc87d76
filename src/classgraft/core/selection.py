"""Which inputs to ask a person about next."""

from collections.abc import Sequence

import numpy as np

from classgraft.core.evidence import Grafts
from classgraft.core.head import Array, Head, unit

SHORTLIST = 50
#: What likeness to a marked input costs, in e-folds of rank.
NOVELTY = 4.0


def best(scores: Array, count: int) -> Array:
    """Positions of the `count` highest scores, highest first, without sorting all the rest."""
    rows = np.arange(len(scores))
    if count < len(scores):
        rows = rows[scores >= np.partition(scores, -count)[-count]]
    return rows[np.argsort(-scores[rows], kind="stable")][:count]


def shortlist(scores: Array, done: Sequence[int]) -> Array:
    """The positions of the highest scores that are not `done`, highest first."""
    rows = best(scores, SHORTLIST + len(done))
    return rows[~np.isin(rows, done)][:SHORTLIST]


def most_instructive(candidates: Array, marked: Array, count: int) -> Array:
    """Pick up to `count` of `candidates` (n, features), which come most promising first.

    One teaches little if it looks like an input that is `marked` (m, features) already, or was
    picked before it.
    """
    if not len(candidates):
        return np.empty(0, int)
    centre = candidates.mean(axis=0)
    candidates, marked = unit(candidates - centre), unit(marked - centre)
    worth = -np.log1p(np.arange(len(candidates)))
    likeness = (candidates @ marked.T).max(axis=1, initial=0)
    picks = []
    for _ in range(min(count, len(candidates))):
        pick = np.argmax(worth - NOVELTY * likeness)
        picks.append(pick)
        worth[pick] = -np.inf
        likeness = np.maximum(likeness, candidates @ candidates[pick])
    return np.array(picks, int)


def likeliest(head: Head, grafts: Grafts, features: Array, limit: int) -> Array:
    """Positions of at most `limit` of `features`: each added class picks its best in turn."""
    parts = np.array_split(features, len(features) // 2048 + 1)
    leads = np.concatenate([head.logits(part).max(axis=1) for part in parts])
    turns = np.full(len(features), len(features))
    for row in grafts.weights:
        order = np.argsort(leads - features @ row, kind="stable")
        turns[order] = np.minimum(turns[order], np.arange(len(order)))
    return np.sort(np.argsort(turns, kind="stable")[:limit])

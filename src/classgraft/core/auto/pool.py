"""Learn from unlabelled inputs, where they hold the added classes, and leave those be otherwise."""

from dataclasses import replace

import numpy as np

from classgraft.core.auto.frame import Frame, class_sums, scores
from classgraft.core.auto.grafting import graft_in
from classgraft.core.auto.prior import Prior
from classgraft.core.auto.sample import Sample, shuffle_keys
from classgraft.core.evidence import Evidence, Grafts, Pool
from classgraft.core.head import Array, Head, softmax, unit

ROUNDS = 3
MOST_CANDIDATES = 8192
BACKGROUND = 256
CHUNK = 4096
#: A guess counts as at most this many examples, from a bare head and after `fit`.
BARE_WORTH, FITTED_WORTH = 4.0, 12.0
#: A class needs to win more inputs than this.
LEAST = 1.0
#: The rest are margins, as fractions of a typical winning score.
FAR, CLEAR = -0.4, 0.1
SOFTNESS, DOUBT = 0.035, 0.02
ABSENT, PRESENT = -0.07, -0.02


def learn_pool(evidence: Evidence, features: Array) -> Pool:
    """Return the evidence's pool with what `features` (n, features) teach folded in."""
    frame = Frame.of(evidence.head, evidence.stats)
    prior = Prior.of(frame, evidence.spaces)

    def grafted(pool: Pool) -> Grafts:
        return graft_in(frame, prior, Sample.of(frame, replace(evidence, pool=pool)))

    head, earlier = evidence.head, evidence.pool or Pool.none(evidence.head.width)
    rivals, top = rival_logits(head, features)
    margins = (added_logits(grafted(earlier), features) - rivals[:, None]) / top
    best, keys = margins.max(axis=1), shuffle_keys(features)
    if not frame.fitted:
        others = features[_spread_out(keys, best < CLEAR, BACKGROUND)]
        others = np.concatenate([earlier.background, others], dtype=earlier.background.dtype)
        kept = _spread_out(shuffle_keys(others), np.ones(len(others), bool), BACKGROUND)
        earlier = replace(earlier, background=others[kept])

    # Where added classes win little of a pool, what they win is mostly background.
    scarce = 0.03 + 0.09 / margins.shape[1]
    plenty = np.clip(np.mean(best > 0) / scarce - 1, 0, 1)
    if not plenty:
        return earlier
    near = _spread_out(keys, best > FAR, MOST_CANDIDATES)
    features, rivals, margins = features[near], rivals[near], margins[near]
    presence = plenty * _presence(frame, features, margins)
    worth = FITTED_WORTH if frame.fitted else BARE_WORTH
    pool = earlier
    for turn in range(ROUNDS if presence.any() else 0):
        if turn:
            margins = (added_logits(grafted(pool), features) - rivals[:, None]) / top
        chances = _chances(margins)
        sizes = chances.sum(axis=0)
        weights = worth * presence * (sizes - LEAST) / (sizes + 10)
        seen = np.flatnonzero(weights > 0.1)
        means = chances[:, seen].T @ features / sizes[seen, None]
        pool = _merged(earlier, means, len(head) + seen, weights[seen], worth)
    return pool


def added_logits(grafts: Grafts, features: Array) -> Array:
    return scores(np.column_stack([grafts.weights, grafts.bias]).astype(np.float32), features)


def rival_logits(head: Head, features: Array) -> tuple[Array, float]:
    """The logit to beat on each input, and how far it typically stands above the mean logit."""
    rivals, leads = np.zeros((2, len(features)), np.float32)
    for start in range(0, len(features), CHUNK):
        part = slice(start, start + CHUNK)
        logits = head.logits(features[part])
        rivals[part] = 0 if head.multi_label else logits.max(axis=1)
        leads[part] = np.abs(rivals[part] - logits.mean(axis=1))
    return rivals, float(leads.mean()) or 1.0


def _spread_out(keys: Array, eligible: Array, most: int) -> Array:
    """The positions of an even sample of the eligible inputs."""
    positions = np.flatnonzero(eligible)
    positions = positions[np.argsort(keys[positions], kind="stable")]
    return positions[np.linspace(0, len(positions) - 1, min(most, len(positions))).astype(int)]


def _chances(margins: Array) -> Array:
    """The chance that each input is of each added class, rather than of a known one."""
    chances = softmax(np.pad(margins - DOUBT, [(0, 0), (0, 1)]) / SOFTNESS)[:, :-1]
    return np.where(chances > 0.1, chances, 0).astype(np.float32)


def _presence(frame: Frame, features: Array, margins: Array) -> Array:
    """Whether each class is in the pool at all, from 0 to 1.

    A class that is absent still wins stray inputs of known classes. But the inputs that look
    most like those strays are then ordinary ones, which it loses. A real class wins them too.
    """
    inputs = frame.inputs(features)
    inputs = unit(inputs if frame.fitted else inputs - inputs.mean(axis=0))
    chances = _chances(margins)
    sizes = chances.sum(axis=0)
    likeness = (inputs @ (inputs.T @ chances) - chances) / np.maximum(sizes - chances, 1e-3)
    order = np.argsort(-likeness, axis=0)
    alike = np.arange(len(inputs))[:, None] < np.maximum(sizes, 3)
    held = (np.take_along_axis(margins, order, axis=0) * alike).sum(axis=0) / alike.sum(axis=0)
    held = np.clip(np.where(sizes > LEAST, held, -np.inf), -0.25, 0.1)
    # A pool that holds most of the added classes is likely to hold the others.
    held = held + 0.7 * (held.mean() - held)
    return np.clip((held - ABSENT) / (PRESENT - ABSENT), 0, 1)


def _merged(pool: Pool, means: Array, labels: Array, weights: Array, worth: float) -> Pool:
    """Add guesses, keeping one per class beside those of a teacher, whose weight is exactly 1."""
    sure = pool.weights == 1
    means = np.concatenate([pool.guesses[~sure], means])
    weights = np.concatenate([pool.weights[~sure], weights])
    labels, places = np.unique(np.concatenate([pool.labels[~sure], labels]), return_inverse=True)
    totals = np.bincount(places, weights, len(labels))
    means = class_sums(means * weights[:, None], places, len(labels)) / totals[:, None]
    return Pool(
        np.concatenate([pool.guesses[sure], means], dtype=np.float32),
        np.concatenate([pool.labels[sure], labels]),
        np.concatenate([pool.weights[sure], np.minimum(totals, worth)]),
        pool.background,
    )

"""Let a vision-language model pick examples out of unlabelled inputs."""

from dataclasses import replace

import numpy as np

from classgraft.core.auto.grafting import graft
from classgraft.core.auto.pool import added_logits, rival_logits
from classgraft.core.evidence import Evidence, Pool
from classgraft.core.head import Array, softmax, unit

MOST_PER_CLASS = 24
#: How far toward a class's text an input must lean, where 1 would be the text itself.
LEAST_LEAN = 0.25
#: The lead over the runner-up that a class's surest input needs, in standard deviations.
LEAST_LEAD = 0.15
SOFTNESS = 0.15
EVENING = 0.7


def shortlist(evidence: Evidence, features: Array, limit: int) -> Array:
    """Positions of at most `limit` of `features`: each added class picks its best in turn."""
    margins = added_logits(graft(evidence), features)
    margins -= rival_logits(evidence.head, features)[0][:, None]
    turns = np.full(len(features), len(features))
    for column in margins.T:
        order = np.argsort(-column, kind="stable")
        turns[order] = np.minimum(turns[order], np.arange(len(order)))
    return np.sort(np.argsort(turns, kind="stable")[:limit])


def learn_from_teacher(
    evidence: Evidence, features: Array, teacher_inputs: Array, teacher_classes: Array
) -> Pool:
    """Add the inputs that the teacher is surest of to the evidence's pool, as examples.

    `teacher_inputs` (n, k) embeds the same inputs as `features` (n, features), and
    `teacher_classes` (classes, k) the name of every class. Both have unit length.
    """
    labels, leads = _judged(teacher_inputs, teacher_classes, len(evidence.head))
    pool = evidence.pool or Pool.none(evidence.head.width)
    held = {row.tobytes() for row in pool.guesses}
    held |= {row.tobytes() for row in evidence.examples.features.astype(np.float32)}
    denied = zip(
        evidence.negatives.features.astype(np.float32), evidence.negatives.labels, strict=True
    )
    denied_pairs = {(row.tobytes(), int(label)) for row, label in denied}
    features = features.astype(np.float32)

    picks: list[int] = []
    for label in np.unique(labels[labels >= len(evidence.head)]):
        own = np.flatnonzero(labels == label)
        if leads[own].max() >= LEAST_LEAD:
            for pick in own[np.argsort(-leads[own])[:MOST_PER_CLASS]]:
                key = features[pick].tobytes()
                if key not in held and (key, label) not in denied_pairs:
                    held.add(key)
                    picks.append(pick)
    return replace(
        pool,
        guesses=np.concatenate([pool.guesses, features[picks]]),
        labels=np.concatenate([pool.labels, labels[picks]]),
        weights=np.concatenate([pool.weights, np.ones(len(picks))]),
    )


def _judged(inputs: Array, classes: Array, n_known: int) -> tuple[Array, Array]:
    """Each input's class, or -1 if it matches none, and that class's lead over the next."""
    matches = inputs @ classes.T
    matches -= matches.mean(axis=1, keepdims=True)
    perfect = 1 - classes @ classes.mean(axis=0)
    matched = matches.max(axis=1) > LEAST_LEAN * perfect[matches.argmax(axis=1)]
    matches = matches[matched] / (matches.std(axis=1).mean() + 1e-12)
    labels, leads = np.full(len(inputs), -1), np.zeros(len(inputs))
    if matched.any():
        matches = _in_company(_evened(matches, n_known), inputs[matched])
        second, best = np.partition(matches, -2, axis=1)[:, -2:].T
        labels[matched], leads[matched] = matches.argmax(axis=1), best - second
    return labels, leads


def _evened(matches: Array, n_known: int) -> Array:
    """Some names draw the inputs of similar classes too. Hold back those that win the most."""
    handicaps = np.zeros(matches.shape[1], matches.dtype)
    for _ in range(10):
        wins = np.log1p(softmax((matches - handicaps) / SOFTNESS)[:, n_known:].sum(axis=0))
        handicaps[n_known:] += 0.3 * (EVENING * (wins - wins.mean()) - handicaps[n_known:])
    return matches - handicaps


def _in_company(matches: Array, inputs: Array) -> Array:
    """Add how much each input looks like the others that went to each class."""
    looks, joint = unit(inputs - inputs.mean(axis=0)), matches
    for _ in range(3):
        chances = softmax(joint / SOFTNESS)
        likeness = looks @ (looks.T @ chances) - chances * np.square(looks).sum(axis=1)[:, None]
        joint = matches + 2 * likeness / (chances.sum(axis=0) - chances + 2)
    return joint

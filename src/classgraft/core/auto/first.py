"""Kernel ridge mapping, with examples as a second direction."""

import numpy as np

from classgraft.core.auto.grafting import graft
from classgraft.core.evidence import ClassStats, Evidence, Grafts, Pool
from classgraft.core.head import Array, Head, Transform, unit


def _scores(evidence: Evidence, features: Array) -> Array:
    grafts = graft(evidence)
    return evidence.head.extended(grafts.weights, grafts.bias).logits(features)


def _with_guesses(evidence: Evidence, features: Array, labels: Array) -> Pool:
    new = labels >= len(evidence.head)
    old = evidence.pool or Pool(features[:0], labels[:0], np.zeros(0), features[:0])
    return Pool(
        np.concatenate([old.guesses, features[new]]),
        np.concatenate([old.labels, labels[new]]),
        np.concatenate([old.weights, np.full(new.sum(), 0.25)]),
        features[:1000],
    )


def learn_pool(evidence: Evidence, features: Array) -> Pool:
    return _with_guesses(evidence, features, _scores(evidence, features).argmax(axis=1))


def shortlist(evidence: Evidence, features: Array, limit: int) -> Array:
    scores, n_known = _scores(evidence, features), len(evidence.head)
    return np.argsort(scores[:, :n_known].max(axis=1) - scores[:, n_known:].max(axis=1))[:limit]


def learn_from_teacher(
    evidence: Evidence, features: Array, teacher_inputs: Array, teacher_classes: Array
) -> Pool:
    return _with_guesses(evidence, features, (teacher_inputs @ teacher_classes.T).argmax(axis=1))

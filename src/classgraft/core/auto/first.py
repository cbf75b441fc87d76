"""Kernel ridge mapping, with examples as a second direction."""

import numpy as np

from classgraft.core.evidence import ClassStats, Evidence, Grafts, Pool
from classgraft.core.head import Array, Head, Transform, unit


def blend_words(name_vectors: Array, description_vectors: Array) -> Array:
    return unit(name_vectors + 0.5 * description_vectors)


def _precision(covariance: Array) -> Array:
    width = len(covariance)
    return np.linalg.inv(covariance + (np.trace(covariance) / width + 1e-6) * np.eye(width))


def fit_head(features: Array, labels: Array, n_classes: int) -> tuple[Transform, Head, ClassStats]:
    transform = Transform(root=bool(features.min() >= 0), unit_length=True)
    features = transform(features.astype(np.float32))
    means = np.stack([features[labels == c].mean(axis=0) for c in range(n_classes)])
    within = features - means[labels]
    covariance = within.T @ within / len(within)
    rows = means @ _precision(covariance)
    head = Head(rows.astype(np.float32), (-0.5 * (rows * means).sum(axis=1)).astype(np.float32))
    return transform, head, ClassStats(means, np.bincount(labels), covariance)


def _mix(evidence: Evidence) -> tuple[Array, Array]:
    n_known = len(evidence.head)
    mix, likeness = np.zeros((evidence.n_new, n_known)), np.zeros(evidence.n_new)
    for space in evidence.spaces:
        known, new = space.known.astype(float), space.new.astype(float)
        if known.min() >= 0:
            known, new = np.sqrt(known), np.sqrt(np.maximum(new, 0))
        centre = unit(known).mean(axis=0)
        known, new = unit(unit(known) - centre), unit(unit(new) - centre)
        gram = np.exp(2 * (known @ known.T - 1)) + 0.1 * np.eye(n_known)
        mix[space.members] = np.linalg.solve(gram, np.exp(2 * (known @ new.T - 1))).T
        likeness[space.members] = (new @ known.T).max(axis=1).clip(0, 1)
    return mix - mix.mean(axis=1, keepdims=True), likeness


def graft(evidence: Evidence) -> Grafts:
    head, n_known, n_new = evidence.head, len(evidence.head), evidence.n_new
    mix, likeness = _mix(evidence)
    features, labels = evidence.examples.features, evidence.examples.labels
    member = (labels == n_known + np.arange(n_new)[:, None]).astype(float)
    counts, sums = member.sum(axis=1), member @ features
    if evidence.pool is not None:
        pool = evidence.pool
        member = (pool.labels == n_known + np.arange(n_new)[:, None]) * pool.weights
        counts, sums = counts + member.sum(axis=1), sums + member @ pool.guesses
    reliability = 1 - (1 - likeness * n_known / (n_known + 10)) / (1 + counts)
    if evidence.stats is not None:
        mix += 1 / n_known
        means = (2 * mix @ evidence.stats.means + sums) / (2 + counts[:, None])
        mix *= 2 / (2 + counts[:, None])
        weights = means @ _precision(evidence.stats.covariance)
        return Grafts(weights, -0.5 * (weights * means).sum(1), mix, reliability, likeness < 0.3)
    rows = head.weights.astype(float)
    centred = rows - rows.mean(axis=0)
    length = np.linalg.norm(centred, axis=1).mean() * 0.85
    mix *= length / np.maximum(np.linalg.norm(mix @ centred, axis=1, keepdims=True), 1e-12)
    mix += 1 / n_known
    weights, bias = mix @ rows, mix @ head.bias
    for new in np.flatnonzero(counts):
        mean = sums[new] / counts[new]
        gap = head.logits(mean[None]).max() + 1 - weights[new] @ mean - bias[new]
        weights[new] += max(gap, 0) * mean / max(mean @ mean, 1e-12)
    return Grafts(weights, bias, mix, reliability, likeness < 0.3)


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

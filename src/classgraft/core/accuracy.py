"""Ranking scores and accuracy figures."""

from collections.abc import Iterable

import numpy as np

from classgraft.core.head import Array


def log_odds(logits: Array, column: int | Array, multi_label: bool = False) -> Array:
    """The log odds of one class, or of one per input. Unlike a probability, it never saturates."""
    own = np.arange(len(logits)), column
    if multi_label or logits.shape[1] == 1:
        return logits[own]
    others = logits.copy()
    others[own] = -np.inf
    peak = others.max(axis=1, keepdims=True)
    others -= peak
    return logits[own] - peak[:, 0] - np.log(np.exp(others, out=others).sum(axis=1))


def every_log_odds(logits: Array, multi_label: bool = False) -> Array:
    """`log_odds` for all classes at once, (inputs, classes)."""
    if multi_label or logits.shape[1] == 1:
        return logits
    winners = np.arange(len(logits)), logits.argmax(axis=1)
    # The winner would cancel itself out of the total, so its rivals are summed afresh.
    of_winners = log_odds(logits, winners[1])
    result = logits - logits[winners][:, None]
    rivals = np.exp(result)
    np.subtract(rivals.sum(axis=1, keepdims=True), rivals, out=rivals)
    rivals[winners] = 1
    result -= np.log(rivals, out=rivals)
    result[winners] = of_winners
    return result


def top_columns(scores: Array, count: int) -> Array:
    """Positions of the `count` largest along the last axis, largest first."""
    if count == 1:
        return scores.argmax(axis=-1)[..., None]
    return np.argsort(-scores, axis=-1, kind="stable")[..., :count]


def aucs(own: Array, labels: Array, n_classes: int, blocks: Iterable[Array]) -> Array:
    """Per class, the chance that one of its inputs outscores another input. Ties count half.

    `own` (inputs,) is each input's score for its class. `blocks` hold every score once, each as
    (n_classes, some inputs), so that they need never be in memory together.
    """
    counts, lost = np.bincount(labels, minlength=n_classes), np.zeros(n_classes)
    positives = np.split(own[np.lexsort((own, labels))], counts.cumsum()[:-1])
    for block in blocks:
        for label, (ranked, scores) in enumerate(zip(positives, block, strict=True)):
            lost[label] += np.sum([ranked.searchsorted(scores, side) for side in ("left", "right")])
    # That counted each loss twice, and a class's inputs lose half of the pairs among themselves.
    lost, pairs = (lost - counts**2) / 2, counts * (len(labels) - counts)
    return np.divide(pairs - lost, pairs, out=np.full(n_classes, np.nan), where=pairs > 0)


def class_accuracies(answers: Array, labels: Array, n_classes: int) -> Array:
    """Percent right per class, (n_classes,). NaN where a class has no inputs."""
    counts = np.bincount(labels, minlength=n_classes)
    right = np.bincount(labels, answers == labels, n_classes)
    return np.divide(100 * right, counts, out=np.full(n_classes, np.nan), where=counts > 0)


def class_mean(accuracies: Array) -> float | None:
    """The mean over classes that have inputs, or None where none has."""
    measured = accuracies[~np.isnan(accuracies)]
    return float(measured.mean()) if len(measured) else None

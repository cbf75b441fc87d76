"""Ranking scores and accuracy figures."""

import numpy as np

from classgraft.core.head import Array


def log_odds(logits: Array, column: int, multi_label: bool = False) -> Array:
    """The log odds of one class, (inputs,). Unlike a probability, it does not round to 0 or 1."""
    if multi_label or logits.shape[1] == 1:
        return logits[:, column]
    others = logits.copy()
    others[:, column] = -np.inf
    peak = others.max(axis=1, keepdims=True)
    others -= peak
    return logits[:, column] - peak[:, 0] - np.log(np.exp(others, out=others).sum(axis=1))


def every_log_odds(logits: Array, multi_label: bool = False) -> Array:
    """`log_odds` for all classes at once, (inputs, classes)."""
    if multi_label or logits.shape[1] == 1:
        return logits
    rows, winners = np.arange(len(logits)), logits.argmax(axis=1)
    relative = logits - logits[rows, winners, None]
    odds = np.exp(relative)
    # The winner would cancel itself out of the total, so its rivals are summed afresh.
    totals = odds.sum(axis=1, keepdims=True) - odds
    totals[rows, winners] = 1
    result = relative - np.log(totals)
    swapped = relative.copy()
    swapped[rows, winners], swapped[:, 0] = relative[:, 0], 0
    result[rows, winners] = log_odds(swapped, 0)
    return result


def top_columns(scores: Array, count: int) -> Array:
    """Positions of the `count` largest along the last axis, largest first."""
    if count == 1:
        return scores.argmax(axis=-1)[..., None]
    return np.argsort(-scores, axis=-1, kind="stable")[..., :count]


def auc(scores: Array, positive: Array) -> float:
    """The chance that a positive outscores a negative. Ties count half."""
    negatives, positives = np.sort(scores[~positive]), scores[positive]
    if not len(negatives) or not len(positives):
        return float("nan")
    beaten = np.searchsorted(negatives, positives, "left")
    not_lost = np.searchsorted(negatives, positives, "right")
    return float((beaten + not_lost).mean() / 2 / len(negatives))


def class_accuracies(answers: Array, labels: Array, n_classes: int) -> Array:
    """Percent right per class, (n_classes,). NaN where a class has no inputs."""
    counts = np.bincount(labels, minlength=n_classes)
    right = np.bincount(labels, answers == labels, n_classes)
    return np.divide(100 * right, counts, out=np.full(n_classes, np.nan), where=counts > 0)


def class_mean(accuracies: Array) -> float | None:
    """The mean over classes that have inputs, or None where none has."""
    measured = accuracies[~np.isnan(accuracies)]
    return float(measured.mean()) if len(measured) else None

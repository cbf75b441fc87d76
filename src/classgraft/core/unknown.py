"""A row that wins wherever no class stands out. docs/editing.md gives the method."""

from collections.abc import Iterator

import numpy as np

from classgraft.core.evidence import Examples, Grafts
from classgraft.core.head import Array, Head, sigmoid
from classgraft.core.rows import class_shares, constant_direction

RIDGE = 0.4
#: How far an example of no class lifts the row, as a share of the mean top logit.
LIFT = 0.4
MOST_SOLVED = 1024
#: A call is close if its margin is under a quarter of the median, or it is wrong. About this
#: share of fresh inputs are, and of those that the model was trained on.
CLOSE, OF_FRESH, OF_MEMORISED = 0.25, 0.1, 0.01
#: The log odds that inputs are training data, before they are seen.
SUSPICION = -4
#: Near the threshold, fresh inputs score this many standard deviations lower than training data.
DOUBT = 1.5


def unknown_row(
    rivals: Head, inputs: Examples, welcome: Array, strangers: Array, max_loss: float
) -> Grafts:
    """Return the row, with its mix of the `rivals`' rows, that costs `inputs` `max_loss` points.

    Their labels number the rivals, or are -1. `welcome` (n, features) are examples of added
    classes, and `strangers` examples of no class: both turn the row, but set no threshold.
    """
    welcome, strangers = welcome[:MOST_SOLVED], strangers[:MOST_SOLVED]
    features = np.concatenate([strangers, welcome, inputs.features]).astype(np.float64)
    answers, tops, _, rest = _standings(rivals, features)
    given = slice(len(strangers) + len(welcome), None)

    # The row aims halfway between the winner and the rest, which evens out the classes.
    targets = (tops + rest) / 2
    # An added class wins by less than a known one, and must keep the same distance.
    targets[: given.start] = tops[: given.start] - (tops - targets)[given].mean()
    if n := len(strangers):
        weights, _ = _regressed(features[n:], targets[n:], len(welcome) + MOST_SOLVED)
        untaught = (features[:n] - features[n:].mean(axis=0)) @ weights + targets[n:].mean()
        targets[:n] = untaught + LIFT * tops[given].mean()
    weights, held_out = _regressed(features, targets, given.start + MOST_SOLVED)

    constant = None if rivals.has_bias else constant_direction(features[given][:MOST_SOLVED])
    gaps = (tops - held_out)[given]
    if constant is not None:
        gaps = gaps / np.maximum(features[given] @ constant, 1e-6)
    gaps = gaps - DOUBT * memorised(rivals, inputs) * tops[given].std()
    level = threshold(gaps, inputs.labels, answers[given], max_loss / 100)

    weights, bias = weights + rivals.mean_row, float(rivals.bias.mean()) + level
    if constant is not None:
        weights, bias = weights + level * constant, 0
    return Grafts(
        weights[None], np.array([bias], float), np.full((1, len(rivals)), 1 / len(rivals))
    )


def memorised(rivals: Head, inputs: Examples) -> float:
    """The chance that these are the model's training inputs, judged by how sure it is of them."""
    if len(rivals) < 2:
        return 0
    answers, tops, seconds, _ = _standings(rivals, inputs.features)
    is_wrong = (inputs.labels >= 0) & (inputs.labels != answers)
    is_close = (tops - seconds < CLOSE * np.median(tops - seconds)) | is_wrong
    ratios = np.where(is_close, OF_MEMORISED / OF_FRESH, (1 - OF_MEMORISED) / (1 - OF_FRESH))
    return float(sigmoid(SUSPICION + np.log(ratios).sum()))


def _standings(rivals: Head, features: Array) -> Iterator[Array]:
    """Each input's answer, its top two logits, and all but the top pooled, less its mean logit."""
    parts = []
    for block in rivals.logits_in_blocks(features):
        logits = block - block.mean(axis=1, keepdims=True, dtype=np.float64)
        answers, tops = logits.argmax(axis=1), logits.max(axis=1)
        logits[np.arange(len(logits)), answers] = -np.inf if len(rivals) > 1 else tops
        seconds = logits.max(axis=1)
        rest = seconds + np.log(np.exp(logits - seconds[:, None]).sum(axis=1))
        parts.append((answers, tops, seconds, rest))
    return map(np.concatenate, zip(*parts, strict=True))


def _regressed(features: Array, targets: Array, count: int) -> tuple[Array, Array]:
    """Ridge weights from the first `count` inputs, and each input's score if it were left out."""
    centre, level = features[:count].mean(axis=0), targets[:count].mean()
    centred = features[:count] - centre
    gram = centred @ centred.T
    inverse = np.linalg.inv(gram + (RIDGE * gram.diagonal().mean() + 1e-20) * np.eye(len(gram)))
    duals = inverse @ (targets[:count] - level)
    weights = duals @ centred
    scores = features @ weights
    # The intercept takes its own share of each input's leverage.
    free = np.maximum(inverse.diagonal() - inverse.sum() / len(gram) ** 2, 1e-30)
    scores[:count] = targets[:count] - duals / free - level + centre @ weights
    return weights, scores


def threshold(gaps: Array, labels: Array, answers: Array, share: float) -> float:
    """The gap under which fresh inputs lose `share` of their mean accuracy."""
    labels = np.where(labels < 0, answers, labels)
    # An input that is answered wrongly has nothing to lose.
    order = np.argsort(gaps)
    order = order[(labels == answers)[order]] if (labels == answers).any() else order
    # These are the plotting positions that make a quantile as likely too high as too low.
    shares = class_shares(labels)[order] / len(np.unique(labels))
    chances = (np.cumsum(shares) - shares / 3) * len(gaps) / (len(gaps) + 1 / 3)
    below = np.log(np.clip(share / chances[0], 0.05, 1))
    return float(np.interp(share, chances, gaps[order]) + below * gaps.std() / 3)

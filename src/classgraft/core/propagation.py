"""Rows from a few marks among many unlabelled inputs. docs/studio.md explains the method.

Marks spread to their neighbours (Zhu and Ghahramani 2002), and ridge regression fits a row to
the result. Most inputs are not of the class, so their scores say where its threshold belongs.
"""

from typing import Any

import numpy as np

from classgraft.core.decision import Contest
from classgraft.core.evidence import Evidence, Grafts
from classgraft.core.head import Array, sigmoid
from classgraft.core.sampling import shuffle_keys

FOLDS = 8
# Chosen on the first two sets of `python -m benchmarks.studio DATA`, and on tasks like them.
NEIGHBOURS = 5
SOFTENING = 5  # The larger, the less whitening evens out the features before neighbours are found.
STEPS, DECAY = 15, 0.9  # How far a mark spreads, and what each step keeps of it.
WRONG = 0.3  # The weight of a wrong mark, where a right one has 1.
WORDS = 0.08  # The weight of one standard deviation in the score from words.
RIDGE = 0.3  # In units of the inputs' total variance, as SOFTENING is.
STRANGER = 0.2  # An input that marks reach less than this counts as not of the class.
DEVIATIONS, LEVEL = 1.3, 0.4  # The threshold, in deviations of strangers and in members' scores.
BEST_MATCHES = 0.02  # The share of the inputs that a class with no right mark takes.
STEEPNESS = 2  # How far the mean stranger falls short, in leads of the best known logit.
CERTAINTY = 3  # The log odds of being of the class that a margin of one such lead stands for.


class Graph:
    """The pool and the marked inputs, each joined to its nearest, and their ridge regression.

    `start` has a row for every added class, and those in `members` are made again. `labels` (n,)
    has each input's class, or -1.
    """

    def __init__(self, evidence: Evidence, start: Grafts, members: Array) -> None:
        head, right, wrong = evidence.head, evidence.examples, evidence.negatives
        self._head, self._start, self._members = head, start, members
        assert evidence.pool is not None
        features = np.concatenate([right.features, wrong.features, evidence.pool], dtype="f4")
        _, first, nodes = np.unique(shuffle_keys(features), return_index=True, return_inverse=True)
        rights, wrongs, _ = np.split(nodes, np.cumsum([len(right), len(wrong)]))
        inputs, classes = features[first], len(head) + members
        self.labels, marks = np.full(len(first), -1), np.zeros((len(first), len(members)))
        self.labels[rights] = right.labels
        np.add.at(marks, rights, right.labels[:, None] == classes)
        np.subtract.at(marks, wrongs, wrong.labels[:, None] == classes)
        self._marks = np.sign(marks)

        known, self._added = head.logits(inputs), inputs @ start.weights.T + start.bias
        self._means = known.mean(axis=1)
        self._lead = np.mean(known.max(axis=1) - self._means) or 1
        known[:, list(evidence.retired)] -= 2 * self._lead
        self._best, self._peaks = known.argmax(axis=1), known.max(axis=1)
        others = np.delete(self._added, members, axis=1).max(axis=1, initial=-np.inf)
        rivals = np.maximum(self._peaks, others) * (not head.multi_label)
        self._gaps = rivals[:, None] - self._added[:, members]
        crowd = np.log(np.exp(known - self._peaks[:, None]).sum(axis=1, keepdims=True))
        words = -self._gaps - crowd * (not head.multi_label)
        self._words = (words - words.mean(axis=0)) / (words.std(axis=0) + 1e-20)

        self._centre = inputs.mean(axis=0) * head.has_bias
        self._inputs = inputs - self._centre
        self._size = float(inputs.var(axis=0).sum()) + 1e-20
        gram = (self._inputs @ self._inputs.T).astype(np.float64) / self._size
        self._links = _links(gram - gram.mean(axis=0) - gram.mean(axis=1)[:, None] + gram.mean())
        self._inverse = _inverse(gram + head.has_bias, RIDGE)

    def grafts(self) -> Grafts:
        duals = self._inverse @ self._changes(self._marks)
        change = duals.T.astype(np.float32) @ self._inputs / self._size
        weights, bias = self._start.weights.copy(), self._start.bias.copy()
        weights[self._members] += change
        bias[self._members] += duals.sum(axis=0) * self._head.has_bias - change @ self._centre
        return Grafts(weights, bias, self._start.mix)

    def held_out(self) -> Contest:
        """How each input fares against rows that were made without it, and without its mark."""
        is_right = self._marks > 0
        folds = np.where(is_right, is_right.cumsum(axis=0) % FOLDS, -1)
        changes = self._left_out(self._changes(self._marks))
        for fold in np.unique(folds[is_right]):
            unmarked = self._left_out(self._changes(self._marks * (folds != fold)))
            changes[folds == fold] = unmarked[folds == fold]
        logits, head = self._added.copy(), self._head
        logits[:, self._members] += changes
        classes = len(head) + np.arange(logits.shape[1])
        centres = None if head.has_bias else self._means
        return Contest.between(self._best, self._peaks, logits, classes, centres=centres)

    def _changes(self, marks: Array) -> Array:
        """What each input's logits should gain, (n, members)."""
        is_of_another = (self.labels >= 0)[:, None] & (self._marks == 0)
        is_free = (marks == 0) & (~is_of_another | self._head.multi_label)
        spread = given = np.where(marks < 0, -WRONG, marks)
        for _ in range(STEPS):
            spread = np.where(is_free, DECAY * (self._links @ spread), given)
        shares, strangers = np.maximum(spread, 0), (spread < STRANGER) + 1e-9

        def threshold(scores: Array) -> tuple[Array, Array]:
            """The strangers' mean score, and how far above it the class begins."""
            level = (shares * scores).sum(axis=0) / (shares.sum(axis=0) + 1)
            mean = np.average(scores, 0, strangers)
            deviation = np.sqrt(np.average(np.square(scores - mean), 0, strangers))
            return mean, DEVIATIONS * deviation + LEVEL * level

        targets = spread + WORDS * self._words
        height = np.maximum(threshold(self._left_out(targets))[1], WORDS / 4)
        changes = self._gaps + STEEPNESS * self._lead * targets / height
        # No row follows the best known logit exactly, so the threshold is set on true margins.
        margins = self._left_out(changes) - self._gaps
        by_words = np.quantile(margins, 1 - BEST_MATCHES, axis=0)
        return changes - np.where(shares.any(axis=0), sum(threshold(margins)), by_words)

    def _left_out(self, targets: Array) -> Array:
        """What the regression gives each input when it is fitted to all the others."""
        return targets - self._inverse @ targets / np.diag(self._inverse)[:, None]


def chances(margins: Array, lead: float) -> Array:
    """Roughly how likely each input is to be of a class, from the margin of its row."""
    return sigmoid(CERTAINTY * margins / (lead or 1))


def _inverse(gram: Array, ridge: float) -> Array:
    return np.linalg.inv(gram + ridge * np.eye(len(gram)))


def _links(gram: Array) -> Any:
    """Each input's weights on its neighbours, which add up to 1, as a sparse matrix (n, n)."""
    from scipy.sparse import csr_array

    gram = np.eye(len(gram)) - SOFTENING * _inverse(gram, SOFTENING)
    lengths = np.sqrt(np.abs(np.diag(gram))) + 1e-20
    cosines = gram / lengths / lengths[:, None]
    np.fill_diagonal(cosines, -1)
    count = min(NEIGHBOURS, len(gram) - 1)
    pairs = np.arange(len(gram)).repeat(count), np.argpartition(-cosines, count)[:, :count].ravel()
    links = csr_array((np.maximum(cosines[pairs], 1e-3) ** 2, pairs), gram.shape)
    links += links.T
    return (links / links.sum(axis=1)[:, None]).tocsr()

"""Few-shot fine-tuning of the added rows (section 4.2)."""

from dataclasses import replace

import numpy as np

from classgraft.core.head import Array, Head
from classgraft.core.paper.descent import RAdam, descend
from classgraft.core.paper.softmax import cross_entropy
from classgraft.errors import InputError

PAPER_RATE = 1e-5
#: By default, the most that one step moves a typical example's logit. Chosen on held-out known
#: classes, where accuracy is level from 0.1 to 3.
LOGIT_STEP = 1.0


def fine_tune(
    head: Head,
    n_known: int,
    features: Array,
    labels: Array,
    *,
    lr: float | None = None,
    seed: int = 0,
) -> Head:
    """Train the rows from `n_known` on, and leave the others as they are.

    `features` is (n, width), and `labels` (n,) numbers all classes. Without `lr`, the rate
    follows the scale of the features.
    """
    if not len(labels):
        return head
    trainer = RowTrainer(head, n_known, features, labels, lr)
    descend(lambda batch: trainer.step(features[batch], labels[batch]), labels, seed)
    return trainer.trained_head()


class RowTrainer:
    """RAdam on a head's added rows. The examples set the default rate and the competing rows."""

    def __init__(
        self, head: Head, n_known: int, features: Array, labels: Array, lr: float | None
    ) -> None:
        if lr is not None and not 0 < lr < np.inf:
            raise InputError(f"The learning rate is {lr}. Pass a positive number, or none.")
        self.head, self.n_known = head, n_known
        # In the paper the new classes compete among themselves. The known rows join them where
        # that cannot work: with a single new class, or with examples of known classes.
        alone = head.multi_label or (len(head) - n_known > 1 and labels.min() >= n_known)
        self.first = n_known if alone else 0
        # Adam moves every weight alike, so a step moves a logit by the features' absolute sum.
        # The default divides that out, and weighs the bias as one more feature.
        self.scales = np.ones(head.width + 1, np.float32)
        if lr is None:
            self.scales[:-1] = np.abs(features).sum(axis=1, dtype=np.float64).mean() or 1
            self.scales[-1] = head.width
        self.rows = np.column_stack([head.weights[self.first :], head.bias[self.first :]])
        self.rows = self.rows.astype(np.float32) * self.scales
        self.added = slice(n_known - self.first, None)
        self.optimiser = RAdam(self.rows[self.added], lr or LOGIT_STEP)

    def step(self, features: Array, labels: Array) -> float:
        """Train on one batch, and return its loss."""
        inputs = self._inputs(features)
        loss, gradient = self._loss(inputs, labels)
        self.optimiser.step(gradient[:, self.added].T @ inputs)
        return loss

    def feature_gradient(self, features: Array, labels: Array) -> Array:
        """Return the gradient of a batch's loss by its `features`, in their shape."""
        _, gradient = self._loss(self._inputs(features), labels)
        return gradient @ self.rows[:, :-1] / self.scales[:-1]

    def trained_head(self) -> Head:
        head, rows = self.head, self.rows[self.added] / self.scales
        known = replace(head, weights=head.weights[: self.n_known], bias=head.bias[: self.n_known])
        return known.extended(rows[:, :-1], rows[:, -1])

    def _inputs(self, features: Array) -> Array:
        bias_input = np.full(len(features), self.head.has_bias, np.float32)
        return np.column_stack([features.astype(np.float32), bias_input]) / self.scales

    def _loss(self, inputs: Array, labels: Array) -> tuple[float, Array]:
        logits, columns = inputs @ self.rows.T, labels - self.first
        if not self.head.multi_label:
            return cross_entropy(logits, columns)
        present = columns[:, None] == np.arange(logits.shape[1])
        loss = np.logaddexp(0, np.where(present, -logits, logits)).sum(axis=1).mean()
        return float(loss), (self.head.probabilities(logits) - present) / len(labels)

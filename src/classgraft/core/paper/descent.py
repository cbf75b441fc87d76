"""RAdam, and the loop that runs an optimiser until its loss reaches a plateau."""

import math
from collections import deque
from collections.abc import Callable
from statistics import fmean

import numpy as np

from classgraft.core.head import Array
from classgraft.errors import InputError

BATCH = 8
#: A fall in the loss that is too small to count, and a loss too small to lower.
MIN_GAIN, MIN_LOSS = 0.001, 0.01
#: A plateau lasts at least this long. RAdam starts slowly, and an epoch may be a single step.
PATIENCE_EPOCHS, PATIENCE_STEPS = 3, 50
MAX_EPOCHS = 1000
#: Nothing opposes examples of a single class, whose row would grow until it won every input.
#: So they stop at even odds, judged on the last few batches.
EVEN_ODDS, RECENT_BATCHES = math.log(2), 3


def descend(
    step: Callable[[Array], float], labels: Array, seed: int, max_epochs: int = MAX_EPOCHS
) -> None:
    """Call `step` on seeded batches of example numbers, until the loss it returns levels off."""
    random = np.random.default_rng(seed)
    starts = range(0, len(labels), BATCH)
    patience = max(PATIENCE_EPOCHS, math.ceil(PATIENCE_STEPS / len(starts)))
    unopposed = labels.min() == labels.max()
    recent: deque[float] = deque(maxlen=min(RECENT_BATCHES, len(starts)))
    best, best_epoch = math.inf, 0
    for epoch in range(max_epochs):
        order, loss = random.permutation(len(labels)), 0.0
        for start in starts:
            batch = order[start : start + BATCH]
            recent.append(step(batch))
            if not math.isfinite(recent[-1]):
                raise InputError("Fine-tuning diverged. Pass a smaller learning rate, or none.")
            if unopposed and len(recent) == recent.maxlen and fmean(recent) < EVEN_ODDS:
                return
            loss += recent[-1] * len(batch) / len(labels)
        if loss < best - MIN_GAIN:
            best, best_epoch = loss, epoch
        if loss < MIN_LOSS or epoch - best_epoch >= patience:
            return


class RAdam:
    """Rectified Adam (Liu et al. 2020), with PyTorch's defaults. It changes `values` in place."""

    MEAN_DECAY, SQUARE_DECAY, EPSILON = 0.9, 0.999, 1e-8

    def __init__(self, values: Array, lr: float) -> None:
        self.values, self.lr = values, lr
        self.mean, self.square = np.zeros_like(values), np.zeros_like(values)
        self.steps = 0

    def step(self, gradient: Array) -> None:
        self.steps += 1
        self.mean += (1 - self.MEAN_DECAY) * (gradient - self.mean)
        self.square += (1 - self.SQUARE_DECAY) * (gradient * gradient - self.square)
        rate = self.lr / (1 - self.MEAN_DECAY**self.steps)
        faded = self.SQUARE_DECAY**self.steps
        limit = 2 / (1 - self.SQUARE_DECAY) - 1
        span = limit - 2 * self.steps * faded / (1 - faded)
        if span <= 5:
            # Too few gradients so far to trust their variance.
            self.values -= rate * self.mean
            return
        rectifier = (span - 4) * (span - 2) * limit / ((limit - 4) * (limit - 2) * span)
        rate *= math.sqrt(rectifier * (1 - faded))
        self.values -= rate * self.mean / (np.sqrt(self.square) + self.EPSILON)

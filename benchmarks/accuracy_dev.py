"""Development tasks, made of known classes alone. The method's constants are chosen on these.

A quarter of a task's known classes play the new ones, and a head is trained on the rest. Folds 0
and 1 draw them one by one. Folds 2 and 3 draw runs of neighbours in the class list, which are often
relatives, so that a new class may have no close relative left.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from benchmarks.tasks import Rows, Task, load_task
from classgraft.core.head import Array

ROWS_PER_NEW_CLASS = 30
RUN = 4


def train_lbfgs(
    rows: Rows, decay: float = 2e-5, balanced: bool = False, start: Array | float = 0
) -> tuple[Array, Array]:
    """A softmax head whose logits add to `start`. `decay` is relative to the features' variance."""
    centre, spread = rows.features.mean(axis=0), np.sqrt(rows.features.var(axis=0).sum())
    features = np.c_[(rows.features - centre) / spread, np.ones(len(rows), np.float32)]
    targets = np.eye(rows.labels.max() + 1, dtype=np.float32)[rows.labels]
    shares = targets @ (1 / targets.sum(axis=0)) if balanced else np.ones(len(rows), np.float32)
    shares = shares[:, None] / shares.sum()

    def loss(flat: Array) -> tuple[float, Array]:
        head = flat.reshape(targets.shape[1], -1)
        log_p = log_softmax(features @ head.T.astype(np.float32) + start, axis=1)
        gradient = (shares * (np.exp(log_p) - targets)).T @ features + decay * head
        return decay / 2 * flat @ flat - (shares * log_p * targets).sum(), gradient.ravel()

    zeros = np.zeros(targets.shape[1] * features.shape[1])
    found = minimize(loss, zeros, jac=True, method="L-BFGS-B", options={"maxiter": 60})
    head = found.x.reshape(targets.shape[1], -1)
    weights = head[:, :-1] / spread
    return weights, head[:, -1] - weights @ centre


def train_adam(rows: Rows, epochs: int = 50, rate: float = 1e-3) -> tuple[Array, Array]:
    """A softmax head from random rows, with Adam and no weight decay."""
    random = np.random.default_rng(0)
    features = np.c_[rows.features, np.ones(len(rows), np.float32)]
    targets = np.eye(rows.labels.max() + 1, dtype=np.float32)[rows.labels]
    shape = targets.shape[1], features.shape[1]
    head = (random.uniform(-1, 1, shape) / np.sqrt(shape[1])).astype(np.float32)
    first, second, step = np.zeros_like(head), np.zeros_like(head), 0
    for _ in range(epochs):
        for batch in np.array_split(random.permutation(len(rows)), len(rows) // 64):
            errors = softmax(features[batch] @ head.T, axis=1) - targets[batch]
            gradient = errors.T @ features[batch] / len(batch)
            step += 1
            first += 0.1 * (gradient - first)
            second += 0.001 * (gradient**2 - second)
            scale = np.sqrt(second / (1 - 0.999**step)) + 1e-8
            head -= rate / (1 - 0.9**step) * first / scale
    return head[:, :-1], head[:, -1]


def load_dev_task(data: Path | str, name: str, fold: int, cache: Path) -> Task:
    """The task of that name without its new classes. `fold` runs from 0 to 3."""
    sets, backbone, kind = name.split("/")
    base, _, other = sets.partition("+")
    stored = backbone.removesuffix("-adam")
    task = load_task(data, f"{other or base}/{stored}/{kind}")
    task = _hold_out(task, fold, share=4 if len(task.train) else 10)
    if other:
        task = load_task(data, f"{base}/{stored}/{kind}").with_new_classes_of(task)
    elif len(task.train):
        file = cache / f"{base}-{backbone}-{fold}.npz"
        if not file.exists():
            train = train_lbfgs if backbone == stored else train_adam
            cache.mkdir(parents=True, exist_ok=True)
            np.savez(file, *(part.astype(np.float32) for part in train(task.train)))
        weights, bias = np.load(file).values()
        task = replace(task, weights=weights, bias=bias)
    return replace(task, name=name)


def _hold_out(task: Task, fold: int, share: int) -> Task:
    runs = np.arange(task.n_known) // (1 if fold < 2 else RUN)
    held = np.random.default_rng(0).permutation(runs[-1] + 1)[runs] % share == fold
    order, n_known = np.argsort(held, kind="stable"), int((~held).sum())
    train, test = (
        replace(rows, labels=np.argsort(order)[rows.labels])
        for rows in (task.train, task.test_known)
    )
    both = test + train
    new = [np.flatnonzero(both.labels == c)[:ROWS_PER_NEW_CLASS] for c in range(n_known, len(held))]
    return replace(
        task,
        classes=[task.classes[c] for c in order],
        knowledge=task.knowledge[order],
        weights=task.weights[~held],
        bias=task.bias[~held],
        train=train[train.labels < n_known],
        test_known=test[test.labels < n_known],
        test_new=both[np.concatenate(new)],
    )

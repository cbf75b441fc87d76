"""Kernel logistic regression that corrects given logits."""

from collections import deque
from collections.abc import Callable

import numpy as np

from classgraft.core.head import Array

_REMEMBERED, _MOST_STEPS, _LEAST_GAIN = 10, 15_000, 1e-10


def corrections(
    kernel: Array, ridges: Array, logits: Array, own: Array, weights: Array, multi_label: bool
) -> Array:
    """The duals (n, added) for which `logits + kernel @ duals` has the least loss.

    `own` (n, added) marks each input's class, and `weights` (n,) weigh the inputs. `ridges` has
    an entry per class. An input of no class belongs to one more, whose logit is zero.
    """
    root = np.linalg.cholesky((kernel + kernel.T) / 2 + 1e-6 * np.eye(len(kernel)))
    reach, weights = 1 / np.sqrt(ridges), weights[:, None]

    def loss(steps: Array) -> tuple[float, Array]:
        moved = logits + root @ steps * reach
        if multi_label:
            totals = np.logaddexp(moved, 0)
        else:
            peaks = moved.max(axis=1, keepdims=True, initial=0)
            totals = np.exp(moved - peaks).sum(axis=1, keepdims=True) + np.exp(-peaks)
            totals = peaks + np.log(totals)
        value = (weights * totals).sum() - (weights * moved)[own].sum() + np.vdot(steps, steps) / 2
        return value, root.T @ (weights * (np.exp(moved - totals) - own)) * reach + steps

    return np.linalg.solve(root.T, _least(loss, np.zeros(own.shape)) * reach)


def _least(loss: Callable[[Array], tuple[float, Array]], point: Array) -> Array:
    """L-BFGS (Nocedal and Wright, algorithm 7.4) for a strongly convex loss and its slope.

    Importing SciPy's takes longer than all the rest of a small `refine`.
    """
    (value, slope), past = loss(point), deque[tuple[Array, Array, float]](maxlen=_REMEMBERED)
    scale = 1 / max(float(np.linalg.norm(slope)), 1)
    for _ in range(_MOST_STEPS):
        step, shares = -slope, []
        for move, turn, curvature in reversed(past):
            shares.append(np.vdot(move, step) / curvature)
            step -= shares[-1] * turn
        step *= scale
        for move, turn, curvature in past:
            step += (shares.pop() - np.vdot(turn, step) / curvature) * move
        # Where the full step promises next to nothing, rounding would decide the search.
        if not (gain := -float(np.vdot(slope, step))) > _LEAST_GAIN * max(value, 1):
            return point + step
        while (tried := loss(point + step))[0] > value - 1e-4 * gain:
            step, gain = step / 2, gain / 2
        turn = tried[1] - slope
        past.append((step, turn, float(np.vdot(step, turn))))
        point, (value, slope), scale = point + step, tried, past[-1][2] / np.vdot(turn, turn)
    return point

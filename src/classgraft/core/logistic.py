"""Kernel logistic regression that corrects given logits."""

from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from classgraft.core.head import Array

_thread_pools = cache(ThreadpoolController)


def corrections(
    kernel: Array, ridges: Array, logits: Array, own: Array, weights: Array, multi_label: bool
) -> Array:
    """The duals (n, added) for which `logits + kernel @ duals` has the least loss.

    `own` (n, added) marks each input's class, and `weights` (n,) weigh the inputs. `ridges` has
    an entry per class. An input of no class belongs to one more, whose logit is zero.
    """
    from scipy.linalg import solve_triangular
    from scipy.optimize import minimize

    root = np.linalg.cholesky((kernel + kernel.T) / 2 + 1e-6 * np.eye(len(kernel)))
    reach, weights = 1 / np.sqrt(ridges), weights[:, None]

    def loss(flat: Array) -> tuple[float, Array]:
        steps = flat.reshape(own.shape)
        moved = logits + root @ steps * reach
        if multi_label:
            totals = np.logaddexp(moved, 0)
        else:
            peaks = moved.max(axis=1, keepdims=True, initial=0)
            totals = np.exp(moved - peaks).sum(axis=1, keepdims=True) + np.exp(-peaks)
            totals = peaks + np.log(totals)
        value = (weights * totals).sum() - (weights * moved)[own].sum() + flat @ flat / 2
        slopes = root.T @ (weights * (np.exp(moved - totals) - own)) * reach + steps
        return value, slopes.ravel()

    # NumPy and SciPy each bring their own threads, which spin against each other in small steps.
    with _thread_pools().limit(limits=1, user_api="blas"):
        start, options = np.zeros(own.size), {"ftol": 1e-10}
        found = minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x
    return solve_triangular(root, found.reshape(own.shape) * reach, trans="T", lower=True)

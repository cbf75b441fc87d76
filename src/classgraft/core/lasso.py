"""The Lasso of every new class at once, on the Gram matrix that they share."""

import warnings

import numpy as np

from classgraft.core.head import Array
from classgraft.errors import ClassgraftWarning


def lasso(known: Array, new: Array, alpha: float, *, positive: bool = False) -> Array:
    """Return the mix (new, known) that scikit-learn's `Lasso` finds for each row of `new`."""
    known = known - known.mean(axis=1, keepdims=True, dtype=np.float64)
    new = new - new.mean(axis=1, keepdims=True, dtype=np.float64)
    penalty = alpha * known.shape[1]
    _, singular, axes = np.linalg.svd(known.T, full_matrices=False)
    rho = max(np.sqrt(penalty) * (known**2).sum(axis=1).mean(), 1e-12)
    shrink = singular**2 / (singular**2 + rho)
    target = new @ known.T
    mix, dual = np.zeros_like(target), np.zeros_like(target)
    for step in range(20_000):
        right = target / rho + mix - dual
        dual += right - (right @ axes.T * shrink) @ axes
        mix = dual - np.clip(dual, -np.inf if positive else -penalty / rho, penalty / rho)
        dual -= mix
        if step % 20 == 0:
            residual = new - mix @ known
            pull = residual @ known.T
            worst = (pull if positive else np.abs(pull)).max(axis=1, initial=1e-300)
            scale = np.minimum(1, penalty / worst)
            squares = (residual**2).sum(axis=1)
            gap = (1 + scale**2) * squares / 2 + penalty * np.abs(mix).sum(axis=1)
            gap -= scale * (residual * new).sum(axis=1)
            if (gap <= 1e-5 * (new**2).sum(axis=1)).all():
                return mix
    warnings.warn("The Lasso did not converge. Raise alpha.", ClassgraftWarning, stacklevel=2)
    return mix

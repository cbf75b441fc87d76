"""A head from examples of the known classes: the cosine to each whitened class mean."""

import numpy as np

from classgraft.core.evidence import ClassStats
from classgraft.core.head import Array, Head, Transform, unit
from classgraft.core.rows import class_sums


def fit_head(features: Array, labels: Array, n_classes: int) -> tuple[Transform, Head, ClassStats]:
    """Fit raw `features` (n, features) with `labels` (n,). Every class needs an example."""
    transform = Transform(root=bool(features.min() >= 0), unit_length=True)
    features = transform(features.astype(np.float32))
    counts = np.bincount(labels, minlength=n_classes).astype(np.float32)
    means = class_sums(features, labels, n_classes) / counts[:, None]
    centre = means.mean(axis=0)

    within = features - means[labels]
    covariance = within.T @ within / len(within)
    # With one example per class there is no variance within classes to shrink toward.
    ridge = np.trace(covariance) + 0.01 * np.square(means - centre).sum(axis=1).mean() + 1e-8
    covariance[np.diag_indices_from(covariance)] += ridge / len(covariance)
    scatter = np.linalg.cholesky(covariance)

    means = unscatter(scatter, means - centre)
    reach = max(float(np.linalg.norm(means, axis=1).mean()), 1e-6)
    weights = unscatter(scatter, unit(means) * (fitted_logit(n_classes) / reach), transposed=True)
    head = Head(np.ascontiguousarray(weights), -weights @ centre)
    return transform, head, ClassStats(centre, scatter, np.ascontiguousarray(means))


def fitted_logit(n_known: int) -> float:
    """The winning logit of a head from `fit` on a typical input, which sets its temperature."""
    return 4 + float(np.log(n_known))


def whitened_rows(stats: ClassStats, weights: Array, bias: Array | float) -> Array:
    """The rows that score whitened inputs as `weights` and `bias` score features."""
    return np.column_stack([weights @ stats.scatter, bias + weights @ stats.centre])


def unscatter(scatter: Array, vectors: Array, transposed: bool = False) -> Array:
    """Apply the inverse of a triangular `scatter`, or of its transpose, to each of `vectors`."""
    from scipy.linalg import solve_triangular

    trans = "T" if transposed else "N"
    return solve_triangular(scatter, vectors.T, trans, lower=True, check_finite=False).T

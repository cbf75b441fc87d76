"""The base classifier: a softmax head on frozen features (sections 4.1 and 4.4)."""

import numpy as np

from classgraft.core.head import Array, Head

#: For centred features of unit mean square length, so it suits any feature scale.
WEIGHT_DECAY = 2e-5
MAX_ITERATIONS = 300


def cross_entropy(logits: Array, labels: Array) -> tuple[float, Array]:
    """Return the mean loss of `logits` (inputs, classes), and its gradient in the same shape."""
    inputs = np.arange(len(labels))
    shifted = logits - logits.max(axis=1, keepdims=True)
    gradient = np.exp(shifted)
    totals = gradient.sum(axis=1)
    gradient /= totals[:, None]
    gradient[inputs, labels] -= 1
    losses = np.log(totals) - shifted[inputs, labels]
    return float(losses.mean(dtype=np.float64)), gradient / len(labels)


def fit_softmax(features: Array, labels: Array, n_classes: int) -> Head:
    """Fit a float32 head to `features` (n, width) and class numbers `labels` (n,)."""
    from scipy.optimize import minimize

    mean = features.mean(axis=0, dtype=np.float64)
    centred = features.astype(np.float32) - mean.astype(np.float32)
    scale = float(np.linalg.norm(centred)) / len(centred) ** 0.5 or 1.0
    centred /= scale
    # A bias is far more curved than a weight. Shrinking its input evens that out for L-BFGS.
    bias_input = 0.1

    def objective(flat: Array) -> tuple[float, Array]:
        weights, bias = flat[n_classes:].reshape(n_classes, -1), flat[:n_classes] * bias_input
        logits = centred @ weights.T.astype(np.float32) + bias.astype(np.float32)
        loss, gradient = cross_entropy(logits, labels)
        by_weights = gradient.T @ centred + WEIGHT_DECAY * weights
        return (
            loss + WEIGHT_DECAY / 2 * float(np.vdot(weights, weights)),
            np.concatenate([gradient.sum(axis=0) * bias_input, by_weights.ravel()]),
        )

    start = np.zeros(n_classes * (centred.shape[1] + 1))
    options = {"maxiter": MAX_ITERATIONS, "ftol": 1e-7, "gtol": 1e-7}
    flat = minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x
    weights = flat[n_classes:].reshape(n_classes, -1) / scale
    bias = flat[:n_classes] * bias_input - weights @ mean
    return Head(weights.astype(np.float32), bias.astype(np.float32))

"""The check that every model passes before it is extended."""

import numpy as np

from classgraft.core.head import Array, Head


def with_trial_rows(head: Head, features: Array) -> Head:
    """Return `head` with a few random rows more, which give logits near 1 on `features`.

    Rows of zeros, or features near zero, reproduce a model's logits whatever comes after them.
    """
    random = np.random.default_rng(0)
    rows = random.standard_normal((3, head.width)) / (np.abs(features).max() or 1)
    return head.extended(rows / np.sqrt(head.width), random.standard_normal(3) * head.has_bias)


def reproduces(head: Head, features: Array, logits: Array, tolerance: float = 1e-5) -> bool:
    """Say whether `features` (inputs, features) times `head` are the model's own `logits`.

    Rounding grows with the terms of each sum, not with the sum, so `tolerance` is a share of them.
    """
    if features.shape != (len(logits), head.width) or logits.shape[1:] != (len(head),):
        return False
    terms = np.abs(features) @ np.abs(head.weights).T + np.abs(head.bias)
    return bool(np.all(np.abs(head.logits(features) - logits) <= tolerance * terms + 1e-30))

"""The check that every model passes before it is extended."""

import numpy as np

from classgraft.core.head import Array, Head


def reproduces(head: Head, features: Array, logits: Array, tolerance: float = 1e-5) -> bool:
    """Say whether `features` (inputs, features) times `head` are the model's own `logits`.

    Rounding grows with the terms of each sum, not with the sum, so `tolerance` is a share of them.
    """
    if features.shape != (len(logits), head.width) or logits.shape[1:] != (len(head),):
        return False
    terms = np.abs(features) @ np.abs(head.weights).T + np.abs(head.bias)
    return bool(np.all(np.abs(head.logits(features) - logits) <= tolerance * terms + 1e-30))

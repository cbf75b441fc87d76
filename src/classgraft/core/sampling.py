"""Samples that depend on the inputs alone, and not on the order that they came in."""

import numpy as np

from classgraft.core.head import Array


def shuffle_keys(features: Array) -> Array:
    """A number from 0 to 1 per input that looks random, yet moves little when it is rounded."""
    probe = 30 * np.cos(np.arange(features.shape[1], dtype=np.float64) ** 2)
    sizes = np.sqrt(np.einsum("ij,ij->i", features, features))
    return np.einsum("ij,j->i", features, probe) / np.maximum(sizes, 1e-20) % 1


def even_sample(features: Array, count: int) -> Array:
    """The positions of `count` distinct inputs, chosen and ordered by their features alone."""
    return np.unique(shuffle_keys(features), return_index=True)[1][:count]

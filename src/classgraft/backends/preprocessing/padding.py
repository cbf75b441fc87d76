"""Keeping a text's features the same whichever texts share its batch.

Some models read the padding, as a convolution over tokens does, or count positions from it.
"""

from collections.abc import Callable

import numpy as np

from classgraft.backends.preprocessing.base import Batch, Preprocessor
from classgraft.core.head import Array

Run = Callable[[Batch], Array]
# Where a model pools its tokens in pairs or fours, only some lengths leak.
UNEVEN_TEXTS = ["a", "a b c d", "a b c d e", "Where is my card? I asked for it 12 days ago."]


def leaks_padding(run: Run, preprocessor: Preprocessor) -> bool:
    """Say whether a short text has other features beside a long one than it has alone."""
    if not hasattr(preprocessor, "fits"):
        return False
    mask = preprocessor(UNEVEN_TEXTS[:1]).get("attention_mask")
    if mask is None or not mask.all():  # A model that pads a lone text too was trained so.
        return False
    batch = preprocessor(UNEVEN_TEXTS)
    own = without_padding(run, batch)
    return bool(np.linalg.norm(run(batch) - own) > 1e-4 * np.linalg.norm(own))


def without_padding(run: Run, batch: Batch) -> Array:
    """Run the texts of each length together."""
    mask = batch["attention_mask"].astype(bool)
    lengths = mask.sum(axis=1)
    parts = []
    for length in np.unique(lengths):
        rows = np.flatnonzero(lengths == length)
        padded = {name: values[rows] for name, values in batch.items()}
        try:
            parts.append(run({name: values[:, mask[rows[0]]] for name, values in padded.items()}))
        except RuntimeError:  # A model that pools its tokens, such as Funnel, needs a few of them.
            parts.append(run(padded))
    return np.concatenate(parts)[np.argsort(np.argsort(lengths, kind="stable"))]

"""Embedding class names and descriptions, whichever engine runs the encoder."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from classgraft.backends.base import Backbone
from classgraft.core.head import Array, unit

_BATCH_SIZE = 32


class TextEncoder:
    """A `visual` one has its vectors in a space shared with images, as CLIP and SigLIP do."""

    def __init__(self, backbone: Backbone, visual: bool) -> None:
        self.backbone, self.visual = backbone, visual
        self.tokens: Any = backbone.preprocessor

    def embed(self, texts: Sequence[str]) -> Array:
        """Return unit vectors (texts, width). All of a long text counts."""
        if not texts:
            return self.embed(["a"])[:0]
        split = [_pieces(text, self.tokens.fits) for text in texts]
        pieces = sorted({piece for parts in split for piece in parts}, key=lambda p: (len(p), p))
        vectors: dict[str, Array] = {}
        for start in range(0, len(pieces), _BATCH_SIZE):
            batch = pieces[start : start + _BATCH_SIZE]
            features = unit(self.backbone.run(self.backbone.prepare(batch)))
            vectors.update(zip(batch, features, strict=True))
        # A piece counts for as much of the text as it holds.
        sums = [sum(vectors[piece] * (len(piece) or 1) for piece in parts) for parts in split]
        return unit(np.stack(sums))


def _pieces(text: str, fits: Callable[[str], bool]) -> list[str]:
    """Halve a text until each piece fits, at a sentence's end or a space near the middle."""
    if len(text) < 2 or fits(text):
        return [text]
    middle, reach = len(text) // 2, len(text) // 4
    cut = middle
    for separator in ("\n", ". ", "; ", ", ", " "):
        found = [
            place + 1
            for place in (
                text.rfind(separator, middle - reach, middle + 1),
                text.find(separator, middle, middle + reach),
            )
            if 0 < place < len(text) - 1
        ]
        if found:
            cut = min(found, key=lambda place: abs(place - middle))
            break
    halves = [half.strip() for half in (text[:cut], text[cut:])]
    return [piece for half in halves if half for piece in _pieces(half, fits)] or [""]

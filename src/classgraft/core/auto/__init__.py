"""The default method. docs/method.md explains it, and `constants` holds its named numbers."""

from classgraft.core.auto.grafting import graft
from classgraft.core.auto.prior import blend_words

__all__ = ["blend_words", "graft"]

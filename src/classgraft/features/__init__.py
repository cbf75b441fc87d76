"""From images and texts to features: quickly, once, and in flat memory."""

from classgraft.features.embedded import Embedded

__all__ = ["Embedded"]

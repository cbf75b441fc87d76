"""From images and texts to features: quickly, once, and in flat memory."""

from classgraft.features.embedded import Embedded
from classgraft.features.extractor import Extractor
from classgraft.features.parquet import read_embedded

__all__ = ["Embedded", "Extractor", "read_embedded"]

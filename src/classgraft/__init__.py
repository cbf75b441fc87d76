"""Add classes to a trained classifier from words alone, and improve them with a few examples."""

import importlib
from typing import TYPE_CHECKING, Any

from classgraft.errors import (
    ClassgraftError,
    ClassgraftWarning,
    EndpointError,
    InputError,
    MissingExtraError,
    ModelError,
    SaveError,
    UnreadableInputsError,
)

if TYPE_CHECKING:
    from classgraft.bulk.cluster import Cluster
    from classgraft.bulk.writing import Written, write_features
    from classgraft.classifier.detector import Detector
    from classgraft.classifier.model import Classifier
    from classgraft.classifier.opening import fit, from_head, load
    from classgraft.evidence.teaching import Teacher
    from classgraft.features import Embedded
    from classgraft.readers.decoding import file_encoding
    from classgraft.results.estimate import Estimate
    from classgraft.results.evaluation import Evaluation
    from classgraft.results.explanation import Explanation
    from classgraft.results.predictions import Match, Prediction

    __version__: str

__all__ = [
    "ClassgraftError",
    "ClassgraftWarning",
    "Classifier",
    "Cluster",
    "Detector",
    "Embedded",
    "EndpointError",
    "Estimate",
    "Evaluation",
    "Explanation",
    "InputError",
    "Match",
    "MissingExtraError",
    "ModelError",
    "Prediction",
    "SaveError",
    "Teacher",
    "UnreadableInputsError",
    "Written",
    "file_encoding",
    "fit",
    "from_head",
    "load",
    "write_features",
]

# Imported on first use, so that `classgraft --help` does not wait even for NumPy.
_HOMES = {
    "Classifier": "classifier.model",
    "Cluster": "bulk.cluster",
    "Detector": "classifier.detector",
    "Embedded": "features",
    "Estimate": "results.estimate",
    "Evaluation": "results.evaluation",
    "Explanation": "results.explanation",
    "Match": "results.predictions",
    "Prediction": "results.predictions",
    "Teacher": "evidence.teaching",
    "Written": "bulk.writing",
    "file_encoding": "readers.decoding",
    "fit": "classifier.opening",
    "from_head": "classifier.opening",
    "load": "classifier.opening",
    "write_features": "bulk.writing",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

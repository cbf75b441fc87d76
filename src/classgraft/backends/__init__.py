"""Every model family behind one interface. Importing this imports no framework."""

from classgraft.backends.bare.models import bare
from classgraft.backends.base import Backbone, Backend, Batch, Modality, TextEncoder
from classgraft.backends.onnx.export import export_onnx
from classgraft.backends.preprocessing.images import ImagePreprocessing
from classgraft.backends.registry import (
    open_backbone,
    open_model,
    open_text_encoder,
    zero_shot_parts,
)
from classgraft.backends.saved import reopen

__all__ = [
    "Backbone",
    "Backend",
    "Batch",
    "ImagePreprocessing",
    "Modality",
    "TextEncoder",
    "bare",
    "export_onnx",
    "open_backbone",
    "open_model",
    "open_text_encoder",
    "reopen",
    "zero_shot_parts",
]

"""Every model family behind one interface. Importing this imports no framework."""

from classgraft.backends.onnx.export import export_onnx
from classgraft.backends.preprocessing.steps import ImagePreprocessing
from classgraft.backends.registry import open_backbone, open_text_encoder
from classgraft.backends.saved import reopen, write_model
from classgraft.backends.text_encoder import TextEncoder

__all__ = [
    "ImagePreprocessing",
    "TextEncoder",
    "export_onnx",
    "open_backbone",
    "open_text_encoder",
    "reopen",
    "write_model",
]

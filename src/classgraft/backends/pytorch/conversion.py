"""Converting a PyTorch backbone to ONNX, and proving that the graph gives the same features."""

import contextlib
import io
import logging
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import nn

from classgraft.backends.base import Batch
from classgraft.backends.hub import explained
from classgraft.backends.onnx import graphs
from classgraft.backends.preprocessing.base import Preprocessor
from classgraft.backends.pretrained import quietly
from classgraft.errors import ModelError, require


def write_features(module: nn.Module, preprocessor: Preprocessor, path: Path) -> None:
    """Tracing takes a fraction of the time that torch.export does, so it is tried first."""
    require("onnxscript", "onnx")
    try:
        model = _convert(module, preprocessor, dynamo=False)
    except ModelError:
        model = _convert(module, preprocessor, dynamo=True)
    graphs.write(model, path, {})


def _convert(module: nn.Module, preprocessor: Preprocessor, dynamo: bool) -> Any:
    probe = preprocessor.probe()
    axes = {0: "batch", 1: "tokens"} if preprocessor.modality == "text" else {0: "batch"}
    example = tuple(map(torch.as_tensor, probe.values()))
    names: dict[str, Any] = {"input_names": list(probe), "output_names": ["features"]}
    with explained("Cannot convert the model to ONNX"), _silently(), torch.no_grad():
        if dynamo:
            shapes = (tuple(dict(axes) for _ in example),)
            program: Any = torch.onnx.export(
                module, example, dynamo=True, dynamic_shapes=shapes, verbose=False, **names
            )
            model = program.model_proto
        else:
            file: Any = io.BytesIO()
            dynamic = dict.fromkeys(probe, axes) | {"features": {0: "batch"}}
            torch.onnx.export(
                module, example, file, dynamo=False, dynamic_axes=dynamic, opset_version=17, **names
            )
            model = graphs.onnx.load_from_string(file.getvalue())
        _forget_sources(model.graph)
        session = graphs.OnnxSession(model)
        for batch in _trials(preprocessor):
            expected = module(*map(torch.as_tensor, batch.values())).numpy()
            error = np.linalg.norm(session(batch, "features") - expected)
            if not error <= 1e-3 * np.linalg.norm(expected):
                raise ValueError("the graph's features differ from the model's.")
    return model


def _trials(preprocessor: Preprocessor) -> Iterator[Batch]:
    """A conversion can freeze the batch size, a text's length, or the presence of padding."""
    probe = preprocessor.probe()
    yield {name: values[[1, 0, 1]] for name, values in probe.items()}
    yield {name: values[:1] for name, values in probe.items()}
    if hasattr(preprocessor, "fits"):
        yield preprocessor(["a longer text " * 40, "yes", "and no"])
        yield preprocessor(["yes"])


def _forget_sources(graph: Any) -> None:
    """Exporters note each node's stack trace, which holds this machine's paths."""
    for node in graph.node:
        node.ClearField("doc_string")
        node.ClearField("metadata_props")
        for attribute in node.attribute:
            for inner in [attribute.g, *attribute.graphs]:
                _forget_sources(inner)


@contextlib.contextmanager
def _silently() -> Iterator[None]:
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    hush = quietly() if "transformers" in sys.modules else contextlib.nullcontext()
    # When tracing fails, PyTorch prints the whole graph to standard output, from C++.
    no_dump = mock.patch.object(torch._C, "_jit_onnx_log", create=True)
    try:
        with hush, no_dump, warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)

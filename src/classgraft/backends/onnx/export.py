"""Any model as one ONNX file: its backbone, the fixed step of `fit`, and its head."""

import copy
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from classgraft.backends.base import Backbone, Backend
from classgraft.backends.hub import explained
from classgraft.core.head import Head, Transform
from classgraft.errors import ModelError, notify


def export_onnx(
    backend: Backend, transform: Transform, head: Head, classes: Sequence[str], path: Path
) -> None:
    """Write a graph from a batch of preprocessed inputs, or of features, to `logits`."""
    from classgraft.backends.onnx import graphs, metadata

    if backend.backbone:
        model = _backbone_graph(backend.backbone)
        described = metadata.describing_inputs(backend.backbone.preprocessor)
        metadata.note_lost_preprocessing(backend.backbone.preprocessor)
    else:
        model = graphs.new_model(graphs.declared("features", ["batch", head.width]))
        described = {}
    del model.metadata_props[:]
    tensor = "features"
    if transform.root:
        root = graphs.append(model, "Sqrt", graphs.append(model, "Abs", tensor))
        tensor = graphs.append(model, "Mul", graphs.append(model, "Sign", tensor), root)
    if transform.unit_length:
        tensor = graphs.append(model, "LpNormalization", tensor, axis=1, p=2)
    weights, bias = head.weights.astype(np.float32), head.bias.astype(np.float32)
    tensor = graphs.append(model, "Gemm", tensor, weights, bias, transB=1)
    graphs.finish(model, tensor, "logits", len(head))
    graphs.write(model, Path(path), described | metadata.describing_classes(model, head, classes))


def _backbone_graph(backbone: Backbone) -> Any:
    from classgraft.backends.onnx import graphs

    with tempfile.TemporaryDirectory() as folder:
        backbone.write_onnx(Path(folder, "backbone.onnx"))
        model = graphs.onnx.load(Path(folder, "backbone.onnx"))
    size = graphs.shape(graphs.inputs(model)[0])[0]
    if size is None:
        return model
    try:
        return _with_any_batch(model, size, backbone)
    except ModelError:
        notify(f"The graph of {backbone.origin} is built for batches of {size}, and stays so.")
        return model


def _with_any_batch(model: Any, size: int, backbone: Backbone) -> Any:
    """Free a graph that was converted for one batch size, which its reshapes often repeat."""
    from classgraft.backends.onnx import graphs

    model = copy.deepcopy(model)
    for value in [*graphs.inputs(model), *model.graph.output]:
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    for node in model.graph.node:
        target = graphs.constant(model, node.input[1]) if node.op_type == "Reshape" else None
        if target is not None and len(target) and target[0] == size:
            # 0 copies the input's side, and -1 takes whatever is left.
            graphs.set_constant(model, node, 1, np.r_[0 if -1 in target else -1, target[1:]])
    batch = {name: values[[0, 1, 0]] for name, values in backbone.preprocessor.probe().items()}
    with explained("The batch size is fixed"):
        expected = backbone.run(batch)
        actual = graphs.OnnxSession(model)(batch, "features")
        np.testing.assert_allclose(actual, expected, atol=1e-3 * np.abs(expected).max())
    return model

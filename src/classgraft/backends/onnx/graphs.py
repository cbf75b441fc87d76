"""Small edits to ONNX graphs, and running them."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from classgraft.backends.base import Batch
from classgraft.core.head import Array
from classgraft.errors import ModelError, require

onnx: Any = require("onnx", "onnx")
_LARGEST_FILE = 2**31 - 1


class OnnxSession:
    """Runs a graph on a batch of any size, even if the graph's own batch size is fixed."""

    def __init__(self, model: Any, device: str | None = "cpu") -> None:
        # onnxruntime reports its use unless this is set before it is imported.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        runtime = require("onnxruntime", "onnx")
        options = runtime.SessionOptions()
        options.log_severity_level = 4
        threads = os.environ.get("OMP_NUM_THREADS", "")
        options.intra_op_num_threads = int(threads) if threads.isdecimal() else 0
        providers: list[Any] = ["CPUExecutionProvider"]
        if device != "cpu" and "CUDAExecutionProvider" in runtime.get_available_providers():
            providers.insert(0, ("CUDAExecutionProvider", {"use_tf32": "0"}))
        self._session = runtime.InferenceSession(serialised(model), options, providers)
        self._dtypes = {value.name: dtype(value) for value in inputs(model)}
        self._batch_size = shape(inputs(model)[0])[0]

    def __call__(self, batch: Batch, output: str) -> Array:
        if len(self._dtypes) == len(batch) == 1:
            batch = dict(zip(self._dtypes, batch.values(), strict=True))
        # Pixels that were scaled there and back fall just short of whole numbers.
        batch = {
            name: np.asarray(np.rint(batch[name]) if kind == np.uint8 else batch[name], kind)
            for name, kind in self._dtypes.items()
        }
        count = len(next(iter(batch.values())))
        size = self._batch_size or count
        parts = []
        for start in range(0, count, size):
            rows = np.minimum(np.arange(start, start + size), count - 1)
            part = {name: values[rows] for name, values in batch.items()}
            parts.append(self._session.run([output], part)[0].reshape(size, -1))
        return np.concatenate(parts)[:count]

    def each(self, values: Array) -> list[Array]:
        """Return every output, in float32, for one input of a graph that reads one array."""
        [(name, kind)] = self._dtypes.items()
        batch = np.repeat(values[None].astype(kind), self._batch_size or 1, axis=0)
        return [output[0].astype(np.float32) for output in self._session.run(None, {name: batch})]


def read(path: Path) -> Any:
    """Load a graph with its external data.

    No link is followed out of its folder, lest a model read other files. But the hub's cache is
    all links, into `blobs` folders, which onnx alone would refuse.
    """
    model, external = onnx.load(path, "protobuf", False), onnx.external_data_helper
    folder = path.parent.resolve()
    allowed = [folder, *(parent / "blobs" for parent in folder.parents)]
    for tensor in filter(external.uses_external_data, external._get_all_tensors(model)):
        location = next(entry for entry in tensor.external_data if entry.key == "location")
        data = (folder / location.value).resolve()
        if not any(map(data.is_relative_to, allowed)):
            raise ModelError(
                f"The data of {path}, {location.value!r}, lies outside its folder. Copy it there."
            )
        location.value = data.name
        external.load_external_data_for_tensor(tensor, str(data.parent))
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]
    return model


def serialised(model: Any) -> bytes:
    from google.protobuf.message import EncodeError

    with suppress(EncodeError, ValueError):  # Asking for the size first would double the work.
        if len(data := model.SerializeToString()) <= _LARGEST_FILE:
            return data
    raise ModelError("The model is over 2 GB, which is more than one ONNX file can hold.")


def write(model: Any, path: Path, metadata: dict[str, str]) -> None:
    onnx.helper.set_model_props(model, read_metadata(model) | metadata)
    path.write_bytes(serialised(model))


def read_metadata(model: Any) -> dict[str, str]:
    return {entry.key: entry.value for entry in model.metadata_props}


def inputs(model: Any) -> list[Any]:
    """Return the real inputs. Old graphs list their weights among them."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in weights]


def shape(value: Any) -> list[int | None]:
    dimensions = value.type.tensor_type.shape.dim
    return [side.dim_value if side.dim_value > 0 else None for side in dimensions] or [None]


def dtype(value: Any) -> np.dtype[Any]:
    return onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)


def declared(name: str, sides: Sequence[int | str | None], kind: Any = np.float32) -> Any:
    element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(kind))
    return onnx.helper.make_tensor_value_info(name, element, sides)


def new_model(source: Any) -> Any:
    """Return a graph with one input and nothing else yet."""
    graph = onnx.helper.make_graph([], "classgraft", [source], [])
    opsets = [onnx.helper.make_opsetid("", 17)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8)


def append(model: Any, operator: str, *sources: str | Array, **attributes: Any) -> str:
    """Add a node that reads tensors, given by name or by value. Returns its output's name."""
    names = [s if isinstance(s, str) else add_constant(model, operator.lower(), s) for s in sources]
    output = _free_name(model, operator.lower())
    model.graph.node.append(onnx.helper.make_node(operator, names, [output], **attributes))
    return output


def finish(model: Any, tensor: str, name: str, width: int | None) -> None:
    """Make `tensor` the only output, under `name`, and drop whatever it does not need."""
    del model.graph.output[:]
    del model.graph.value_info[:]
    prune(model, [tensor])
    moved = _free_name(model, name)
    for value in [*model.graph.input, *model.graph.initializer]:
        value.name = moved if value.name == name else value.name
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = [moved if old == name else old for old in names]
    tensor = moved if tensor == name else tensor
    model.graph.node.append(onnx.helper.make_node("Identity", [tensor], [name]))
    batch = shape(inputs(model)[0])[0] or "batch"
    model.graph.output.append(declared(name, [batch, width or "width"]))


def prune(model: Any, outputs: Sequence[str]) -> None:
    graph, needed = model.graph, set(outputs)
    for index in reversed(range(len(graph.node))):
        if needed & set(graph.node[index].output):
            needed.update(reads(graph.node[index]))
        else:
            del graph.node[index]
    unused = {tensor.name for tensor in graph.initializer} - needed
    for values in (graph.initializer, graph.input):
        for index in reversed(range(len(values))):
            if values[index].name in unused:
                del values[index]


def reads(node: Any) -> Iterator[str]:
    """Yield the tensors that a node reads, in its branches and loops too."""
    yield from node.input
    for attribute in node.attribute:
        for graph in [attribute.g, *attribute.graphs]:
            yield from (output.name for output in graph.output)
            for inner in graph.node:
                yield from reads(inner)


def producer(model: Any, name: str) -> Any:
    return next((node for node in model.graph.node if name in node.output), None)


def attribute(node: Any, name: str, default: Any = None) -> Any:
    found = (onnx.helper.get_attribute_value(a) for a in node.attribute if a.name == name)
    return next(found, default)


def set_attribute(node: Any, name: str, value: Any) -> None:
    own = next((a for a in node.attribute if a.name == name), None) or node.attribute.add()
    own.CopyFrom(onnx.helper.make_attribute(name, value))


def constant(model: Any, name: str) -> Array | None:
    """Return a tensor's value if it does not depend on the inputs."""
    for tensor in model.graph.initializer:
        if tensor.name == name:
            return onnx.numpy_helper.to_array(tensor)
    node = producer(model, name)
    if node is None or node.op_type not in ("Constant", "Identity", "Transpose", "Cast"):
        return None
    if node.op_type == "Constant":
        value = attribute(node, "value")
        return None if value is None else onnx.numpy_helper.to_array(value)
    values = constant(model, node.input[0])
    if values is None or node.op_type == "Identity":
        return values
    if node.op_type == "Transpose":
        return values.transpose(attribute(node, "perm"))
    return values.astype(onnx.helper.tensor_dtype_to_np_dtype(attribute(node, "to")))


def set_constant(model: Any, node: Any, index: int, values: Array) -> None:
    """Change what one node reads. Exporters merge equal tensors, so other readers keep theirs."""
    name = node.input[index]
    readers = sum(read == name for other in model.graph.node for read in reads(other))
    own = next((tensor for tensor in model.graph.initializer if tensor.name == name), None)
    if own is None or readers > 1:
        node.input[index] = add_constant(model, name, values)
        return
    own.CopyFrom(onnx.numpy_helper.from_array(values, name))
    for value in model.graph.input:
        if value.name == name:
            value.CopyFrom(declared(name, values.shape, values.dtype))


def add_constant(model: Any, hint: str, values: Array) -> str:
    name = _free_name(model, f"{hint}_values")
    model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    if model.ir_version < 4:
        model.graph.input.append(declared(name, values.shape, values.dtype))
    return name


def _free_name(model: Any, hint: str) -> str:
    taken = {value.name for value in [*model.graph.initializer, *model.graph.input]}
    taken.update(name for node in model.graph.node for name in node.output)
    return next(name for n in range(len(taken) + 1) if (name := f"{hint}_{n}") not in taken)

"""A PyTorch backbone as an OpenVINO graph: converted once, proved, and kept in the cache."""

import importlib
import platform
import sys
import tempfile
import warnings
from contextlib import nullcontext
from functools import cache as once
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from classgraft import cache
from classgraft.backends.base import Backbone, Batch
from classgraft.core.head import Array

_REFUSED = b""


def available() -> bool:
    """On Arm and on Macs, PyTorch's own kernels or MPS do the work."""
    is_x86 = platform.machine().lower() in ("x86_64", "amd64") and sys.platform != "darwin"
    return is_x86 and _version("openvino") is not None


@once
def import_openvino() -> ModuleType:
    """Import OpenVINO so that it reports nothing.

    It sends events from the moment that it is imported, unless its telemetry package is missing.
    """
    name = "openvino_telemetry"
    before = sys.modules.get(name)
    sys.modules[name] = None  # type: ignore[assignment]
    try:
        return importlib.import_module("openvino")
    finally:
        del sys.modules[name]
        if before is not None:
            sys.modules[name] = before


@once
def has_bfloat16() -> bool:
    return "BF16" in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def error(actual: Array, expected: Array) -> float:
    """Return the largest distance between rows, as a share of the expected row's length."""
    lengths = np.maximum(np.linalg.norm(expected, axis=1), 1e-30)
    return float(np.nan_to_num(np.linalg.norm(actual - expected, axis=1) / lengths, nan=1).max())


class Compiled:
    """A graph made ready for this processor. `streams` threads may call it at once."""

    def __init__(self, graph: "Graph", precision: str, streams: int, threads: int) -> None:
        settings = {
            "INFERENCE_PRECISION_HINT": {"float32": "f32", "bfloat16": "bf16"}[precision],
            "NUM_STREAMS": streams,
            "INFERENCE_NUM_THREADS": threads,
            # Pinned threads of two processes would share the same few cores.
            "ENABLE_CPU_PINNING": False,
        }
        self._model = _core().compile_model(graph.model, "CPU", settings)
        self._one_by_one = not graph.model.is_dynamic()

    def __call__(self, batch: Batch) -> Array:
        arrays = list(batch.values())
        parts = [arrays]
        if self._one_by_one:
            parts = [[array[row : row + 1] for array in arrays] for row in range(len(arrays[0]))]
        request = self._model.create_infer_request()
        features = []
        for part in parts:
            request.start_async(part)
            request.wait()
            features.append(request.get_output_tensor(0).data.copy())
        return np.concatenate(features)


class Graph:
    """An image graph takes one image at a time, which keeps each core's work in its own cache."""

    def __init__(self, model: Any) -> None:
        self.model = model

    @classmethod
    def trace(cls, backbone: Backbone) -> "Graph":
        import torch

        from classgraft.backends.pretrained import quietly

        openvino = import_openvino()
        arrays = list(backbone.preprocessor.probe().values())
        if backbone.modality == "image":
            arrays = [array[:1] for array in arrays]
        shapes = [a.shape if backbone.modality == "image" else [-1] * a.ndim for a in arrays]
        # Tracing touches every property of a model, and transformers logs some of that.
        hush = quietly() if "transformers" in sys.modules else nullcontext()
        with hush, warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            example = tuple(map(torch.as_tensor, arrays))
            traced = torch.jit.trace(backbone.module(), example, check_trace=False)
            # Not convert_model, which reports its use if the program imported OpenVINO first.
            decoders = importlib.import_module("openvino.frontend.pytorch.ts_decoder")
            frontend = openvino.frontend.FrontEndManager().load_by_framework("pytorch")
            decoder = decoders.TorchScriptPythonDecoder(traced, example_input=example)
            model = frontend.convert(frontend.load(decoder))
        for parameter, array, shape in zip(model.get_parameters(), arrays, shapes, strict=True):
            parameter.set_element_type(openvino.Type(array.dtype))
            parameter.set_partial_shape(openvino.PartialShape(list(shape)))
        model.validate_nodes_and_infer_types()
        # Done now, it is not done again each time that the graph is opened.
        passes = importlib.import_module("openvino.passes")
        manager = passes.Manager()
        manager.register_pass(passes.ConstantFolding())
        manager.run_passes(model)
        return cls(model)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Graph":
        end = 8 + int.from_bytes(data[:8])
        weights = import_openvino().Tensor(np.frombuffer(data, np.uint8, offset=end).copy())
        return cls(_core().read_model(data[8:end], weights))

    def to_bytes(self) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "graph.xml")
            import_openvino().serialize(self.model, path)
            layers = path.read_bytes()
            return len(layers).to_bytes(8) + layers + path.with_suffix(".bin").read_bytes()

    def takes(self, batch: Batch) -> bool:
        inputs = self.model.inputs
        return len(batch) == len(inputs) and all(
            port.partial_shape.is_dynamic or tuple(port.shape)[1:] == array.shape[1:]
            for port, array in zip(inputs, batch.values(), strict=True)
        )


class Shelf:
    """A backbone's place in the cache. `plain` says that its preprocessing needs no framework."""

    def __init__(self, backbone: Backbone, plain: bool) -> None:
        self._key = f"{backbone.fingerprint}/{plain}/{_version('openvino')}/{_version('torch')}"

    def is_filled(self) -> bool:
        return cache.has_graph(self._key)

    def take(self) -> Graph | None:
        data = cache.get_graph(self._key)
        return Graph.from_bytes(data) if data else None

    def put(self, graph: Graph | None) -> None:
        """Without a graph, remember that this backbone does not convert."""
        cache.put_graph(self._key, graph.to_bytes() if graph else _REFUSED)


@once
def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


@once
def _core() -> Any:
    return import_openvino().Core()

"""A PyTorch backbone as an OpenVINO graph."""

import importlib
import json
import platform
import sys
import warnings
from contextlib import nullcontext
from functools import cache as once
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from classgraft.backends.base import Backbone, Batch
from classgraft.backends.preprocessing.tokens import Tokens
from classgraft.core.head import Array


def available() -> bool:
    """On Arm and on Macs, PyTorch's own kernels or MPS do the work."""
    is_x86 = platform.machine().lower() in ("x86_64", "amd64") and sys.platform != "darwin"
    return is_x86 and version("openvino") is not None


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

    def __init__(self, graph: "Converted", precision: str, streams: int, threads: int) -> None:
        settings = {
            "INFERENCE_PRECISION_HINT": {"float32": "f32", "bfloat16": "bf16"}[precision],
            "NUM_STREAMS": streams,
            "INFERENCE_NUM_THREADS": threads,
            # Pinned threads of two processes would share the same few cores.
            "ENABLE_CPU_PINNING": False,
        }
        self._model = _core().compile_model(graph.model, "CPU", settings)
        self._graph = graph  # It owns the weights.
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


class Converted:
    """An image graph takes one image at a time, which keeps each core's work in its own cache.

    A text graph carries its `tokenizer`, as JSON. `notes` is JSON too.
    """

    def __init__(self, model: Any, notes: dict[str, Any], tokenizer: str = "") -> None:
        self.model, self.notes, self.tokenizer = model, notes, tokenizer
        self._weights = None  # Keeps alive the memory that `model` reads.

    @classmethod
    def trace(cls, backbone: Backbone) -> "Converted":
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
        if isinstance(tokens := backbone.preprocessor, Tokens):
            notes = {"inputs": tokens.names, "prompt": tokens.prompt}
            # A tokenizer's JSON leaves this setting out.
            notes["encode_special_tokens"] = tokens.tokenizer.encode_special_tokens
            return cls(model, notes, tokens.tokenizer.to_str())
        return cls(model, {})

    @classmethod
    def read(cls, data: memoryview) -> "Converted":
        """The weights are not copied out of `data`."""
        end = int.from_bytes(data[-8:])
        layers, notes, tokenizer = bytes(data[end:-8]).split(b"\0")
        weights = import_openvino().Tensor(np.frombuffer(data, np.uint8, end), shared_memory=True)
        graph = cls(_core().read_model(layers, weights), json.loads(notes), tokenizer.decode())
        graph._weights = weights
        return graph

    def write(self, path: Path) -> None:
        """The weights come first, so that they are aligned where the file is mapped."""
        layers = path.with_suffix(".xml")
        import_openvino().serialize(self.model, layers, path)
        parts = layers.read_bytes(), json.dumps(self.notes).encode(), self.tokenizer.encode()
        with path.open("ab") as file:
            file.write(b"\0".join(parts) + path.stat().st_size.to_bytes(8))

    def tokens(self, instead: str | None = None) -> Tokens:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_str(instead or self.tokenizer)
        tokenizer.encode_special_tokens = self.notes.get("encode_special_tokens", False)
        return Tokens(tokenizer, self.notes["inputs"], self.notes["prompt"])

    def takes(self, batch: Batch) -> bool:
        inputs = self.model.inputs
        return len(batch) == len(inputs) and all(
            port.partial_shape.is_dynamic or tuple(port.shape)[1:] == array.shape[1:]
            for port, array in zip(inputs, batch.values(), strict=True)
        )


@once
def version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


@once
def _core() -> Any:
    return import_openvino().Core()

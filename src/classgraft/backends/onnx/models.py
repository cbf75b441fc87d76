"""ONNX classifiers, and backbones that are kept as ONNX."""

import copy
import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from classgraft.backends.base import Backbone, Backend, Batch
from classgraft.backends.hub import explained
from classgraft.backends.labels import named, row_labels
from classgraft.backends.onnx import graphs, metadata
from classgraft.backends.onnx.heads import describe, find_tail
from classgraft.backends.options import Options
from classgraft.backends.preprocessing.base import Preprocessor
from classgraft.backends.preprocessing.padding import leaks_padding, without_padding
from classgraft.backends.proof import reproduces, with_trial_rows
from classgraft.backends.tasks import unsupported
from classgraft.core.head import Array, Head
from classgraft.errors import ModelError

FILE = "model.onnx"
_FINGERPRINT = "classgraft.fingerprint"


class OnnxBackbone(Backbone):
    """A graph from the preprocessor's batch to `features`."""

    def __init__(
        self, model: Any, preprocessor: Preprocessor, origin: str, device: str | None
    ) -> None:
        self.model, self.origin, self.device = model, origin, device
        self.use(preprocessor)

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        digest = hashlib.sha256()
        for part in [*self.model.graph.node, *self.model.graph.initializer]:
            digest.update(part.SerializeToString(deterministic=True))
        rest = hashlib.sha256(self.preprocessor.identity())
        return f"{digest.hexdigest()[:20]}-{rest.hexdigest()[:20]}"

    @cached_property
    def _session(self) -> graphs.OnnxSession:
        return graphs.OnnxSession(self.model, self.device)

    @cached_property
    def _leaks(self) -> bool:
        return leaks_padding(partial(self._session, output="features"), self.preprocessor)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_session"}

    def run(self, batch: Batch) -> Array:
        run = partial(self._session, output="features")
        return without_padding(run, batch) if self._leaks else run(batch)

    def write_onnx(self, path: Path) -> None:
        graphs.write(copy.deepcopy(self.model), path, {})


class OnnxBackend(Backend):
    family = loader = "onnx"
    suffixes = (".onnx",)
    loading = 'import onnxruntime\n\nmodel = onnxruntime.InferenceSession("{file}")'

    def __init__(self, model: Any, origin: str, options: Options, folder: Path | None) -> None:
        options.refuse("an ONNX model", "arch")
        self.origin = origin
        noted = graphs.read_metadata(model)
        if "imgsz" in noted and noted.get("task", "classify") != "classify":
            raise unsupported(f"the task {noted['task']!r}", origin)
        self.tail = find_tail(model, origin)
        self.precision = self.tail.precision
        self.labels = self.first_labels = self.tail.labels
        if options.saved and "labels" in options.saved:
            # A saved graph may lack retired rows, whose numbers must not be given out again.
            self.first_labels = first = np.array(options.saved["labels"])
            self.labels = np.r_[first[options.saved["own_rows"]], first.max()]
        is_ours = metadata.STEPS in noted
        config = {} if is_ours else metadata.config_beside(folder)
        self.preprocessor = metadata.read_preprocessor(model, options, folder if config else None)
        features = self.tail.to_features()
        if metadata.is_channels_last(model):
            _take_channels_first(features)
            self.preprocessor.channels_last = True
        backbone = OnnxBackbone(features, self.preprocessor, origin, options.device)
        head = self.tail.head()
        if not options.is_proved:
            self._prove(backbone, head)
        self.backbone = None if self.tail.reads_input and backbone.row_width else backbone
        multi_label = (
            options.multi_label
            or head.multi_label
            or noted.get("multi_label") == "true"
            or config.get("problem_type") == "multi_label_classification"
        )
        own = metadata.own_names(model, config, self.tail.labels)
        head = replace(head, multi_label=multi_label)
        self.head, self.classes = named(head, options, own, origin)

    def _prove(self, backbone: OnnxBackbone, head: Head) -> None:
        probe = self.preprocessor.probe()
        features = _probed(copy.deepcopy(backbone.model), "features", probe)
        if metadata.is_channels_last(self.tail.model):
            probe = {name: values.transpose(0, 2, 3, 1) for name, values in probe.items()}
        tolerance = 1e-2 if self.precision == "float16" else 1e-5
        trial = with_trial_rows(head, features) if features.shape[1] == head.width else head
        labels = self.tail.labels
        if labels is not None:
            labels = row_labels(labels, trial, list(map(str, range(len(trial)))))
        for rows, tail in [(head, self.tail), (trial, self.tail.grown(trial, labels))]:
            if not reproduces(rows, features, _probed(*tail.to_logits(), probe), tolerance):
                raise ModelError(
                    f"Cannot extend {self.origin}: its outputs are not its features times the "
                    f"rows of its last linear layer, {describe(self.tail.nodes[0])}."
                )

    def native(self, head: Head, classes: Sequence[str]) -> Any:
        labels = None if self.labels is None else row_labels(self.labels, head, classes)
        model = self.tail.grown(head, labels).model
        described = metadata.describing_classes(model, head, classes)
        described |= metadata.describing_inputs(self.preprocessor)
        graphs.onnx.helper.set_model_props(model, graphs.read_metadata(model) | described)
        return model

    def write(self, folder: Path, head: Head, classes: Sequence[str]) -> dict[str, Any]:
        graphs.write(self.native(head, classes), folder / FILE, {})
        if self.backbone:
            metadata.note_lost_preprocessing(self.preprocessor)
        if self.first_labels is None or self.first_labels.dtype.kind in "OU":
            return self.summary()
        return self.summary() | {"labels": self.first_labels.tolist()}


def open_file(path: Path, options: Options) -> Backend:
    with explained(f"Cannot open {path}"):
        return OnnxBackend(graphs.read(path), path.name, options, path.parent)


def open_live(model: Any, options: Options) -> Backend:
    with explained("Cannot open the ONNX model"):
        return OnnxBackend(copy.deepcopy(model), "an ONNX model", options, None)


def write_backbone(backbone: Backbone, folder: Path) -> dict[str, Any]:
    backbone.write_onnx(folder / FILE)
    described = metadata.describing_inputs(backbone.preprocessor)
    described[_FINGERPRINT] = backbone.fingerprint
    graphs.write(graphs.onnx.load(folder / FILE), folder / FILE, described)
    metadata.note_lost_preprocessing(backbone.preprocessor)
    return {"kind": "onnx"}


def read_backbone(folder: Path, device: str | None) -> Backbone:
    with explained(f"Cannot open {folder / FILE}"):
        model = graphs.onnx.load(folder / FILE)
        preprocessor = metadata.read_preprocessor(model, Options())
        backbone = OnnxBackbone(model, preprocessor, folder.name, device)
        # Its features are those of the model that it was converted from.
        backbone.fingerprint = graphs.read_metadata(model)[_FINGERPRINT]
        return backbone


def _probed(model: Any, output: str, probe: Batch) -> Array:
    """Run a spare copy of a graph on made-up inputs, whose categories no encoder knows."""
    for node in model.graph.node:
        if node.op_type == "OneHotEncoder":
            graphs.set_attribute(node, "zeros", 1)
    return graphs.OnnxSession(model)(probe, output)


def _take_channels_first(model: Any) -> None:
    value = graphs.inputs(model)[0]
    turned = f"{value.name}_channels_last"
    for node in model.graph.node:
        node.input[:] = [turned if name == value.name else name for name in node.input]
    turn = graphs.onnx.helper.make_node("Transpose", [value.name], [turned], perm=[0, 2, 3, 1])
    model.graph.node.insert(0, turn)
    batch, *sides = graphs.shape(value)
    sides = [sides[2], *sides[:2]]
    value.CopyFrom(graphs.declared(value.name, [batch or "batch", *sides], graphs.dtype(value)))

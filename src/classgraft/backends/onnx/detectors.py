"""YOLO graphs with a 1x1 class convolution per scale: YOLOX, and Ultralytics' exports."""

import ast
import copy
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from classgraft.backends.base import Backend
from classgraft.backends.detecting import DetectorBackend, Outcome, letterboxed, probe
from classgraft.backends.hub import explained
from classgraft.backends.onnx import graphs, metadata, models
from classgraft.backends.options import Options
from classgraft.core.detection.positions import Layout, Positions, corners
from classgraft.core.head import Array, Head, sigmoid
from classgraft.errors import ModelError


class YoloBackend(DetectorBackend):
    """YOLOX gives (1, positions, 5 + classes), and Ultralytics (1, 4 + classes, positions)."""

    family, loader, suffixes = "yolo-onnx", "onnx", models.OnnxBackend.suffixes
    loading = models.OnnxBackend.loading

    def __init__(self, model: Any, origin: str, options: Options) -> None:
        options.refuse("an ONNX detector", "arch", "preprocess")
        self.model, self.origin, self.device = model, origin, options.device
        [value], noted = graphs.inputs(model), graphs.read_metadata(model)
        self.precision = "float16" if graphs.dtype(value) == np.float16 else None
        self.size: Any = graphs.shape(value)[2:]
        if all(self.size):
            options.refuse("a graph that reads one size", "image_size")
        elif size := options.image_size or ast.literal_eval(noted.get("imgsz", "0")):
            self.size = np.broadcast_to(size, 2).tolist()
        else:
            raise ModelError(f"{origin} does not declare its input's size. Give --image-size.")
        self.is_decoded = any(node.op_type == "Exp" for node in model.graph.node)
        rows = self._find_class_layers()
        threshold, suppression = (0.3, 0.45) if self.is_yolox else (0.25, 0.7)
        self.layout = Layout(threshold, suppression, len(self.layers))
        fitting = f"fit into a grey {self.size[1]}x{self.size[0]}"
        steps = (
            "at the top left, BGR from 0 to 255" if self.is_yolox else "centred, RGB from 0 to 1"
        )
        self.prove(rows, metadata.own_names(model, {}, None), f"{fitting}, {steps}", options)

    def _find_class_layers(self) -> Array:
        """Find the convolutions whose sigmoids are the scores, in order, and return their rows."""
        nodes, self.is_yolox = self.model.graph.node, False
        final = [
            place
            for place, node in enumerate(nodes)
            if node.op_type == "Conv" and len(node.input) == 3
            if np.shape(graphs.constant(self.model, node.input[1]))[2:] == (1, 1)  # type: ignore[arg-type]
        ]
        pixels = letterboxed(probe(), self.size, centred=False)[0] / 255
        output, *maps = self._runner(self.model, final, "output").each(pixels)
        for self.is_yolox, scores in ((True, output[:, 5:].T), (False, output[4:])):
            self.layers: list[int] = []
            for place, found in sorted(zip(final, maps, strict=True), key=lambda p: -p[1][0].size):
                found = sigmoid(found.reshape(len(found), -1))
                own = scores[:, : found.shape[1]]
                if own.shape == found.shape and np.allclose(found, own, 2e-2, 1e-6):
                    self.layers, scores = [*self.layers, place], scores[:, found.shape[1] :]
            if self.layers and not scores.size:
                return np.stack([_rows(self.model, nodes[place]) for place in self.layers], axis=1)
        raise ModelError(
            f"{self.origin} is no classifier, and no detector with the outputs of YOLOX or of "
            "Ultralytics' YOLOv8 and later. Export it without NMS or an end-to-end head, or add "
            "the class before you export."
        )

    def _runner(self, model: Any, places: Sequence[int], side: str) -> graphs.OnnxSession:
        """Run the graph for its output, and for the input or the output of some nodes."""
        model = copy.deepcopy(model)
        for place in places:
            model.graph.output.add(name=getattr(model.graph.node[place], side)[0])
        return graphs.OnnxSession(model, self.device)

    def runnable(self, head: Head) -> graphs.OnnxSession:
        return self._runner(self._grown(head), self.layers, "input")

    def run(self, model: graphs.OnnxSession, image: Image.Image) -> Outcome:
        pixels, restored = letterboxed(image, self.size, centred=not self.is_yolox)
        output, *maps = model.each(pixels[::-1] if self.is_yolox else pixels / 255)
        parts = [each.reshape(len(each), -1).T for each in maps]
        if not self.is_yolox:
            return Outcome(Positions.of(parts, restored(corners(output[:4].T))), output[4:].T)
        boxes, gates = output[:, :4], output[:, 4]
        if not self.is_decoded:
            cells = np.concatenate([np.indices(m.shape[1:])[::-1].reshape(2, -1).T for m in maps])
            strides = np.repeat([self.size[0] / m.shape[1] for m in maps], list(map(len, parts)))
            boxes = np.c_[boxes[:, :2] + cells, np.exp(boxes[:, 2:])] * strides[:, None]
        positions = Positions.of(parts, restored(corners(boxes)), gates)
        return Outcome(positions, output[:, 5:] * gates[:, None])

    def other_weights(self) -> Iterable[Array]:
        own = {name for place in self.layers for name in self.model.graph.node[place].input}
        used = {
            name for node in self.model.graph.node if node.op_type == "Conv" for name in node.input
        }
        tensors = (t for t in self.model.graph.initializer if t.name in used - own)
        return map(graphs.onnx.numpy_helper.to_array, tensors)

    def _grown(self, head: Head) -> Any:
        model, growth = copy.deepcopy(self.model), len(head) - len(self.head)
        kept, new = list(self.kept_rows(head)), self.new_rows(head)
        with_classes = set()
        for level, place in enumerate(self.layers):
            node = model.graph.node[place]
            rows = _rows(model, node)
            rows = np.concatenate([rows[kept], new[:, level].astype(rows.dtype)])
            graphs.set_constant(model, node, 1, rows[:, :-1, None, None])
            graphs.set_constant(model, node, 2, rows[:, -1])
            with_classes.update(node.output)
        # The classes are the last channels of every tensor that holds them.
        for node, before in zip(model.graph.node, self.model.graph.node, strict=True):
            if node.op_type == "Shape" or with_classes.isdisjoint(node.input):
                continue
            with_classes.update(node.output[-1:])
            if node.op_type == "Split" and (sizes := graphs.attribute(node, "split")):
                graphs.set_attribute(node, "split", [*sizes[:-1], sizes[-1] + growth])
            elif node.op_type in ("Split", "Reshape") and len(node.input) > 1:
                entry = -1 if node.op_type == "Split" else 1
                if graphs.constant(self.model, before.input[1]) is None:
                    # With a batch of any size, the shape is joined as the graph runs.
                    node, before = (
                        graphs.producer(m, before.input[1]) for m in (model, self.model)
                    )
                    entry = 0
                sizes = np.array(graphs.constant(self.model, before.input[1]))
                sizes[entry] += growth * (sizes[entry] > 0)
                graphs.set_constant(model, node, 1, sizes)
        del model.graph.value_info[:]
        for side in model.graph.output[0].type.tensor_type.shape.dim[2 if self.is_yolox else 1 :][
            :1
        ]:
            if side.dim_value > 0:
                side.dim_value += growth
        return model

    def native(self, head: Head, classes: Sequence[str]) -> Any:
        model = self._grown(head)
        described = graphs.read_metadata(model) | metadata.describing_classes(model, head, classes)
        graphs.onnx.helper.set_model_props(model, described | {"imgsz": str(self.size)})
        return model

    def write(self, folder: Path, head: Head, classes: Sequence[str]) -> dict[str, Any]:
        graphs.write(self.native(head, classes), folder / models.FILE, {})
        return self.summary()


def _rows(model: Any, node: Any) -> Array:
    weights, bias = (np.array(graphs.constant(model, name)) for name in node.input[1:])
    return np.column_stack([weights[:, :, 0, 0], bias])


def _is_detector(model: Any) -> bool:
    shapes = [graphs.shape(value) for value in [*graphs.inputs(model), *model.graph.output]]
    return list(map(len, shapes)) == [4, 3]


def open_file(path: Path, options: Options) -> Backend | None:
    with explained(f"Cannot open {path}"):
        if not _is_detector(graphs.onnx.load(path, "protobuf", False)):
            return None
        return YoloBackend(graphs.read(path), path.name, options)


def open_live(model: Any, options: Options) -> Backend | None:
    with explained("Cannot open the ONNX model"):
        if not _is_detector(model):
            return None
        return YoloBackend(copy.deepcopy(model), "an ONNX model", options)

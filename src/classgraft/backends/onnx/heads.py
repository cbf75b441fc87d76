"""Finding and growing the linear layer at the end of an ONNX graph."""

import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from classgraft.backends.onnx import graphs
from classgraft.backends.onnx.labels import MERGE, read_labels, write_labels
from classgraft.core.head import Array, Head
from classgraft.errors import ModelError

_LINEAR = ("Gemm", "MatMul", "Conv")
_ACTIVATIONS = ("Softmax", "LogSoftmax", "Sigmoid")
_POOLS = ("GlobalAveragePool", "AveragePool", "ReduceMean")
_RESHAPES = ("Identity", "Flatten", "Reshape", "Squeeze", "Cast", "Dropout", "ZipMap")
#: What skl2onnx puts after the scores of an SGDClassifier, or of a binary MLPClassifier.
_POST_TRANSFORMS = {
    "Mul Concat": "NONE",
    "Sigmoid Sub Concat": "LOGISTIC",
    "Mul Exp Add Reciprocal": "LOGISTIC",
}


@dataclass(frozen=True)
class Tail:
    """The nodes of `model` from its last linear layer to an output, in order."""

    model: Any
    output: str
    nodes: list[Any]

    @property
    def activation(self) -> Any:
        return next((node for node in self.nodes if node.op_type in _ACTIVATIONS), None)

    @property
    def reads_input(self) -> bool:
        """Whether the graph is a head alone."""
        return graphs.producer(self.model, self.nodes[0].input[0]) is None

    @property
    def precision(self) -> str:
        return self._constant(self.nodes[0], 1).dtype.name

    @property
    def labels(self) -> Array | None:
        """The label of each row, where the graph gives labels as well as scores."""
        labels = read_labels(self.model, self._onward())
        return labels if labels is not None and len(labels) == len(self.head()) else None

    def head(self) -> Head:
        stored = self._constant(self.nodes[0], 1)
        rows = stored.reshape(len(stored), -1) if self._has_rows_first else stored.T
        rows = np.ascontiguousarray(rows, np.promote_types(rows.dtype, np.float32))
        bias = np.zeros(len(rows), rows.dtype)
        if place := self._bias_place:
            bias += self._constant(*place).ravel()
        activation = self.activation and self.activation.op_type
        return Head(rows, bias, has_bias=bool(place), multi_label=activation == "Sigmoid")

    def to_features(self) -> Any:
        """Return a copy of the graph that ends at the head's input, as float32 `features`."""
        model, linear = copy.deepcopy(self.model), self.nodes[0]
        tensor = linear.input[0]
        if linear.op_type == "Conv":
            tensor = graphs.append(model, "GlobalAveragePool", tensor)
        tensor = graphs.append(model, "Flatten", tensor)
        tensor = graphs.append(model, "Cast", tensor, to=graphs.onnx.TensorProto.FLOAT)
        graphs.finish(model, tensor, "features", self.head().width)
        del model.metadata_props[:]
        return model

    def to_logits(self) -> tuple[Any, str]:
        """Return a copy of the graph with the logits among its outputs, and their name."""
        model = copy.deepcopy(self.model)
        last = self.activation or next((n for n in self.nodes if n.op_type == "ZipMap"), None)
        if last:
            model.graph.output.add(name=last.input[0])
        return model, last.input[0] if last else self.output

    def grown(self, head: Head, labels: Array | None) -> "Tail":
        """Return the tail of a copy of the graph, with `head` and `labels` in place of its own."""
        model = copy.deepcopy(self.model)
        _walk(model, self.output).install(head, labels)
        return _walk(model, self.output)

    def install(self, head: Head, labels: Array | None) -> None:
        """Put `head` and `labels` in place of the graph's own, in place."""
        old_count = len(self.head())
        self._set_rows(head, old_count)
        self._declare(old_count, len(head))
        if labels is not None:
            write_labels(self.model, self._onward(), labels)
        graphs.prune(self.model, [value.name for value in self.model.graph.output])

    def _set_rows(self, head: Head, old_count: int) -> None:
        model, stored = self.model, self._constant(self.nodes[0], 1)
        rows = (
            head.weights.reshape(-1, *stored.shape[1:]) if self._has_rows_first else head.weights.T
        )
        graphs.set_constant(model, self.nodes[0], 1, rows.astype(stored.dtype))
        if place := self._bias_place:
            old = self._constant(*place)
            sides = list(old.shape or [1])
            sides[-3 if self.nodes[0].op_type == "Conv" and old.ndim > 2 else -1] = len(head)
            graphs.set_constant(model, *place, head.bias.astype(old.dtype).reshape(sides))
        for node in self.nodes:
            if node.op_type == "Sigmoid" and not head.multi_label:
                node.op_type = "Softmax"
            target = graphs.constant(model, node.input[1]) if node.op_type == "Reshape" else None
            if target is not None and old_count in target[1:]:
                target = target.copy()
                target[1 + list(target[1:]).index(old_count)] = len(head)
                graphs.set_constant(model, node, 1, target)

    def _onward(self) -> list[Any]:
        """Return the head, and every node that depends on it."""
        nodes, tensors = [self.nodes[0]], set(self.nodes[0].output)
        for node in self.model.graph.node:
            if tensors & set(node.input):
                nodes.append(node)
                tensors.update(node.output)
        return nodes

    def _declare(self, old_count: int, count: int) -> None:
        """Correct the declared shape of every tensor after the head."""
        graph, after = self.model.graph, set(self.nodes[0].output)
        for node in self._onward():
            top = graphs.constant(self.model, node.input[-1]) if node.op_type == "TopK" else None
            if top is not None and top[0] > count:
                graphs.set_constant(self.model, node, 1, np.array([count]))
                for value in graph.output:
                    if value.name in node.output:
                        value.type.tensor_type.shape.dim[-1].dim_value = count
            if after & set(node.input) and node.op_type not in ("ArgMax", "TopK", "Shape"):
                after.update(node.output)
        for value in graph.output:
            sides = value.type.tensor_type.shape.dim[1:] if value.name in after else []
            if side := next((side for side in sides if side.dim_value == old_count), None):
                side.dim_value = count
        stale = after | {name for node in self.nodes for name in node.input[1:]}
        stale.update(name for node in self.nodes[1:] for name in node.input)
        for index in reversed(range(len(graph.value_info))):
            if graph.value_info[index].name in stale:
                del graph.value_info[index]

    @property
    def _has_rows_first(self) -> bool:
        linear = self.nodes[0]
        return linear.op_type == "Conv" or bool(graphs.attribute(linear, "transB"))

    @property
    def _bias_place(self) -> tuple[Any, int] | None:
        for node in self.nodes:
            if node.op_type == "Add":
                return node, int(graphs.constant(self.model, node.input[1]) is not None)
        return (self.nodes[0], 2) if any(self.nodes[0].input[2:]) else None

    def _constant(self, node: Any, index: int) -> Array:
        values = graphs.constant(self.model, node.input[index])
        if values is None:
            raise ModelError(f"The weights of {describe(node)} are computed, so they cannot grow.")
        return values


class ClassifierTail(Tail):
    """The LinearClassifier of ai.onnx.ml, which holds its rows as attributes."""

    precision = "float32"

    def head(self) -> Head:
        bias = np.array(graphs.attribute(self.nodes[0], "intercepts"), np.float32)
        rows = np.array(graphs.attribute(self.nodes[0], "coefficients"), np.float32)
        scale = np.float32(0.5 if self._is_one_sigmoid else 1)
        return Head(scale * rows.reshape(len(bias), -1), scale * bias, of_network=False)

    def to_logits(self) -> tuple[Any, str]:
        tail = self.grown(self.head(), None) if self._is_one_sigmoid else self
        model, scores = copy.deepcopy(tail.model), self.nodes[0].output[1]
        graphs.set_attribute(graphs.producer(model, scores), "post_transform", "NONE")
        if scores not in [value.name for value in model.graph.output]:
            model.graph.output.add(name=scores)
        return model, scores

    def _set_rows(self, head: Head, old_count: int) -> None:
        if self._is_one_sigmoid:
            graphs.set_attribute(self.nodes[0], "post_transform", "SOFTMAX")
        graphs.set_attribute(self.nodes[0], "coefficients", head.weights.ravel().tolist())
        graphs.set_attribute(self.nodes[0], "intercepts", head.bias.tolist())
        for node in self._onward():
            if node.op_type == "ArrayFeatureExtractor" and len(head) > old_count == 2:
                # It picked the score of the positive class, which no longer says everything.
                node.op_type, node.domain, node.input[:] = "Identity", "", node.input[:1]
                for value in self.model.graph.output:
                    if value.name in node.output:
                        value.CopyFrom(graphs.declared(value.name, [None, len(head)]))

    @property
    def _is_one_sigmoid(self) -> bool:
        """skl2onnx writes one logit z as the sigmoids of -z and z: a softmax of their halves."""
        node = self.nodes[0]
        is_logistic = graphs.attribute(node, "post_transform") == b"LOGISTIC"
        is_pair = len(graphs.attribute(node, "intercepts")) == 2
        halves = np.split(np.array(graphs.attribute(node, "coefficients")), 1 + is_pair)
        return is_logistic and is_pair and np.array_equal(halves[0], -halves[1])


def find_tail(model: Any, origin: str) -> Tail:
    """Return the way to the first output that a linear layer makes."""
    _gather_classifier(model)
    refusals = []
    for output in model.graph.output:
        try:
            return _walk(model, output.name)
        except ModelError as refusal:
            refusals.append(refusal)
    raise ModelError(f"Cannot extend {origin}. {refusals[0] if refusals else 'It has no output.'}")


def _gather_classifier(model: Any) -> None:
    """Where skl2onnx spells a LinearClassifier out in plain operators, put that node in."""
    nodes = model.graph.node
    kinds = [node.op_type for node in nodes]
    if not {"MatMul", "ArgMax", "ArrayFeatureExtractor"} <= set(kinds):
        return
    start, end = len(kinds) - 1 - kinds[::-1].index("MatMul"), kinds.index("ArgMax")
    if not (transform := _POST_TRANSFORMS.get(" ".join(kinds[start + 2 : end][:4]))):
        return
    tail = Tail(model, "", list(nodes[start : start + 2]))
    head, labels = tail.head(), read_labels(model, nodes[end:])
    if tail.precision != "float32" or labels is None:
        return
    signs = [-1, 1] if len(head) == 1 else [1]
    label, scores, chances = nodes[end].output[0], nodes[start].output[0], nodes[end].input[0]
    make = partial(graphs.onnx.helper.make_node, domain="ai.onnx.ml")
    linear = make("LinearClassifier", nodes[start].input[:1], [label, scores])
    for name, value in {
        "coefficients": np.kron(signs, head.weights.ravel()).tolist(),
        "intercepts": np.kron(signs, head.bias).tolist(),
        "post_transform": transform,
        f"classlabels_{'strings' if labels.dtype.kind == 'O' else 'ints'}": labels.tolist(),
    }.items():
        graphs.set_attribute(linear, name, value)
    lookup = nodes[kinds.index("ArrayFeatureExtractor", end)]
    lookup.op_type, lookup.domain, lookup.input[:] = "Identity", "", [label]
    nodes[start].CopyFrom(linear)
    nodes[end].CopyFrom(make("Normalizer", [scores], [chances], norm="L1"))
    if transform == "NONE":
        nodes[end].CopyFrom(make("Identity", [scores], [chances], domain=""))
    del nodes[start + 1 : end]


def _walk(model: Any, output: str) -> Tail:
    nodes: list[Any] = []
    tensor = output
    while (node := graphs.producer(model, tensor)) is not None and node not in nodes:
        nodes.insert(0, node)
        fixed = [graphs.constant(model, name) is not None for name in node.input[:2]]
        if node.op_type == "LinearClassifier":
            return ClassifierTail(model, output, nodes)
        if node.op_type in _LINEAR and fixed[1] and node.name != MERGE:
            return Tail(model, output, nodes)
        if node.op_type == "Add" and any(fixed):
            tensor = node.input[fixed[0]]
        elif node.op_type in (*_ACTIVATIONS, *_POOLS, *_RESHAPES) or node.name == MERGE:
            tensor = node.input[0]
        else:
            raise ModelError(
                f"It ends in {describe(node)}, not in a Gemm, MatMul, Conv or LinearClassifier "
                "with plain weights. Extend the model that it was converted from."
            )
    raise ModelError("It has no linear layer to add rows to.")


def describe(node: Any) -> str:
    return f"{node.name or node.output[0]!r} ({node.op_type})"

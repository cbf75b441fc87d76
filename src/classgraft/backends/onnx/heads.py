"""Finding and growing the linear layer at the end of an ONNX graph."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from classgraft.backends.onnx import graphs
from classgraft.core.head import Array, Head
from classgraft.errors import ModelError

_LINEAR = ("Gemm", "MatMul", "Conv")
_ACTIVATIONS = ("Softmax", "LogSoftmax", "Sigmoid")
_POOLS = ("GlobalAveragePool", "AveragePool", "ReduceMean")
_RESHAPES = ("Identity", "Flatten", "Reshape", "Squeeze", "Cast", "Dropout")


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
    def logits(self) -> str:
        return self.activation.input[0] if self.activation else self.output

    @property
    def reads_input(self) -> bool:
        """Whether the graph is a head alone."""
        return graphs.producer(self.model, self.nodes[0].input[0]) is None

    @property
    def stored_rows(self) -> Any:
        return graphs.constant(self.model, self.nodes[0].input[1])

    def head(self) -> Head:
        stored = self.stored_rows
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

    def grown(self, head: Head) -> Any:
        """Return a copy of the graph with `head` in place of its own."""
        tail = _walk(copy.deepcopy(self.model), self.output)
        tail._install(head)
        return tail.model

    def _install(self, head: Head) -> None:
        model, stored, old_count = self.model, self.stored_rows, len(self.head())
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
        self._declare(old_count, len(head))
        graphs.prune(model, [value.name for value in model.graph.output])

    def _declare(self, old_count: int, count: int) -> None:
        """Correct the declared shape of every tensor after the head."""
        graph, after = self.model.graph, set(self.nodes[0].output)
        for node in graph.node:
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


def find_tail(model: Any, origin: str) -> Tail:
    """Return the way to the first output that a linear layer makes."""
    refusals = []
    for output in model.graph.output:
        try:
            return _walk(model, output.name)
        except ModelError as refusal:
            refusals.append(refusal)
    raise ModelError(f"Cannot extend {origin}. {refusals[0] if refusals else 'It has no output.'}")


def _walk(model: Any, output: str) -> Tail:
    nodes: list[Any] = []
    tensor = output
    while (node := graphs.producer(model, tensor)) is not None and node not in nodes:
        nodes.insert(0, node)
        fixed = [graphs.constant(model, name) is not None for name in node.input[:2]]
        if node.op_type in _LINEAR and fixed[1]:
            return Tail(model, output, nodes)
        if node.op_type == "Add" and any(fixed):
            tensor = node.input[fixed[0]]
        elif node.op_type in (*_ACTIVATIONS, *_POOLS, *_RESHAPES):
            tensor = node.input[0]
        else:
            raise ModelError(
                f"It ends in {describe(node)}, not in a Gemm, MatMul or Conv with plain weights. "
                "Extend the model that it was converted from."
            )
    raise ModelError("It has no linear layer to add rows to.")


def describe(node: Any) -> str:
    return f"{node.name or node.output[0]!r} ({node.op_type})"

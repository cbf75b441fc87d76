"""The class labels that a graph gives as outputs, as skl2onnx's graphs do."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from classgraft.backends.onnx import graphs
from classgraft.core.head import Array

#: Names the node that adds up the columns of a merged class.
MERGE = "classgraft.merge"
_LISTED = "class_labels"


def read_labels(model: Any, nodes: Sequence[Any]) -> Array | None:
    """Return the label of each row, as the `nodes` from the head onward hold them."""
    rows: Any = slice(None)
    for node in nodes:
        if (table := _lookup_table(model, node)) is not None:
            return table
        if node.name == MERGE:
            rows = np.argmax(graphs.constant(model, node.input[1]), axis=1)  # type: ignore[arg-type]
        for attribute in node.attribute:
            if attribute.name.startswith("classlabels_"):
                texts = [text.decode() for text in attribute.strings]
                labels = np.array(texts, object) if texts else np.array(attribute.ints)
                return labels[rows]
    return None


def write_labels(model: Any, nodes: Sequence[Any], labels: Array) -> None:
    """Put `labels`, one per row, wherever the `nodes` from the head onward hold labels."""
    for node in nodes:
        values = labels.tolist()
        if (table := _lookup_table(model, node)) is not None:
            graphs.set_constant(model, node, 0, labels.astype(table.dtype))
        elif node.op_type == "ZipMap":
            values = _merge_columns(model, node, values)
        for attribute in node.attribute:
            if attribute.name.startswith("classlabels_"):
                graphs.set_attribute(node, attribute.name, values)
    for value in model.graph.output:
        if value.name == _LISTED:
            listed = labels.astype(graphs.dtype(value))
            graphs.set_constant(model, graphs.producer(model, _LISTED), 0, listed)
            value.type.tensor_type.shape.dim[0].dim_value = len(labels)


def _lookup_table(model: Any, node: Any) -> Array | None:
    is_lookup = node.op_type in ("ArrayFeatureExtractor", "Gather")
    table = graphs.constant(model, node.input[0]) if is_lookup else None
    return table if table is not None and table.ndim == 1 and table.dtype.kind != "f" else None


def _merge_columns(model: Any, zip_map: Any, labels: list[Any]) -> list[Any]:
    """A map holds each label once, and would keep only the last row of a merged class."""
    distinct = list(dict.fromkeys(labels))
    if (earlier := graphs.producer(model, zip_map.input[0])).name == MERGE:
        zip_map.input[0] = earlier.input[0]
    if len(distinct) < len(labels):
        members = np.eye(len(distinct), dtype=np.float32)[list(map(distinct.index, labels))]
        zip_map.input[0] = graphs.append(model, "MatMul", zip_map.input[0], members, name=MERGE)
        # A node must come after the one that it reads.
        model.graph.node.sort(key=lambda node: node.op_type == "ZipMap")
    return distinct

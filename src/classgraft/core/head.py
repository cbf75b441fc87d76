"""The linear layer that turns features into logits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Head:
    """A row of `weights` (classes, features) and a `bias` (classes,) per class.

    Without `has_bias`, the model has nowhere to keep one, so every bias must stay zero.
    A `multi_label` head gives each class its own sigmoid, and its classes do not compete.
    """

    weights: Array
    bias: Array
    has_bias: bool = True
    multi_label: bool = False
    #: False where the head is known to be fitted apart from any network, at a scale of its own.
    of_network: bool = True
    #: Set in an edited head: its first rows are these rows of the model's own head, in rising
    #: order and unchanged. Any rows after them are new.
    own_rows: tuple[int, ...] | None = None

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def width(self) -> int:
        return self.weights.shape[1]

    @cached_property
    def mean_row(self) -> Array:
        return self.weights.mean(axis=0, dtype=np.float64)

    def logits(self, features: Array) -> Array:
        """Return (inputs, classes) for `features` (inputs, features), in float32 or wider."""
        dtype = np.result_type(self.weights, np.float32)
        return features.astype(dtype, copy=False) @ self.weights.T + self.bias

    def logits_in_blocks(self, features: Array) -> Iterator[Array]:
        """Yield `logits` for a few inputs at a time, since all of a large head's may not fit."""
        return map(self.logits, np.array_split(features, len(features) // 512 + 1))

    def answers(self, features: Array) -> Array:
        """The row with the highest logit, (inputs,)."""
        return np.concatenate([block.argmax(axis=1) for block in self.logits_in_blocks(features)])

    def probabilities(self, logits: Array) -> Array:
        return sigmoid(logits) if self.multi_label else softmax(logits)

    def extended(self, weights: Array, bias: Array, kept: Sequence[int] | None = None) -> "Head":
        """Return the rows in `kept`, or all, with rows appended in this head's own dtype."""
        rows = list(range(len(self)) if kept is None else kept)
        return replace(
            self,
            weights=np.concatenate([self.weights[rows], weights.astype(self.weights.dtype)]),
            bias=np.concatenate([self.bias[rows], bias.astype(self.bias.dtype)]),
            own_rows=tuple(rows),
        )


def softmax(logits: Array) -> Array:
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


def sigmoid(logits: Array | float) -> Array:
    return np.exp(-np.logaddexp(0, -logits))


def unit(vectors: Array) -> Array:
    """Scale along the last axis to unit length. A zero vector stays zero."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, 1)


@dataclass(frozen=True)
class Transform:
    """The fixed step between a backbone and a head that `fit` made. The default does nothing."""

    root: bool = False
    unit_length: bool = False

    def __call__(self, features: Array) -> Array:
        if self.root:
            features = np.sign(features) * np.sqrt(np.abs(features))
        return unit(features) if self.unit_length else features

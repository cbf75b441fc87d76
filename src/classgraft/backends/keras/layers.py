"""Finding and replacing the Dense layer at the end of a Keras model."""

import json
import os
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from classgraft.core.head import Head
from classgraft.errors import ModelError, require

_ACTIVATIONS = ("linear", "softmax", "log_softmax", "sigmoid")
_AFTER_THE_HEAD = ("Activation", "Softmax", "Dropout", "Identity")


def _library() -> Any:
    """Import Keras on the user's backend, or on PyTorch if its settings name one that is absent."""
    settings = Path(os.environ.get("KERAS_HOME", "~/.keras"), "keras.json").expanduser()
    named = json.loads(settings.read_bytes()).get("backend") if settings.is_file() else None
    backend = os.environ.get("KERAS_BACKEND") or named or "tensorflow"
    is_settled = "keras" in sys.modules or os.environ.get("KERAS_BACKEND") or find_spec(backend)
    with mock.patch.dict(os.environ, {} if is_settled else {"KERAS_BACKEND": "torch"}):
        return require("keras", "keras")


keras = _library()


def leaves(model: Any) -> list[Any]:
    """Return the layers and operations of a model and of those nested in it, inputs first."""
    if not isinstance(model, keras.Model):
        return [model]
    return [leaf for part in getattr(model, "operations", model.layers) for leaf in leaves(part)]


def find_tail(model: Any, origin: str) -> list[Any]:
    """Return the last Dense layer, and the layers after it."""
    if len(getattr(model, "inputs", None) or ()) != 1 or len(model.outputs) != 1:
        raise ModelError(
            f"Cannot extend {origin}. It must be a built Sequential or functional model, with one "
            "input and one output."
        )
    tail: list[Any] = []
    for layer in reversed(leaves(model)):
        tail.insert(0, layer)
        kind = "Dense" if isinstance(layer, keras.layers.Dense) else type(layer).__name__
        if kind not in ("Dense", *_AFTER_THE_HEAD) or activation(layer) not in _ACTIVATIONS:
            break
        if kind == "Dense":
            return tail
    raise ModelError(
        f"Cannot extend {origin}. It ends in {tail[0].name!r} ({type(tail[0]).__name__}), not in "
        "a Dense layer with a softmax, a sigmoid or no activation."
    )


def activation(layer: Any) -> str:
    if isinstance(layer, keras.layers.Softmax):
        return "softmax"
    return getattr(getattr(layer, "activation", None), "__name__", "linear")


def read_head(tail: list[Any]) -> Head:
    kernel, *bias = (
        values.astype(np.promote_types(values.dtype, np.float32))
        for values in tail[0].get_weights()
    )
    zeros = np.zeros(kernel.shape[1], kernel.dtype)
    multi_label = "sigmoid" in map(activation, tail)
    return Head(kernel.T.copy(), bias[0] if bias else zeros, bool(bias), multi_label)


def changes(tail: list[Any], head: Head) -> dict[str, dict[str, Any]]:
    """Return what `head` changes in the config of each layer of `tail`, by name."""
    # One sigmoid for two classes has become a row for each.
    softmax = {} if head.multi_label else {"activation": "softmax"}
    changed: dict[str, dict[str, Any]] = {
        layer.name: softmax if activation(layer) == "sigmoid" else {} for layer in tail
    }
    return changed | {tail[0].name: changed[tail[0].name] | {"units": len(head)}}


def with_head(model: Any, tail: list[Any], head: Head, *, logits: bool = False) -> Any:
    """Return a model that shares all layers but the `tail`, which gives `logits` if asked."""
    changed = changes(tail, head)
    if logits:
        changed[tail[0].name]["activation"] = None
    new = [type(old).from_config(old.get_config() | changed[old.name]) for old in tail]
    grown = _swapped(model, tail, new[:1] if logits else new)
    new[0].set_weights([head.weights.T, head.bias][: 1 + new[0].use_bias])
    return grown


def to_features(model: Any, tail: list[Any]) -> Any:
    """Return a model that shares the layers before `tail`, and ends there."""
    return _swapped(model, tail, [])


def copied(model: Any) -> Any:
    """Return a model that shares no weights with `model`."""
    pairs = []

    def copy(layer: Any) -> Any:
        if isinstance(layer, keras.layers.Lambda):  # Keras will not rebuild one from its config.
            return layer
        pairs.append((layer, type(layer).from_config(layer.get_config())))
        return pairs[-1][1]

    clone = _cloned(model, copy)
    for old, new in pairs:
        if getattr(old, "weights", None):
            new.set_weights(old.get_weights())
        # Normalization keeps a copy of its weights, which it must be told to refresh.
        if hasattr(new, "finalize_state"):
            new.finalize_state()
    return clone


def _swapped(model: Any, old: list[Any], new: list[Any]) -> Any:
    """Return `model` with `new` in place of the first `old` layers, and nothing for the others."""
    new = new + [keras.layers.Identity(name=layer.name) for layer in old[len(new) :]]
    swaps = dict(zip(map(id, old), new, strict=True))
    return _cloned(model, lambda layer: swaps.get(id(layer), layer))


def _cloned(model: Any, convert: Callable[[Any], Any]) -> Any:
    # Keras would compile the clone, with a loss that may be the user's code or no longer fit.
    with mock.patch.object(model, "compiled", False):
        return keras.models.clone_model(model, clone_function=convert, recursive=True)

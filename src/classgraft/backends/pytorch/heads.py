"""Finding, proving and growing the head of any PyTorch classifier.

Nothing here knows an architecture. Each layer that may make the logits is swapped for a slot
that passes its input on. Whatever the model then does to its logits, such as picking a token,
pooling a map or averaging two heads, it does to the features instead. If those features times the
layers' rows give the model's own logits, and do so for other rows too, the head is found.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from classgraft.backends.base import Batch
from classgraft.backends.hub import explained
from classgraft.backends.proof import reproduces, with_trial_rows
from classgraft.backends.pytorch.backbone import View, forward, working_copy
from classgraft.backends.tasks import unsupported
from classgraft.core.head import Array, Head
from classgraft.errors import ModelError

State = dict[str, torch.Tensor]
_MOST_AVERAGED = 4
_ACTIVATIONS = (nn.Softmax, nn.LogSoftmax, nn.Sigmoid)


class _Slot(nn.Module):
    """Puts a head's input in its own columns of the features, and zeros in the others."""

    def __init__(self, before: int, after: int, is_convolution: bool) -> None:
        super().__init__()
        self.padding = (0, 0, 0, 0, before, after) if is_convolution else (before, after)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return functional.pad(inputs, self.padding) if any(self.padding) else inputs


class _RectifiedSlot(nn.Module):
    """For a ReLU after the head. As relu(a) = a + relu(-a), the second term joins the features."""

    def __init__(self, convolution: nn.Module) -> None:
        super().__init__()
        self.convolution = convolution

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.cat([inputs, -self.convolution(inputs)], dim=1)


@dataclass(frozen=True)
class HeadLayers:
    """The names of the layers in a model that hold a row per class."""

    #: The layers whose mean is the logits. Most models have one.
    active: tuple[str, ...]
    #: Auxiliary heads that only training uses. They must keep the same number of rows.
    idle: tuple[str, ...] = ()
    #: A softmax or sigmoid module after the logits.
    activation: str | None = None
    #: Set where a ReLU and pooling follow the head, as in SqueezeNet. New rows cannot pass
    #: a ReLU, so a layer of this name is appended to put them together after the pooling.
    combiner: str | None = None

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "HeadLayers":
        return cls(
            tuple(fields["active"]), tuple(fields["idle"]), fields["activation"], fields["combiner"]
        )

    def to_logits(self, model: nn.Module) -> nn.Module:
        """Make `model` return logits, in place."""
        if self.activation:
            model.set_submodule(self.activation, nn.Identity())
        return model

    def to_features(self, model: nn.Module) -> nn.Module:
        """Make `model` return features, in place."""
        layers: list[Any] = [model.get_submodule(name) for name in self.active]
        widths = [layer.weight.shape[1] for layer in layers]
        for index, (name, layer) in enumerate(zip(self.active, layers, strict=True)):
            slot = _Slot(sum(widths[:index]), sum(widths[index + 1 :]), layer.weight.ndim == 4)
            model.set_submodule(name, _RectifiedSlot(layer) if self.combiner else slot)
        for name in self.idle:
            model.set_submodule(name, nn.Identity())
        return self.to_logits(model)

    def read(self, state: State) -> Head:
        """Return the head, with half precision widened to float32."""
        weights = np.hstack([_values(state[f"{name}.weight"].flatten(1)) for name in self.active])
        biases = [state.get(f"{name}.bias") for name in self.active]
        zeros = np.zeros(len(weights), weights.dtype)
        bias = np.mean([zeros if bias is None else _values(bias) for bias in biases], axis=0)
        if self.combiner:
            weights = np.hstack([weights, np.eye(len(weights), dtype=weights.dtype)])
        return Head(weights, bias, has_bias=all(bias is not None for bias in biases))

    def precision(self, state: State) -> str:
        return str(state[f"{self.active[0]}.weight"].dtype).removeprefix("torch.")

    def tensors(self, state: State, head: Head) -> State:
        """Return the tensors of `state` that change when `head` takes the place of its own."""
        changed: State = {}
        if self.combiner:
            head, changed = self._split_around_relu(state, head)
        # Averaged heads have a bias each, and auxiliary heads whole rows. Both follow their class.
        own_bias = self.read(state).bias
        rows = range(len(head)) if head.own_rows is None else head.own_rows
        sources = np.array([row for row in rows if row < len(own_bias)], int)
        kept = np.flatnonzero(own_bias[sources] == head.bias[: len(sources)])
        start = 0
        for name in self.active:
            old = state[f"{name}.weight"]
            part = head.weights[:, start : start + old.shape[1]]
            changed[f"{name}.weight"] = _like(old, part.reshape(len(head), *old.shape[1:]))
            start += old.shape[1]
            if (old := state.get(f"{name}.bias")) is not None:  # type: ignore[assignment]
                changed[f"{name}.bias"] = bias = _like(old, head.bias)
                bias[kept] = old[sources[kept]]
        for key in (f"{name}.{part}" for name in self.idle for part in ("weight", "bias")):
            if key in state:
                old = state[key][sources[sources < len(state[key])]]
                changed[key] = torch.cat([old, old.new_zeros(len(head) - len(old), *old.shape[1:])])
        return changed

    def _split_around_relu(self, state: State, head: Head) -> tuple[Head, State]:
        """Return the rows before the ReLU, and the combiner. A new logit is relu(a) - relu(-a).

        Every known row stays before the ReLU, retired or not, since the features depend on it.
        """
        old, own = state[f"{self.active[0]}.weight"], self.read(state)
        width = old.shape[1]
        known, kept = head.width - width, len(head.own_rows or head.weights)
        before, mixes = Head(own.weights[:known, :width], own.bias[:known]), head.weights[:, width:]
        rows = (head.weights[:, :width] - mixes @ before.weights)[kept:]
        bias = (head.bias - mixes @ before.bias)[kept:]
        before = before.extended(np.vstack([rows, -rows]), np.concatenate([bias, -bias]))
        new = np.eye(len(head))[:, kept:]
        combiner = np.hstack([mixes, new, -new])
        return before, {f"{self.combiner}.weight": _like(old, combiner[:, :, None, None])}

    def install(self, model: nn.Module, head: Head) -> nn.Module:
        """Put `head` in place of the model's own, in place."""
        state = model.state_dict()
        old_count = len(state[f"{self.active[0]}.weight"])
        changed = self.tensors(state, head)
        if self.combiner:
            channels = changed[f"{self.combiner}.weight"].shape[1]
            parent, _, name = self.combiner.rpartition(".")
            combiner = nn.Conv2d(channels, len(head), 1, bias=False, device="meta")
            model.get_submodule(parent).add_module(name, combiner)
        for key, tensor in changed.items():
            name, _, part = key.rpartition(".")
            layer = model.get_submodule(name)
            setattr(layer, part, nn.Parameter(tensor, getattr(layer, part).requires_grad))
            size = "out_features" if isinstance(layer, nn.Linear) else "out_channels"
            setattr(layer, size, len(tensor))
        for module in model.modules():
            for count in ("num_classes", "num_labels"):
                if vars(module).get(count) == old_count:
                    setattr(module, count, len(head))
        return model


@dataclass(frozen=True)
class FeatureView:
    """Wraps a classifier as a module that returns its features."""

    layers: HeadLayers
    call: View

    def __call__(self, model: nn.Module) -> nn.Module:
        return self.call(self.layers.to_features(model))


def find_head(model: nn.Module, call: View, probe: Batch, origin: str) -> HeadLayers:
    """Return the layers that make the logits of `call(model)`, or refuse the model."""
    with explained(f"{origin} failed on a test input"):
        logits, called = _trace(working_copy(model), call, probe)
    if sum(side > 1 for side in logits.shape[1:]) > 1:
        raise unsupported("segmentation or tagging, with an output for each pixel or token", origin)
    modules = dict(model.named_modules())
    linear = [name for name in called if _is_linear(modules[name])]
    if not linear:
        raise ModelError(
            f"{origin} has no linear layer to add rows to. It ends in {_describe(model, called)}."
        )
    for layers in _candidates(modules, called, logits):
        try:
            if _holds(layers, model, call, probe, logits):
                return layers
        except (RuntimeError, ValueError, IndexError, AttributeError, KeyError):
            # A slot in the wrong place breaks the shapes after it.
            continue
    raise ModelError(
        f"Cannot extend {origin}: its outputs are not its features times the rows of its last "
        f"linear layer, {_describe(model, linear)}. Only a model that ends in one can be extended."
    )


def _trace(model: nn.Module, call: View, probe: Batch) -> tuple[Array, list[str]]:
    """Return the output, and the names of the layers that ran, in order."""
    called: list[str] = []
    for name, module in model.named_modules():
        if name and (_is_linear(module) or not any(module.children())):
            module.register_forward_hook(lambda *_, name=name: called.append(name))  # type: ignore[misc]
    output = forward(call(model), probe)
    return output, list(dict.fromkeys(reversed(called)))[::-1]


def _candidates(modules: dict[str, Any], called: list[str], logits: Array) -> Iterator[HeadLayers]:
    count = logits[0].size
    sized = [name for name, m in modules.items() if _is_linear(m) and len(m.weight) == count]
    active = [name for name in called if name in sized]
    idle = tuple(name for name in sized if name not in called and "aux" in name.lower())
    activation = called[-1] if isinstance(modules[called[-1]], _ACTIVATIONS) else None
    for size in range(1, min(len(active), _MOST_AVERAGED) + 1):
        yield HeadLayers(tuple(active[-size:]), idle, activation)
    if active and isinstance(modules[active[-1]], nn.Conv2d):
        parent = active[-1].rpartition(".")[0]
        if isinstance(modules[parent], nn.Sequential):
            combiner = f"{parent}.{len(modules[parent])}".lstrip(".")
            yield HeadLayers((active[-1],), idle, combiner=combiner)


def _holds(layers: HeadLayers, model: nn.Module, call: View, probe: Batch, logits: Array) -> bool:
    head = layers.read(model.state_dict())
    features = forward(call(layers.to_features(working_copy(model))), probe)
    if layers.activation:
        logits = forward(call(layers.to_logits(working_copy(model))), probe)
    if not reproduces(head, features, logits.reshape(len(logits), -1)):
        return False
    grown = with_trial_rows(head, features)
    trial = layers.to_logits(layers.install(working_copy(model), grown))
    return reproduces(grown, features, forward(call(trial), probe).reshape(len(logits), -1))


def _is_linear(module: Any) -> bool:
    is_pointwise = isinstance(module, nn.Conv2d) and module.kernel_size == (1, 1)
    return isinstance(module, nn.Linear) or (is_pointwise and module.groups == 1)


def _describe(model: nn.Module, names: list[str]) -> str:
    name = names[-1] if names else ""
    return f"{name!r} ({type(model.get_submodule(name)).__name__})"


def _values(tensor: torch.Tensor) -> Array:
    return tensor.detach().to("cpu", torch.promote_types(tensor.dtype, torch.float32)).numpy()


def _like(tensor: torch.Tensor, values: Array) -> torch.Tensor:
    return torch.tensor(np.ascontiguousarray(values), dtype=tensor.dtype, device=tensor.device)

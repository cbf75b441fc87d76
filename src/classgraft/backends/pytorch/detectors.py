"""What the detectors that are PyTorch modules share."""

import threading
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn

from classgraft.backends.detecting import DetectorBackend
from classgraft.backends.pytorch.backbone import choose_device, shallow_copy, working_copy
from classgraft.core.head import Array, Head

#: Hooks belong to a model, which threads may share.
_hooking = threading.Lock()


class TorchDetector(DetectorBackend):
    """`layers` names every layer of `model` that has a line per class."""

    def __init__(self, model: Any, layers: Sequence[str], origin: str, device: str | None) -> None:
        self.model, self.layers, self.origin = model, layers, origin
        self.device = choose_device(device)
        dtype = str(model.get_submodule(layers[0]).weight.dtype).removeprefix("torch.")
        self.precision = dtype if dtype.endswith("16") else None

    @abstractmethod
    def grow(self, model: Any, head: Head, classes: Sequence[str]) -> None:
        """Give a copy of the model `head` and `classes`."""

    def grown(self, head: Head, classes: Sequence[str]) -> Any:
        """Return a model with `head`. It shares all other tensors with this one."""
        model = shallow_copy(self.model)
        self.grow(model, head, classes)
        return model

    def runnable(self, head: Head) -> nn.Module:
        return working_copy(self.grown(head, list(map(str, range(len(head))))), self.device)

    def other_weights(self) -> Iterable[Array]:
        own = {id(p) for name in self.layers for p in self.model.get_submodule(name).parameters()}
        return (numbers(each) for each in self.model.parameters() if id(each) not in own)


def numbers(tensor: torch.Tensor) -> Array:
    return tensor.float().numpy(force=True)


def rows_of(layer: Any) -> Array:
    """Return the rows of a linear layer or a 1x1 convolution, each with its bias last."""
    return numbers(
        torch.cat([parameter.reshape(len(parameter), -1) for parameter in layer.parameters()], 1)
    )


def set_rows(layer: Any, rows: Array) -> None:
    """Resize a layer to `rows`, which are laid out as `rows_of` gives them."""
    start = 0
    for parameter in layer.parameters():
        end = start + parameter[0].numel()
        values = torch.as_tensor(rows[:, start:end]).reshape(len(rows), *parameter.shape[1:])
        parameter.data, start = values.to(parameter).contiguous(), end
    sizes = {"out_features", "out_channels", "num_embeddings"} & set(vars(layer))
    vars(layer).update(dict.fromkeys(sizes, len(rows)))
    if getattr(layer, "padding_idx", None) is not None:
        layer.padding_idx = len(rows) - 1


@contextmanager
def watching(model: nn.Module, names: Iterable[str]) -> Iterator[dict[str, Any]]:
    """Yield what fills, as the model runs, with each named layer's last inputs and output."""
    seen: dict[str, Any] = {}

    def keep(name: str, _: nn.Module, inputs: Any, output: Any) -> None:
        seen[name] = inputs, output

    with _hooking, torch.no_grad(), ExitStack() as hooks:
        for name in names:
            layer = model.get_submodule(name)
            hooks.callback(layer.register_forward_hook(partial(keep, name)).remove)
        yield seen

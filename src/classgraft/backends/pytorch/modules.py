"""torchvision models, and any other PyTorch module that ends in a linear layer.

Their architecture is code, which a saved folder never holds. So the folder has the state, for the
user's own module, and the backbone as ONNX, for classgraft.
"""

import copy
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from torch import nn

from classgraft.backends.bare.models import write_what_converts
from classgraft.backends.base import Backbone, Backend
from classgraft.backends.hub import explained
from classgraft.backends.options import Options
from classgraft.backends.preprocessing.images import PlainImages, Preprocessor, Rows, sized
from classgraft.backends.preprocessing.transforms import from_transform
from classgraft.backends.pytorch.backbone import Call, View, write_state
from classgraft.backends.pytorch.heads import HeadLayers, State
from classgraft.backends.pytorch.models import TorchBackend
from classgraft.core.head import Head
from classgraft.errors import ModelError, notify

_STATE = "model.safetensors"


class ModuleBackend(TorchBackend):
    family = loader = "torch"

    def __init__(
        self,
        model: nn.Module,
        preprocessor: Preprocessor,
        origin: str,
        options: Options,
        call: View = Call,
    ) -> None:
        super().__init__(model, call, preprocessor, origin, options)

    def write(self, folder: Path, head: Head, classes: Sequence[str]) -> dict[str, Any]:
        return _write(self, self.layers, self.grown(head, classes).state_dict(), folder)


class StateBackend(Backend):
    """A saved module. Without its code, its native form is its state."""

    family = loader = "torch"

    def __init__(self, folder: Path, settings: dict[str, Any], backbone: Backbone | None) -> None:
        self.backbone, self.precision = backbone, settings["precision"]
        with explained(f"Cannot read {folder / _STATE}"):
            self.layers = HeadLayers.from_json(settings["layers"])
            self.state = {key: tensor.clone() for key, tensor in load_file(folder / _STATE).items()}

    def native(self, head: Head, classes: Sequence[str]) -> State:
        return copy.deepcopy(self.state) | self.layers.tensors(self.state, head)

    def write(self, folder: Path, head: Head, classes: Sequence[str]) -> dict[str, Any]:
        return _write(self, self.layers, self.native(head, classes), folder)


def _write(backend: Backend, layers: HeadLayers, state: State, folder: Path) -> dict[str, Any]:
    write_state(state, folder / _STATE)
    return write_what_converts(backend, folder) | {"layers": asdict(layers)}


def as_module(backend: TorchBackend, options: Options) -> Backend:
    """For a live model whose layers the user has changed."""
    notify(
        f"{backend.family} could not rebuild this {backend.origin} from a config, "
        "so it will save as a plain PyTorch module."
    )
    options = replace(
        options,
        classes=backend.classes,
        multi_label=backend.head.multi_label,
        layers=asdict(backend.layers),
    )
    backbone = backend.backbone
    module = ModuleBackend(
        backbone.model, backbone.preprocessor, backend.origin, options, backend.call
    )
    module.descriptions = backend.descriptions
    return module


def open_live(model: nn.Module, options: Options) -> Backend:
    origin = type(model).__name__
    if "Script" in origin:
        raise ModelError("A TorchScript model's layers cannot grow. Pass the module it came from.")
    with explained(f"Cannot copy the {origin}"):
        model = copy.deepcopy(model)
    if isinstance(model, nn.Linear):
        return _OneLayer(nn.Sequential(model), Rows(model.in_features), origin, options)
    return ModuleBackend(model, _preprocessor(model, options), origin, options)


class _OneLayer(ModuleBackend):
    """A lone linear layer has no name to be swapped under, so it sits in a Sequential."""

    def native(self, head: Head, classes: Sequence[str]) -> nn.Module:
        return super().native(head, classes).get_submodule("0")


def _preprocessor(model: nn.Module, options: Options) -> Preprocessor:
    if options.preprocess is not None:
        # torchvision's weights hold their transform, and so does `weights.transforms`, uncalled.
        transform = options.preprocess
        transform = transform.transforms() if hasattr(transform, "meta") else transform
        return from_transform(copy.deepcopy(transform))
    if options.image_size:
        return PlainImages(sized(options.image_size, options.crop))
    options.refuse("a module without image_size", "crop")
    if type(model).__module__.startswith("torchvision."):
        size = 299 if type(model).__name__ == "Inception3" else getattr(model, "image_size", 224)
        steps = sized(size, None)
        notify(
            f"A torchvision model does not record its preprocessing. Using ImageNet's: {steps}. "
            "For any other, pass preprocess=."
        )
        return PlainImages(steps)
    first = next((m for m in model.modules() if isinstance(m, nn.Linear | nn.Conv2d)), None)
    if isinstance(first, nn.Linear):
        return Rows(first.in_features)
    raise ModelError(
        f"A {type(model).__name__} does not record its preprocessing. Pass preprocess=, a function "
        "from an image to a tensor, or image_size= if it uses ImageNet's mean and std."
    )

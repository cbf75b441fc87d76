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
from classgraft.backends.base import Backend
from classgraft.backends.hub import explained
from classgraft.backends.options import FOR_IMAGES, Options
from classgraft.backends.preprocessing.base import Preprocessor
from classgraft.backends.preprocessing.images import PlainImages
from classgraft.backends.preprocessing.rows import Rows
from classgraft.backends.preprocessing.transforms import from_transform
from classgraft.backends.pytorch.backbone import Call, write_state
from classgraft.backends.pytorch.heads import HeadLayers, State
from classgraft.backends.pytorch.models import TorchBackend
from classgraft.backends.tasks import check_task
from classgraft.core.head import Head
from classgraft.errors import ModelError, notify

_STATE = "model.safetensors"


class ModuleBackend(TorchBackend):
    family = loader = "torch"

    def write(self, folder: Path, head: Head, classes: Sequence[str]) -> dict[str, Any]:
        return _write(self, self.layers, self.grown(head, classes).state_dict(), folder)

    def loading_code(self, name: str) -> str:
        return _loading_code(self.layers, name)


class StateBackend(Backend):
    """A saved module. Without its code, its native form is its state."""

    family = loader = "torch"

    def __init__(self, folder: Path, settings: dict[str, Any], multi_label: bool) -> None:
        self.backbone, self.precision, self.classes = None, settings["precision"], ()
        with explained(f"Cannot read {folder / _STATE}"):
            self.layers = HeadLayers.from_json(settings["layers"])
            self.state = {key: tensor.clone() for key, tensor in load_file(folder / _STATE).items()}
        self.head = replace(self.layers.read(self.state), multi_label=multi_label)

    def native(self, head: Head, classes: Sequence[str]) -> State:
        return copy.deepcopy(self.state) | self.layers.tensors(self.state, head)

    def write(self, folder: Path, head: Head, classes: Sequence[str]) -> dict[str, Any]:
        return _write(self, self.layers, self.native(head, classes), folder)

    def loading_code(self, name: str) -> str:
        return _loading_code(self.layers, name)


def _write(backend: Backend, layers: HeadLayers, state: State, folder: Path) -> dict[str, Any]:
    write_state(state, folder / _STATE)
    return write_what_converts(backend, folder) | {"layers": asdict(layers)}


def _loading_code(layers: HeadLayers, folder: str) -> str:
    code = f'from safetensors.torch import load_file\n\nstate = load_file("{folder}/{_STATE}")\n'
    if not layers.combiner:
        return code + "# Load this into your own module, built with an output for every class."
    return (
        f"import torch\n{code}"
        "# `model` is your own module. Its last convolution changes size, and one more follows.\n"
        f"for name in {[*layers.active, layers.combiner]!r}:\n"
        '    outputs, inputs = state[f"{name}.weight"].shape[:2]\n'
        '    layer = torch.nn.Conv2d(inputs, outputs, 1, bias=f"{name}.bias" in state)\n'
        "    model.set_submodule(name, layer)\n"
        "model.load_state_dict(state)"
    )


def as_module(backend: TorchBackend, preprocessor: Preprocessor | None = None) -> Backend:
    """For a live model whose layers or preprocessing its own library could not rebuild."""
    what = "this preprocessing" if preprocessor else f"this {backend.origin}"
    notify(
        f"{backend.family} could not rebuild {what} from a config, "
        "so the model will save as a plain PyTorch module."
    )
    own = backend.backbone
    options = Options(backend.classes, own.device, multi_label=backend.head.multi_label)
    preprocessor = preprocessor or own.preprocessor
    module = ModuleBackend(own.model, backend.call, preprocessor, backend.origin, options)
    module.descriptions = backend.descriptions
    return module


def open_saved(folder: Path, options: Options) -> Backend:
    return StateBackend(folder, options.saved or {}, options.multi_label)


def open_live(model: nn.Module, options: Options) -> Backend:
    origin = type(model).__name__
    if type(model).__module__.startswith(("torchvision.", "torchaudio.", "segmentation_models")):
        check_task(type(model).__module__, f"The {origin}")
    if "Script" in origin:
        raise ModelError("A TorchScript model's layers cannot grow. Pass the module it came from.")
    with explained(f"Cannot copy the {origin}"):
        model = copy.deepcopy(model)
    if isinstance(model, nn.Linear):
        return _OneLayer(nn.Sequential(model), Call, Rows(model.in_features), origin, options)
    return ModuleBackend(model, Call, _preprocessor(model, options), origin, options)


class _OneLayer(ModuleBackend):
    """A lone linear layer has no name to be swapped under, so it sits in a Sequential."""

    def native(self, head: Head, classes: Sequence[str]) -> nn.Module:
        return super().native(head, classes).get_submodule("0")


def torchvision_size(model: nn.Module) -> int:
    return 299 if type(model).__name__ == "Inception3" else getattr(model, "image_size", 224)


def _preprocessor(model: nn.Module, options: Options) -> Preprocessor:
    if options.preprocess is not None:
        # torchvision's weights hold their transform, and so does `weights.transforms`, uncalled.
        transform = options.preprocess
        transform = transform.transforms() if hasattr(transform, "meta") else transform
        return from_transform(copy.deepcopy(transform))
    origin, size = type(model).__name__, options.image_size
    if type(model).__module__.startswith("torchvision."):
        size = torchvision_size(model)
    first = next((m for m in model.modules() if isinstance(m, nn.Linear | nn.Conv2d)), None)
    if size:
        is_grey = isinstance(first, nn.Conv2d) and first.in_channels == 1
        return PlainImages(options.guessed(size, f"The {origin}", 1 if is_grey else 3))
    options.refuse("a module without image_size", *FOR_IMAGES)
    if isinstance(first, nn.Linear):
        return Rows(first.in_features)
    raise ModelError(
        f"A {origin} does not record its preprocessing. Pass preprocess=, a function "
        "from an image to a tensor, or image_size=, mean= and std=."
    )

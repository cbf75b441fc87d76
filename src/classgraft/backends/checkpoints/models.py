"""Opening a checkpoint as a timm or torchvision architecture, and saving it as it came."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torchvision
from torch import nn

from classgraft.backends.base import Backend
from classgraft.backends.checkpoints.contents import Checkpoint
from classgraft.backends.checkpoints.layouts import Fitted, fit
from classgraft.backends.hub import explained
from classgraft.backends.options import NORMALISING, Options
from classgraft.backends.preprocessing.images import PlainImages
from classgraft.backends.preprocessing.steps import ImagePreprocessing
from classgraft.backends.preprocessing.transforms import from_transform
from classgraft.backends.pytorch.backbone import Call
from classgraft.backends.pytorch.heads import State
from classgraft.backends.pytorch.models import TorchBackend
from classgraft.backends.pytorch.modules import ModuleBackend, torchvision_size
from classgraft.backends.tasks import check_task
from classgraft.backends.timm.models import create, evaluation_transform, from_model
from classgraft.core.head import Head
from classgraft.errors import ModelError, notify

_ARCH_KEYS = ("arch", "architecture", "model_name", "model", "backbone")
_PICKLES = (".pth", ".pt", ".ckpt", ".bin", ".tar")


class CheckpointBackend(Backend):
    """Saves to a folder as `inner` does, and to one file with the checkpoint's own keys."""

    def __init__(
        self,
        inner: TorchBackend,
        checkpoint: Checkpoint,
        keys: dict[str, str],
        arch: str,
        suffix: str,
    ) -> None:
        self.inner, self.checkpoint, self.keys, self.arch = inner, checkpoint, keys, arch
        self.family, self.loader, self.origin = inner.family, inner.loader, inner.origin
        self.head, self.classes, self.precision = inner.head, inner.classes, inner.precision
        self.backbone = inner.backbone
        # One file has no key for another layer, and no place for a transform that is code.
        if inner.backbone.image_preprocessing and not inner.layers.combiner:
            self.suffixes = (suffix,) if suffix == ".safetensors" else _PICKLES

    def native(self, head: Head, classes: Sequence[str]) -> nn.Module:
        return self.inner.native(head, classes)

    def write(self, folder: Path, head: Head, classes: Sequence[str]) -> dict[str, Any]:
        return self.inner.write(folder, head, classes)

    def write_file(self, path: Path, head: Head, classes: Sequence[str]) -> dict[str, Any]:
        layers, state = self.inner.layers, self.inner.grown(head, classes).state_dict()
        changed = {key: state[name] for name, key in self.keys.items()}
        names = [
            name for name in self.keys if name.rpartition(".")[0] in layers.active + layers.idle
        ]
        resized = {self.keys[name]: state[name] for name in names}
        old = self.checkpoint.names_or(self.classes)
        self.checkpoint.write(path, changed, resized, self.kept_rows(head), (old, list(classes)))
        return self.summary() | {"arch": self.arch, "classes": list(classes)}

    def loading_code(self, name: str) -> str:
        if not name.lower().endswith(self.suffixes):
            return self.inner.loading_code(name)
        return f"# Load {name} as you loaded {self.origin}, with an output for every class."

    def with_tuned_backbone(self, module: nn.Module) -> Backend:
        tuned: Any = copy.copy(self)
        tuned.inner = self.inner.with_tuned_backbone(module)
        tuned.backbone = tuned.inner.backbone
        return tuned


def open_file(path: Path, options: Options) -> Backend:
    checkpoint = Checkpoint.read(path)
    settings = checkpoint.settings
    state = {k: v for k, v in checkpoint.state.items() if isinstance(v, torch.Tensor)}
    with explained(f"Cannot use the settings in {path.name}"):
        options = _completed(options, checkpoint)
    if not options.arch:
        raise ModelError(
            f"{path.name} holds weights alone. "
            "Name its timm or torchvision architecture with --arch."
        )
    with explained(f"{path.name} does not fit the architecture {options.arch}"):
        arch, model, fitted = _fitted(options.arch, state, settings, options)
    if fitted.assumed and not options.saved:
        notify(
            f"{path.name} does not record how its layers are joined. Assuming that "
            f"{fitted.assumed}. If that is wrong, build the model and pass it to cg.load."
        )
    is_timm = arch.startswith("timm/")
    for key in ("mean", "std", "interpolation"):
        if is_timm and isinstance(settings.get(key), str | list | tuple) and settings[key]:
            model.pretrained_cfg[key] = settings[key]
    inner: Any
    if is_timm and fitted.is_stock:
        inner = from_model(model, path.name, options)
    else:
        if options.preprocess is not None:
            preprocessor = from_transform(options.preprocess)
        elif is_timm:
            preprocessor = evaluation_transform(model, options)
        else:
            preprocessor = PlainImages(_torchvision_steps(model, options, path.name))
        inner = ModuleBackend(fitted.module, Call, preprocessor, path.name, options)
    # timm's training script, and a tag of pretrained weights, both mean timm's own normalisation.
    if is_timm and options.preprocess is None and "crop_pct" not in settings and "." not in arch:
        options.note_guess(inner.backbone.preprocessing, path.name)
    return CheckpointBackend(inner, checkpoint, fitted.keys, arch, path.suffix.lower())


def _completed(options: Options, checkpoint: Checkpoint) -> Options:
    """Fill in what the user left out from a saved model's settings, or else the checkpoint's."""
    if saved := options.saved:
        steps = ImagePreprocessing.from_json(saved["backbone"]["image_preprocessing"])
        names = checkpoint.names_or(saved["classes"])
        return replace(options, classes=names, arch=saved["arch"], preprocess=steps)
    settings = checkpoint.settings
    named = (part.get(key) for part in (settings, checkpoint.content) for key in _ARCH_KEYS)
    arch = next((name for name in named if isinstance(name, str) and _libraries(name)), None)
    options = replace(
        options, arch=options.arch or arch, classes=options.classes or checkpoint.names
    )
    if options.preprocess is not None:
        return options
    size = settings.get("input_size") or settings.get("img_size") or settings.get("image_size")
    own: dict[str, Any] = {
        "image_size": size and int(np.ravel(size)[-1]),
        "crop": settings.get("crop_pct"),
    }
    if not options.given(*NORMALISING) and all(
        settings.get(key) is not None for key in ("mean", "std")
    ):
        own |= {"mean": settings["mean"], "std": settings["std"]}
    return replace(options, **{key: value for key, value in own.items() if not options.given(key)})


def _libraries(arch: str) -> list[str]:
    """Return the libraries that have an architecture, which may be written `library/name`."""
    asked, _, name = arch.rpartition("/")
    has = {"timm": timm.is_model(name), "torchvision": name in torchvision.models.list_models()}
    return [library for library in has if has[library] and asked in ("", library)]


def _fitted(
    arch: str, state: State, settings: dict[str, Any], options: Options
) -> tuple[str, Any, Fitted]:
    """Return the full name of the architecture that fits, its stock model, and the fit."""
    name, problems, fits = arch.rpartition("/")[2], [], []
    size = options.image_size or getattr(options.preprocess, "crop", [None])[0]
    for library in _libraries(arch):
        build = _timm_model if library == "timm" else _torchvision_model
        model, last = build(name, state, settings, size)
        try:
            fits.append((f"{library}/{name}", model, fitted := fit(model, last, state)))
            # Layers cut off into a Sequential are torchvision's, if both fit. DenseNet's differ.
            if not isinstance(getattr(fitted.module, "body", None), nn.Sequential):
                break
        except ValueError as problem:
            problems.append(f"as {library} builds it, {problem}")
    if fits:
        return fits[-1]
    if problems:
        raise ValueError(" And ".join(problems))
    raise ModelError(f"Neither timm nor torchvision has an architecture called {arch!r}.")


def _weight(state: State, layer: str) -> torch.Tensor | None:
    """Return a layer's weight, under whatever prefix."""
    keys = [key for key in state if f".{key}".endswith(f".{layer}.weight") and state[key].ndim > 1]
    return state[min(keys, key=len)] if keys else None


def _timm_model(
    name: str, state: State, settings: dict[str, Any], size: int | None
) -> tuple[Any, str]:
    config = vars(timm.models.get_pretrained_cfg(name))
    first, last = (str(np.ravel(config[role])[0]) for role in ("first_conv", "classifier"))
    arguments = dict(settings.get("model_kwargs") or {}, global_pool=settings.get("gp"))
    if (weight := _weight(state, last)) is not None:
        arguments["num_classes"] = len(weight)
    if (weight := _weight(state, first)) is not None and weight.shape[1] == 1:
        arguments["in_chans"] = 1
    if size and config["fixed_input_size"]:
        arguments["img_size"] = size
    return create(name, arguments), last


def _torchvision_model(
    name: str, state: State, settings: dict[str, Any], size: int | None
) -> tuple[Any, str]:
    check_task(torchvision.models.get_model_builder(name).__module__, name)
    arguments: dict[str, Any] = {"image_size": size} if size and name.startswith("vit") else {}
    if name in ("inception_v3", "googlenet"):
        has_aux = any("aux" in key.lower() for key in state)
        arguments = {"aux_logits": has_aux, "init_weights": False}
    model = torchvision.models.get_model(name, **arguments)
    layers = {n: m for n, m in model.named_modules() if isinstance(m, nn.Linear | nn.Conv2d)}
    first, *_, last = layers
    for key, layer in layers.items():
        weight, shape = _weight(state, key), layer.weight.shape
        if weight is None:
            continue
        if key == first and weight.shape == (shape[0], 1, *shape[2:]):
            layer.weight, layer.in_channels = nn.Parameter(weight), 1  # type: ignore[assignment]
        elif len(layer.weight) == 1000 and weight.shape[1:] == shape[1:]:
            layer.weight, layer.bias = (
                nn.Parameter(weight),
                nn.Parameter(weight.new_zeros(len(weight))),
            )
    return model, last


def _torchvision_steps(model: Any, options: Options, origin: str) -> ImagePreprocessing:
    first = next(layer for layer in model.modules() if isinstance(layer, nn.Conv2d))
    size = torchvision_size(model)
    if hasattr(model, "transform_input") and not options.given(*NORMALISING):
        # Their pretrained models turn ImageNet's normalisation into this, which no key records.
        steps = replace(options, mean=0.5, std=0.5).guessed(size, origin)
        options.note_guess(steps, origin)
        return steps
    return options.guessed(size, origin, first.in_channels)

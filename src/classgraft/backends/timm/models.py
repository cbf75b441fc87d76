"""timm models: from the hub, a folder, a training checkpoint or a live module."""

import copy
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import timm
from timm.data import (
    ImageNetInfo,
    create_transform,
    infer_imagenet_subset,
    resolve_input_data_config,
)
from timm.models._hub import (
    load_model_config_from_path,
    load_state_dict_from_path,
    save_config_for_hf,
)
from torch import nn

from classgraft.backends.base import Backbone, Backend
from classgraft.backends.hub import ModelFiles, explained, read_json, write_json
from classgraft.backends.options import Options
from classgraft.backends.preprocessing.base import Preprocessor
from classgraft.backends.preprocessing.transforms import from_transform
from classgraft.backends.pytorch.backbone import (
    Call,
    TorchBackbone,
    forward,
    working_copy,
    write_state,
)
from classgraft.backends.pytorch.heads import State
from classgraft.backends.pytorch.models import TorchBackend
from classgraft.backends.pytorch.modules import as_module
from classgraft.backends.rewriting import LOADING
from classgraft.core.head import Head
from classgraft.errors import ModelError

# timm hands a config's model_args to the constructor, where these would name files to read.
_LOADER_ARGUMENTS = {"checkpoint_path", "pretrained", "pretrained_cfg_overlay", "cache_dir"}


class TimmBackend(TorchBackend):
    family = loader = "timm"
    loading = LOADING[loader]

    def __init__(self, model: Any, origin: str, options: Options) -> None:
        super().__init__(model, Call, evaluation_transform(model, options), origin, options)
        # A class that classgraft added without a description has its name there.
        own = (model.pretrained_cfg.get("label_descriptions") or {}).items()
        self.descriptions = {n: text for n, text in own if isinstance(text, str) and text != n}

    def own_names(self, head: Head) -> Sequence[str] | None:
        config: Any = self.backbone.model.pretrained_cfg
        if names := config.get("label_names"):
            if isinstance(names, dict):
                return [str(names[key]) for key in sorted(names, key=int)]
            return [str(name) for name in names]
        subset = infer_imagenet_subset({"num_classes": len(head)})
        if subset and self._is_registered(config, head):
            return list(ImageNetInfo(subset).label_descriptions())
        return None

    def _is_registered(self, config: dict[str, Any], head: Head) -> bool:
        """Say whether the rows are timm's own. A fine-tuned model keeps the same config."""
        from huggingface_hub import try_to_load_from_cache
        from safetensors import safe_open

        name = f"{config['architecture']}.{config.get('tag')}"
        if self.origin.startswith("timm/"):
            return True
        path = try_to_load_from_cache(f"timm/{name}", "model.safetensors")
        if not isinstance(path, str):
            return False
        with safe_open(path, "pt") as file:
            keys = {f"{layer}.weight" for layer in self.layers.active}
            if not keys <= set(file.keys()):
                return False
            rows = self.layers.read({key: file.get_tensor(key) for key in keys}).weights
        # Half precision moves each weight by less than this.
        return rows.shape == head.weights.shape and np.allclose(head.weights, rows, 0.01, 1e-6)

    def label(self, model: Any, head: Head, classes: Sequence[str]) -> None:
        config = model.pretrained_cfg | {"num_classes": len(head), "label_names": list(classes)}
        if config.get("label_descriptions"):
            # A description follows its row to a new name.
            said = {row: self.descriptions.get(name) for row, name in enumerate(self.classes)}
            texts = dict(zip(classes, map(said.get, self.kept_rows(head)), strict=False))
            config["label_descriptions"] = {name: texts.get(name) or name for name in classes}
        model.num_classes = len(head)
        model.pretrained_cfg = model.default_cfg = config

    def write(self, folder: Path, head: Head, classes: Sequence[str]) -> dict[str, Any]:
        _write(self.grown(head, classes), folder)
        return self.summary()

    def rebuilds(self) -> bool:
        """Say whether timm would build this very model again from its saved config."""
        model, probe = self.grown(self.head, self.classes), self.backbone.preprocessor.probe()
        try:
            with tempfile.TemporaryDirectory() as folder:
                _write_config(model, Path(folder))
                rebuilt = _create(Path(folder))
            rebuilt.load_state_dict(model.state_dict())
            expected = forward(working_copy(model), probe)
            return np.allclose(forward(rebuilt.eval(), probe), expected, 1e-4, 0)
        except Exception:
            return False


class TimmBackbone(TorchBackbone):
    def write(self, folder: Path) -> dict[str, Any]:
        _write(self.model, folder)
        return {"kind": "folder"}


def open_source(source: ModelFiles, options: Options) -> Backend:
    options.refuse("a timm folder or hub id", "arch")
    return from_model(_load(source), source.origin, options)


def open_live(model: Any, options: Options) -> Backend:
    """A model that timm could not build again, say with a new head of two layers, is a module."""
    origin = model.pretrained_cfg["architecture"]
    backend = from_model(copy.deepcopy(model), origin, options)
    if not isinstance(backend, TimmBackend) or backend.rebuilds():
        return backend
    return as_module(backend)


def open_backbone(source: ModelFiles | nn.Module, device: str | None) -> Backbone:
    model: Any = _load(source) if isinstance(source, ModelFiles) else copy.deepcopy(source)
    origin = (
        source.origin if isinstance(source, ModelFiles) else model.pretrained_cfg["architecture"]
    )
    if model.num_classes:
        model.reset_classifier(0)
    return TimmBackbone(model.eval(), Call, evaluation_transform(model, Options()), origin, device)


def from_model(model: Any, origin: str, options: Options) -> Backend:
    """A transform that timm's config cannot express would be lost in a timm folder."""
    if getattr(model, "num_classes", None) == 0 and isinstance(model.get_classifier(), nn.Identity):
        raise ModelError(
            f"{origin} is a backbone with no classes. Make a classifier from it with "
            "classgraft train or cg.fit."
        )
    if options.preprocess is None:
        return TimmBackend(model, origin, options)
    given = from_transform(options.preprocess)
    plain = replace(options, preprocess=None)
    config = model.pretrained_cfg
    if (steps := given.steps) and steps.crop[0] == steps.crop[1]:
        squash = not isinstance(steps.resize, int)
        model.pretrained_cfg = model.pretrained_cfg | {
            "mean": steps.mean,
            "std": steps.std,
            "interpolation": steps.interpolation,
            "crop_mode": "squash" if squash else "center",
        }
        # timm rounds size / crop down, so the share is made a hair smaller.
        crop = steps.crop[0] / np.max(steps.resize).item() - 1e-9
        is_expressed = False
        resized = replace(plain, image_size=steps.crop[0], crop=crop)
        with suppress(ModelError):
            is_expressed = evaluation_transform(model, resized).steps == steps
        if is_expressed:
            return TimmBackend(model, origin, resized)
    model.pretrained_cfg = config
    return as_module(TimmBackend(model, origin, plain), given)


def evaluation_transform(model: Any, options: Options) -> Preprocessor:
    """Return the model's evaluation transform, after putting the user's size in its config."""
    asked = {"img_size": options.image_size, "crop_pct": options.crop}
    asked |= options.normalisation(model.pretrained_cfg["input_size"][0])
    with explained("Cannot use that image size"):
        data = resolve_input_data_config(model, asked)
    channels = data["input_size"][0]
    if channels not in (1, 3):
        raise ModelError(f"The model reads {channels} channels. Images have one or three.")
    config = model.pretrained_cfg
    if options.image_size or options.crop:
        config = {key: value for key, value in config.items() if not key.startswith("test_")}
    model.pretrained_cfg = model.default_cfg = config | data
    return from_transform(create_transform(**data), mode="L" if channels == 1 else "RGB")


def create(architecture: str, arguments: dict[str, Any], **trusted: Any) -> Any:
    """Build a model with `arguments` that a file supplied."""
    if risky := _LOADER_ARGUMENTS & set(arguments):
        raise ModelError(f"The model's settings give {min(risky)}, which could read other files.")
    if not timm.is_model(architecture) or ":" in architecture:
        raise ModelError(f"timm {timm.__version__} has no architecture called {architecture!r}.")
    return timm.create_model(architecture, **arguments | trusted)


def _create(folder: Path, **overrides: Any) -> Any:
    config, architecture, arguments = load_model_config_from_path(folder)
    return create(architecture, arguments, pretrained_cfg=config, **overrides)


def _load(source: ModelFiles) -> Any:
    with explained(f"Cannot load {source.origin}"):
        state = load_state_dict_from_path(source.folder)
        model = _create(source.folder)
        if model.state_dict().keys() != state.keys() or model.pretrained_cfg.get("label_offset"):
            # Some published weights are in an older layout, which timm converts.
            converted = _create(source.folder, pretrained=True)
            if converted.num_classes == converted.pretrained_cfg["num_classes"]:
                return converted
        _assign(model, state)
    return model


def _assign(model: nn.Module, state: State) -> None:
    """Load every tensor in its own dtype. timm alone would drop a head of another size."""
    own = model.state_dict()
    for key in own:
        if key in state and state[key].shape != own[key].shape:
            raise ValueError(
                f"{key} is {tuple(state[key].shape)} in the weights "
                f"and {tuple(own[key].shape)} in the config."
            )
    model.load_state_dict({key: tensor.clone() for key, tensor in state.items()}, assign=True)


def _write_config(model: Any, folder: Path) -> None:
    path, own = folder / "config.json", model.pretrained_cfg
    labels = {key: own[key] for key in ("label_names", "label_descriptions") if own.get(key)}
    save_config_for_hf(model, str(path), model_config=labels if model.num_classes else {})
    config = read_json(path)
    for key in ("label_names", "label_descriptions", "source", "file"):
        config["pretrained_cfg"].pop(key, None)
    write_json(path, config)


def _write(model: nn.Module, folder: Path) -> None:
    _write_config(model, folder)
    write_state(model.state_dict(), folder / "model.safetensors")

"""Ultralytics' classifiers, from a .pt file or live."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torchvision.transforms import Resize

from classgraft.backends.base import Backend
from classgraft.backends.hub import explained
from classgraft.backends.options import NORMALISING, Options
from classgraft.backends.preprocessing.base import Preprocessor
from classgraft.backends.preprocessing.images import PlainImages
from classgraft.backends.preprocessing.steps import unnormalised
from classgraft.backends.preprocessing.transforms import from_transform
from classgraft.backends.pytorch.models import TorchBackend
from classgraft.backends.tasks import unsupported
from classgraft.backends.ultralytics import checkpoints
from classgraft.core.head import Head
from classgraft.errors import ModelError
from classgraft.readers.class_names import ordered_names

#: Ultralytics rounds an image's sides up to a multiple of this.
_STRIDE = 32


class _Logits(nn.Module):
    """A classifier returns its probabilities, and then its logits."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.model(images)[1]


class UltralyticsBackend(TorchBackend):
    """`checkpoint` has the entries of a .pt file. Where `is_module`, no YOLO wrapped the model."""

    family = loader = "ultralytics"
    suffixes = (".pt",)
    loading = 'from ultralytics import YOLO\n\nmodel = YOLO("{file}")'

    def __init__(
        self, checkpoint: dict[str, Any], origin: str, options: Options, is_module: bool = False
    ) -> None:
        # Ultralytics would not follow these when it runs the result.
        unused = "arch", "crop", "preprocess", *NORMALISING, "multi_label"
        options.refuse("an Ultralytics model, which has its own preprocessing", *unused)
        model = checkpoint["model"]
        if type(model).__name__ != "ClassificationModel":
            task = checkpoints.library().nn.tasks.guess_model_task(model)
            raise unsupported(f"the task {task!r}", origin)
        arguments = dict(checkpoint.get("train_args") or {})
        own = arguments.get("imgsz") or _own_size(model)
        size = options.image_size or own or checkpoints.library().utils.DEFAULT_CFG.imgsz
        self.checkpoint = checkpoint | {"train_args": arguments | {"imgsz": size}}
        self.is_module = is_module
        super().__init__(model, _Logits, _preprocessor(model, size), origin, options)

    def own_names(self, head: Head) -> Sequence[str] | None:
        return ordered_names(getattr(self.checkpoint["model"], "names", None))

    def label(self, model: Any, head: Head, classes: Sequence[str]) -> None:
        model.names, model.yaml["nc"] = dict(enumerate(classes)), len(head)
        if hasattr(model, "nc"):
            model.nc = len(head)

    def native(self, head: Head, classes: Sequence[str]) -> Any:
        if self.is_module:
            return super().native(head, classes)
        return checkpoints.as_yolo(self.checkpoint, self.grown(head, classes))

    def write(self, folder: Path, head: Head, classes: Sequence[str]) -> dict[str, Any]:
        checkpoints.write_checkpoint(
            self.checkpoint, self.grown(head, classes), folder / "model.pt"
        )
        return self.summary()


def open_file(path: Path, options: Options) -> Backend | None:
    if not checkpoints.is_checkpoint(path):
        return None
    with explained(f"Cannot open {path}"):
        return UltralyticsBackend(checkpoints.read_checkpoint(path), path.name, options)


def open_live(source: Any, options: Options) -> Backend:
    is_module = not hasattr(source, "ckpt")
    model = source if is_module else source.model
    if not isinstance(model, nn.Module):
        raise ModelError(f"This YOLO runs an exported model. Pass the file itself, {model}.")
    with explained("Cannot open the Ultralytics model"):
        checkpoint = checkpoints.of_live(source)
        return UltralyticsBackend(checkpoint, "an Ultralytics model", options, is_module)


def _own_size(model: Any) -> Any:
    first = getattr(getattr(model, "transforms", None), "transforms", [None])[0]
    return first.size if isinstance(first, Resize) else None


def _preprocessor(model: Any, size: Any) -> Preprocessor:
    """Ultralytics runs a model's own transforms if they have the size, and else its usual ones."""
    sides = np.ceil(np.broadcast_to(size, 2) / _STRIDE) * _STRIDE
    channels = model.yaml.get("channels", 3)
    if np.all(_own_size(model) == sides):
        return from_transform(model.transforms, mode="L" if channels == 1 else "RGB")
    return PlainImages(unnormalised(sides, None, channels))

"""Ultralytics' detectors, from a .pt file or live."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from classgraft.backends.base import Backend
from classgraft.backends.detecting import Outcome, letterboxed
from classgraft.backends.hub import explained
from classgraft.backends.options import Options
from classgraft.backends.pytorch.detectors import (
    TorchDetector,
    numbers,
    rows_of,
    set_rows,
    watching,
)
from classgraft.backends.ultralytics import checkpoints, models
from classgraft.core.detection.positions import Layout, Positions, corners
from classgraft.core.head import Array, Head
from classgraft.readers.class_names import ordered_names

_MODEL, _HEADS = "DetectionModel", ("Detect", "v10Detect")


class UltralyticsDetector(TorchDetector):
    family, loader = "ultralytics-detect", "ultralytics"
    suffixes, loading = models.UltralyticsBackend.suffixes, models.UltralyticsBackend.loading

    def __init__(
        self, checkpoint: dict[str, Any], origin: str, options: Options, is_module: bool = False
    ) -> None:
        options.refuse("an Ultralytics model", "arch", "preprocess")
        model, arguments = checkpoint["model"], dict(checkpoint.get("train_args") or {})
        last, self.stride = model.model[-1], max(int(model.stride.max()), 32)
        self.is_end_to_end, self.is_module = bool(last.end2end), is_module
        # An end-to-end model has a second set of class layers. The one that it runs comes first.
        kinds = ["cv3", "one2one_cv3"][:: -1 if self.is_end_to_end else 1]
        self.branches = [
            [f"model.{last.i}.{kind}.{i}.{len(steps) - 1}" for i, steps in enumerate(branch)]
            for kind in kinds
            if (branch := getattr(last, kind, None))
        ]
        super().__init__(model, np.ravel(self.branches).tolist(), origin, options.device)
        size = options.image_size or arguments.get("imgsz") or 640
        self.size = -(-np.broadcast_to(size, 2) // self.stride) * self.stride
        self.checkpoint = checkpoint | {"train_args": arguments | {"imgsz": size}}
        self.layout = Layout(0.25, None if self.is_end_to_end else 0.7, len(self.branches[0]))
        steps = f"fit into {self.size[1]}x{self.size[0]}, padded with grey, RGB from 0 to 1"
        self.prove(self._rows(self.branches[0]), ordered_names(model.names), steps, options)

    def _rows(self, layers: Sequence[str]) -> Array:
        return np.stack([rows_of(self.model.get_submodule(name)) for name in layers], axis=1)

    def runnable(self, head: Head) -> Any:
        model: Any = super().runnable(head)
        model.model[-1].postprocess = torch.nn.Identity()  # It would keep only the best boxes.
        return model

    def run(self, model: Any, image: Image.Image) -> Outcome:
        pixels, restored = letterboxed(image, self.size, centred=True, stride=self.stride)
        with watching(model, self.branches[0]) as seen:
            output = numbers(model(torch.as_tensor(pixels[None] / 255, device=self.device))[0][0])
        parts = [numbers(seen[name][0][0][0].flatten(1).T) for name in self.branches[0]]
        output = output if self.is_end_to_end else output.T
        boxes = output[:, :4] if self.is_end_to_end else corners(output[:, :4])
        return Outcome(Positions.of(parts, restored(boxes)), output[:, 4:])

    def grow(self, model: Any, head: Head, classes: Sequence[str]) -> None:
        kept, new = list(self.kept_rows(head)), self.new_rows(head)
        known = self._rows(self.branches[0])[kept].reshape(len(kept), -1)
        # The other set reads other features, so it gets the nearest mix of its own known rows.
        mix = new.reshape(len(new), known.shape[1]) @ np.linalg.pinv(known, 1e-3)
        for layers in self.branches:
            rows = self._rows(layers)[kept]
            added = new if layers is self.branches[0] else np.tensordot(mix, rows, 1)
            for level, name in enumerate(layers):
                set_rows(model.get_submodule(name), np.r_[rows[:, level], added[:, level]])
        last = model.model[-1]
        last.no += len(head) - last.nc
        model.nc = model.yaml["nc"] = last.nc = len(head)
        model.names = dict(enumerate(classes))

    def native(self, head: Head, classes: Sequence[str]) -> Any:
        model = self.grown(head, classes)
        return (
            copy.deepcopy(model) if self.is_module else checkpoints.as_yolo(self.checkpoint, model)
        )

    def write(self, folder: Path, head: Head, classes: Sequence[str]) -> dict[str, Any]:
        checkpoints.write_checkpoint(
            self.checkpoint, self.grown(head, classes), folder / "model.pt"
        )
        return self.summary()


def _detects(model: Any) -> bool:
    """Models that also give masks or poses, or that read prompts, have other heads."""
    kinds = [kind.__name__ for kind in type(model).mro()]
    return _MODEL in kinds and type(model.model[-1]).__name__ in _HEADS


def open_file(path: Path, options: Options) -> Backend | None:
    if not checkpoints.is_checkpoint(path):
        return None
    if not _detects((checkpoint := checkpoints.read_checkpoint(path))["model"]):
        return None
    with explained(f"Cannot open {path}"):
        return UltralyticsDetector(checkpoint, path.name, options)


def open_live(source: Any, options: Options) -> Backend | None:
    is_module = not hasattr(source, "ckpt")
    if not _detects(source if is_module else source.model):
        return None
    with explained("Cannot open the Ultralytics model"):
        checkpoint = checkpoints.of_live(source)
        return UltralyticsDetector(checkpoint, "an Ultralytics model", options, is_module)

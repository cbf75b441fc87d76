"""Opening what a backend wrote. No framework is imported until something needs the weights."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from classgraft.backends.bare.models import BACKBONE_FOLDER, TEXT_TOWER_FOLDER, BareBackend
from classgraft.backends.base import Backbone, Backend, Batch
from classgraft.backends.hub import explained, locate, read_json
from classgraft.backends.labels import ANY_NAMES
from classgraft.backends.options import Options
from classgraft.backends.preprocessing.images import ImagePreprocessing, Preprocessor
from classgraft.backends.registry import open_backbone, open_with
from classgraft.core.head import Array, Head
from classgraft.errors import ModelError

if TYPE_CHECKING:
    import torch

Loaded = TypeVar("Loaded")
_ABSENT = (
    "The steps before this model's head are code, which was not saved. Run them yourself, "
    "and pass their output to cg.from_head(model.weights, model.bias, model.classes)."
)


def reopen(
    folder: Path,
    family: str,
    settings: dict[str, Any],
    classes: Sequence[str],
    head: Head,
    *,
    device: str | None = None,
) -> Backend:
    """Open the folder or graph that `Backend.write` made, given its known `classes` and `head`."""
    folder = Path(folder).resolve()
    with explained(f"The settings in {folder} are damaged"):
        if family == BareBackend.family:
            backbone = settings["backbone"] and SavedBackbone(
                folder, settings, device, partial(_load_backbone, folder, settings, device)
            )
            backend = BareBackend(head, classes, backbone)
            backend.origin = settings["origin"]
            return backend
        if family not in ("timm", "transformers", "onnx", "torch"):
            raise ModelError(f"{folder} holds a model of the unknown family {family!r}.")
        return SavedBackend(folder, family, settings, classes, head, device)


def check_options(path: Path, backend: Backend, options: Options) -> None:
    """A saved model's evidence rests on how it was opened, so options may only repeat that."""
    steps = backend.backbone and backend.backbone.image_preprocessing
    size, crop = options.image_size, options.crop
    arch = read_json(path / "config.json")["architecture"] if backend.family == "timm" else None
    repeats = {
        "arch": str(options.arch).removeprefix("timm/").partition(".")[0] == arch,
        "image_size": steps and steps.crop == (size, size),
        "crop": steps and crop and abs(steps.crop[0] / crop - np.max(steps.resize)) <= 1,
        "preprocess": False,
        "multi_label": backend.head.multi_label,
    }
    kind = "a saved model, which keeps the settings that it was made with"
    options.refuse(kind, *(name for name, agrees in repeats.items() if not agrees))


class _Once(Generic[Loaded]):
    """Loads at most once, whichever thread asks first."""

    def __init__(self, load: Callable[[], Loaded]) -> None:
        self._load, self._lock = load, threading.Lock()
        self._loaded: Loaded | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {"_load": self._load, "_loaded": self._loaded}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def __call__(self) -> Loaded:
        with self._lock:
            if self._loaded is None:
                self._loaded = self._load()
            return self._loaded


def _recall(backbone: Backbone, summary: dict[str, Any]) -> None:
    backbone.modality, backbone.fingerprint = summary["modality"], summary["fingerprint"]
    backbone.preprocessing, backbone.text_tower = summary["preprocessing"], summary["text_tower"]
    backbone.row_width = summary.get("row_width")
    if steps := summary["image_preprocessing"]:
        backbone.image_preprocessing = ImagePreprocessing.from_json(steps)


class SavedBackbone(Backbone):
    def __init__(
        self,
        folder: Path,
        settings: dict[str, Any],
        device: str | None,
        load: Callable[[], Backbone | None],
    ) -> None:
        own = settings["backbone"]
        self.origin, self.device = settings["origin"], device
        _recall(self, own)
        self.runs = own.get("kind") != "absent"
        if self.text_tower and (Path(self.text_tower).anchor or ".." in self.text_tower):
            raise ModelError(f"{folder} refers to {self.text_tower!r}, which lies outside it.")
        if own.get("holds_text_tower"):
            self.text_tower = str(folder / TEXT_TOWER_FOLDER)
        self.loaded = _Once(partial(self._checked, load, folder))

    def matches(self, other: Backbone | None, *, exactly: bool = False) -> bool:
        """Whether `other` gives the features that this backbone gave when it was saved."""
        if other is None or other.image_preprocessing != self.image_preprocessing:
            return False
        # After the dash comes a digest of the layers, which a library's next release may rename.
        parts = slice(None if exactly else 1)
        return other.fingerprint.split("-")[parts] == self.fingerprint.split("-")[parts]

    def _checked(self, load: Callable[[], Backbone | None], folder: Path) -> Backbone:
        backbone = load()
        if backbone is None or not self.matches(backbone):
            raise ModelError(
                f"The backbone in {folder} is not the one that this model was saved with. "
                "If the folder has been saved over, load it again."
            )
        backbone.fingerprint, backbone.text_tower = self.fingerprint, self.text_tower
        backbone.origin = self.origin
        return backbone

    @property
    def preprocessor(self) -> Preprocessor:  # type: ignore[override]
        return self.loaded().preprocessor

    def run(self, batch: Batch) -> Array:
        return self.loaded().run(batch)

    def module(self) -> "torch.nn.Module | None":
        return self.loaded().module()

    def write_onnx(self, path: Path) -> None:
        self.loaded().write_onnx(path)

    def write(self, folder: Path) -> dict[str, Any]:
        return self.loaded().write(folder)

    def tuned(self, module: "torch.nn.Module") -> Backbone:
        return self.loaded().tuned(module)


class _AbsentBackbone(Backbone):
    """Stands for code that a folder could not hold, so that raw inputs never pass as features."""

    def __init__(self, summary: dict[str, Any]) -> None:
        _recall(self, summary)
        self.runs = False

    @property
    def preprocessor(self) -> Preprocessor:  # type: ignore[override]
        raise ModelError(_ABSENT)

    def run(self, batch: Batch) -> Array:
        raise ModelError(_ABSENT)

    def write(self, folder: Path) -> dict[str, Any]:
        return {"kind": "absent"}


class SavedBackend(Backend):
    """A model in a library's own files. They hold the added rows too, which `head` replaces."""

    backbone: SavedBackbone | None

    def __init__(
        self,
        folder: Path,
        family: str,
        settings: dict[str, Any],
        classes: Sequence[str],
        head: Head,
        device: str | None,
    ) -> None:
        self.family, self.classes, self.head = family, tuple(classes), head
        self.origin, self.precision = settings["origin"], settings["precision"]
        self.loader = settings["loader"]
        self._source = folder / "model.onnx" if family == "onnx" and folder.is_dir() else folder
        self._options = Options(device=device, layers=settings.get("layers"))
        self._load = _Once(partial(self._open, folder, settings, device))
        self.backbone = settings["backbone"] and SavedBackbone(
            folder, settings, device, self._own_backbone
        )

    def _open(self, folder: Path, settings: dict[str, Any], device: str | None) -> Backend:
        backend: Backend
        if self.family == "torch":
            from classgraft.backends.pytorch.modules import StateBackend

            backend = StateBackend(folder, settings, _load_backbone(folder, settings, device))
        else:
            with explained(f"The model in {folder} is not the one that was saved. Load it again"):
                backend = open_with(self._source, replace(self._options, classes=ANY_NAMES))
        backend.origin, backend.head, backend.classes = self.origin, self.head, self.classes
        return backend

    def as_it_is(self) -> Backend:
        """Open the library's files with the head and the names that they hold now."""
        is_unsaid = self.family == "timm" and self.head.multi_label
        with explained("Cannot open it"):
            return open_with(self._source, replace(self._options, multi_label=is_unsaid))

    def own_head(self) -> Head:
        """Read the head in a saved module's state."""
        module: Any = self._load()
        return replace(module.layers.read(module.state), multi_label=self.head.multi_label)

    def _own_backbone(self) -> Backbone | None:
        return self._load().backbone

    def loaded(self) -> Backend:
        if self.backbone:
            self.backbone.loaded()
        return self._load()

    def native(self, head: Head, classes: Sequence[str]) -> Any:
        return self.loaded().native(head, classes)

    def write(self, folder: Path, head: Head, classes: Sequence[str]) -> dict[str, Any]:
        return self.loaded().write(folder, head, classes)

    def with_tuned_backbone(self, module: "torch.nn.Module") -> Backend:
        return self.loaded().with_tuned_backbone(module)


def _load_backbone(folder: Path, settings: dict[str, Any], device: str | None) -> Backbone:
    own = settings["backbone"]
    if own["kind"] == "absent":
        return _AbsentBackbone(own)
    if own["kind"] == "onnx":
        from classgraft.backends.onnx.models import read_backbone

        return read_backbone(folder / BACKBONE_FOLDER, device)
    if own["kind"] == "unit":
        from classgraft.backends.transformers.towers import open_image_tower

        return open_image_tower(locate(folder / BACKBONE_FOLDER), device, unit_length=True)
    if own["modality"] == "text":
        from classgraft.backends.transformers import sentences

        return sentences.open_backbone(locate(folder / BACKBONE_FOLDER), device, own["kind"])
    return open_backbone(folder / BACKBONE_FOLDER, device=device)

"""Writing a model, and opening it again. No framework is imported until the weights are needed."""

import copy
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from classgraft.backends.bare.models import BACKBONE_FOLDER, TEXT_TOWER_FOLDER, BareBackend
from classgraft.backends.base import Backbone, Backend
from classgraft.backends.families import FAMILIES
from classgraft.backends.hub import explained, read_json
from classgraft.backends.options import NORMALISING, Options
from classgraft.backends.preprocessing.base import Batch, Preprocessor
from classgraft.backends.preprocessing.steps import ImagePreprocessing
from classgraft.backends.registry import open_backbone, open_model
from classgraft.backends.rewriting import LOADING, LibraryFiles
from classgraft.core.detection.positions import Layout
from classgraft.core.head import Array, Head
from classgraft.errors import ModelError

if TYPE_CHECKING:
    import torch

Loaded = TypeVar("Loaded")


def write_model(
    backend: Backend, folder: Path, head: Head, classes: Sequence[str], suffix: str = ""
) -> dict[str, Any]:
    """Write a model into an empty folder, as one file if a `suffix` is given.

    Returns the settings for `reopen`. `own_rows` says which rows of `backend.head` the files hold.
    """
    if suffix:
        settings = backend.write_file(folder / f"model{suffix}", head, classes)
    else:
        settings = backend.write(folder, head, classes)
    files = sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())
    return settings | {"own_rows": list(backend.kept_rows(head)), "files": files}


def reopen(
    folder: Path,
    family: str,
    settings: dict[str, Any],
    classes: Sequence[str],
    head: Head,
    *,
    device: str | None = None,
) -> Backend:
    """Open the folder or file that `write_model` made, given its known `classes` and `head`."""
    folder = Path(folder).resolve()
    with explained(f"The settings in {folder} are damaged"):
        if family != BareBackend.family:
            return SavedBackend(folder, family, settings, classes, head, device)
        backbone = settings["backbone"] and SavedBackbone(folder, settings, device)
        backend = BareBackend(head, classes, backbone)
        backend.origin = settings["origin"]
        return backend


def check_options(path: Path, backend: Backend, options: Options) -> None:
    """A saved model's evidence rests on how it was opened, so options may only repeat that."""
    steps = backend.backbone and backend.backbone.image_preprocessing
    size, crop = options.image_size, options.crop
    arch = getattr(backend, "arch", None)
    if backend.family == "timm" and path.is_dir():
        arch = read_json(path / "config.json")["architecture"]
    asked_arch, arch = (
        str(name).rpartition("/")[2].partition(".")[0] for name in (options.arch, arch)
    )
    asked = options.normalisation(len(steps.mean)) if steps else {}
    repeats = {
        "arch": asked_arch == arch,
        "image_size": steps and steps.crop == (size, size),
        "crop": steps and crop and abs(steps.crop[0] / crop - np.max(steps.resize)) <= 1,
        "preprocess": False,
        "multi_label": backend.head.multi_label,
    } | dict.fromkeys(
        NORMALISING, steps and all(np.allclose(getattr(steps, k), v) for k, v in asked.items())
    )
    kind = "a saved model, which keeps the settings that it was made with"
    options.refuse(kind, *(name for name, agrees in repeats.items() if not agrees))


class _Once(Generic[Loaded]):
    """Loads at most once, whichever thread asks first."""

    _lock = threading.RLock()

    def __init__(self, load: Callable[[], Loaded]) -> None:
        self._load = load
        self._loaded: Loaded | None = None

    def __call__(self) -> Loaded:
        with self._lock:
            if self._loaded is None:
                self._loaded = self._load()
            return self._loaded


class SavedBackbone(Backbone):
    """Has its attributes from the settings. It lies in the files of `model`, or else apart."""

    def __init__(
        self,
        folder: Path,
        settings: dict[str, Any],
        device: str | None,
        model: Callable[[], Backend] | None = None,
    ) -> None:
        own = settings["backbone"]
        self.origin, self.device, self.kind = settings["origin"], device, own.get("kind")
        self.modality, self.fingerprint = own["modality"], own["fingerprint"]
        self.preprocessing, self.text_tower = own["preprocessing"], own["text_tower"]
        self.row_width, self.runs = own.get("row_width"), self.kind != "absent"
        if steps := own["image_preprocessing"]:
            self.image_preprocessing = ImagePreprocessing.from_json(steps)
        if self.text_tower and (Path(self.text_tower).anchor or ".." in self.text_tower):
            raise ModelError(f"{folder} refers to {self.text_tower!r}, which lies outside it.")
        if own.get("holds_text_tower"):
            self.text_tower = str(folder / TEXT_TOWER_FOLDER)
        self.loaded = _Once(partial(self._open, folder, model))
        parts = (name.partition("/") for name in settings.get("files", ()))
        names = (name for top, _, name in parts if top == BACKBONE_FOLDER)
        self._files = LibraryFiles(folder / BACKBONE_FOLDER, names)

    def matches(self, other: Backbone | None, *, exactly: bool = False) -> bool:
        """Whether `other` gives the features that this backbone gave when it was saved."""
        if other is None or other.image_preprocessing != self.image_preprocessing:
            return False
        # After the dash comes a digest of the layers, which a library's next release may rename.
        parts = slice(None if exactly else 1)
        return other.fingerprint.split("-")[parts] == self.fingerprint.split("-")[parts]

    def _open(self, folder: Path, model: Callable[[], Backend] | None) -> Backbone:
        if not self.runs:
            raise ModelError(
                "The steps before this model's head are code, which was not saved. Run them "
                "yourself, and pass their output to "
                "cg.from_head(model.weights, model.bias, model.classes)."
            )
        backbone: Backbone | None
        if self.kind == "onnx":
            from classgraft.backends.onnx.models import read_backbone

            backbone = read_backbone(folder / BACKBONE_FOLDER, self.device)
        elif model and not self.kind:
            backbone = model().backbone
        else:
            backbone = open_backbone(folder / BACKBONE_FOLDER, device=self.device, kind=self.kind)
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
        return self.loaded().module() if self.runs else None

    def write_onnx(self, path: Path) -> None:
        self.loaded().write_onnx(path)

    def write(self, folder: Path) -> dict[str, Any] | None:
        if self.kind and self._files.are_intact():
            self._files.copy(folder)
            return {"kind": self.kind}
        return self.loaded().write(folder) if self.runs else {"kind": "absent"}

    def tuned(self, module: "torch.nn.Module") -> Backbone:
        return self.loaded().tuned(module)


class SavedBackend(Backend):
    """A model in a library's own files, which lack its retired rows and hold its added ones.

    `head` is still the whole original. The family's backend has the head that is in the files.
    """

    def __init__(
        self,
        folder: Path,
        family: str,
        settings: dict[str, Any],
        classes: Sequence[str],
        head: Head,
        device: str | None,
    ) -> None:
        if not (lines := [line for line in FAMILIES if line.name == family]):
            raise ModelError(f"{folder} holds a model of the unknown family {family!r}.")
        self.family, self.classes, self.head = family, tuple(classes), head
        self.origin, self.precision = settings["origin"], settings["precision"]
        self.loader, self._line = settings["loader"], lines[0]
        if folder.is_file() or self._line.file_in(folder):
            self.suffixes = tuple(settings.get("suffixes", self._line.suffixes))
        #: The architecture that a checkpoint was opened as.
        self.arch = settings.get("arch")
        self.layout = Layout(**settings["layout"]) if "layout" in settings else None
        #: The rows of `head` that come first in the files.
        self.held_rows = tuple(map(int, settings.get("own_rows", range(len(head)))))
        self._folder, self._settings = folder, settings
        self._files = LibraryFiles(folder, settings.get("files", ()))
        self._options = Options(device=device, multi_label=head.multi_label, saved=settings)
        self._load: Callable[[], Backend] = _Once(partial(self.as_it_is, is_proved=True))
        self.backbone = settings["backbone"] and SavedBackbone(folder, settings, device, self._load)

    def as_it_is(self, *, is_proved: bool = False) -> Backend:
        """Open the library's files with the head, and any names, that they hold now."""
        source = self._line.file_in(self._folder) or self._folder
        is_own = source.is_dir() or self._line.claims(source)
        opener = getattr(self._line.load(), "open_saved", open_model) if is_own else open_model
        with explained(f"The model in {self._folder} is not the one that was saved. Load it again"):
            backend = opener(source, replace(self._options, is_proved=is_proved))
        backend.origin = self.origin
        if isinstance(self.backbone, SavedBackbone) and self.backbone.kind:
            backend.backbone = self.backbone
        return backend

    def holding(self, own: Backend) -> "SavedBackend":
        """Return this model with `own`, which has the same rows, in place of its files."""
        changed = copy.copy(self)
        changed.backbone, changed._load = own.backbone, partial(copy.copy, own)
        changed._files = LibraryFiles(self._folder, ())
        return changed

    def loaded(self) -> Backend:
        if isinstance(self.backbone, SavedBackbone) and self.backbone.runs:
            self.backbone.loaded()
        return self._load()

    def _in_files(self, head: Head) -> Head:
        """Return `head`, with its own rows numbered as they are in the files."""
        places = {row: place for place, row in enumerate(self.held_rows)}
        return replace(head, own_rows=tuple(places[row] for row in self.kept_rows(head)))

    def native(self, head: Head, classes: Sequence[str]) -> Any:
        return self.loaded().native(self._in_files(head), classes)

    def write(self, folder: Path, head: Head, classes: Sequence[str]) -> dict[str, Any]:
        layers = self._settings.get("layers")
        if layers and self._files.rewrite(folder, self.family, layers, head, classes):
            return self._settings
        return self.loaded().write(folder, self._in_files(head), classes)

    def write_file(self, path: Path, head: Head, classes: Sequence[str]) -> dict[str, Any]:
        return self.loaded().write_file(path, self._in_files(head), classes)

    def loading_code(self, name: str) -> str:
        if self.family in ("timm", "transformers") and self.loader in LOADING:
            return LOADING[self.loader].format(folder=name)
        return self.loaded().loading_code(name)

    def with_tuned_backbone(self, module: "torch.nn.Module") -> Backend:
        return self.holding(self.loaded().with_tuned_backbone(module))

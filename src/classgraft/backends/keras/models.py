"""Keras classifiers that end in a Dense layer, on any of Keras's backends."""

import hashlib
import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from classgraft.backends.base import Backbone, Backend
from classgraft.backends.hub import explained
from classgraft.backends.keras import files, layers
from classgraft.backends.keras.layers import keras
from classgraft.backends.labels import named
from classgraft.backends.options import FOR_IMAGES, Options
from classgraft.backends.preprocessing.base import Batch, Preprocessor
from classgraft.backends.preprocessing.images import PlainImages, Preprocessed
from classgraft.backends.preprocessing.rows import Rows
from classgraft.backends.preprocessing.steps import ImagePreprocessing
from classgraft.backends.preprocessing.transforms import from_transform
from classgraft.backends.proof import reproduces, with_trial_rows
from classgraft.core.head import Array, Head
from classgraft.errors import ModelError, notify
from classgraft.readers.classes import read_names

_LABELS = "labels.txt"


class KerasBackbone(Backbone):
    def __init__(
        self, model: Any, preprocessor: Preprocessor, origin: str, device: str | None
    ) -> None:
        self.model, self.origin, self.device = model, origin, device
        self.use(preprocessor)

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        weights = sorted(hashlib.sha256(w.tobytes()).digest() for w in self.model.get_weights())
        parts = b"".join(weights), self.model.to_json().encode() + self.preprocessor.identity()
        return "-".join(hashlib.sha256(part).hexdigest()[:20] for part in parts)

    def run(self, batch: Batch) -> Array:
        return self.outputs(self.model, batch)

    def outputs(self, model: Any, batch: Batch) -> Array:
        """Run `model`, which reads what this backbone reads."""
        (values,) = batch.values()
        values = values.transpose(0, 2, 3, 1) if self.preprocessor.channels_last else values
        with _on(self.device):
            return np.asarray(model.predict(values, len(values), verbose=0), np.float32)

    def write_onnx(self, path: Path) -> None:
        if keras.backend.backend() != "torch":
            raise ModelError("To convert a Keras model, set KERAS_BACKEND=torch.")
        from classgraft.backends.pytorch.conversion import write_features

        write_features(self._channels_first(), self.preprocessor, path)

    def _channels_first(self) -> Any:
        turn = [keras.layers.Permute((2, 3, 1))] if self.preprocessor.channels_last else []
        return keras.Sequential([keras.Input(self.preprocessor.shape), *turn, self.model])


class KerasBackend(Backend):
    family = loader = "keras"
    suffixes: tuple[str, ...] = (".keras", ".h5")
    loading = 'import keras\n\nmodel = keras.saving.load_model("{file}")'
    backbone: KerasBackbone

    def __init__(self, file: files.KerasFile, path: Path | None, options: Options) -> None:
        options.refuse("a Keras model", "arch")
        self.file, self.origin = file, path.name if path else "a Keras model"
        if path and path.suffix.lower() != ".keras":
            self.suffixes = (".h5", ".keras")
        self.tail = layers.find_tail(file.model, self.origin)
        self.precision = self.tail[0].variable_dtype
        # Teachable Machine nests its backbone and its head in a Sequential each.
        kinds = [type(layer) for layer in file.model.layers]
        has_labels = bool(path and path.with_name(_LABELS).is_file())
        is_teachable = kinds == [keras.Sequential] * 2 and file.legacy is not None
        self.numbers_labels = file.notes.get("numbered", is_teachable)
        preprocessor = _preprocessor(file, is_teachable, self.origin, options)
        features = layers.to_features(file.model, self.tail)
        self.backbone = KerasBackbone(features, preprocessor, self.origin, options.device)
        head = layers.read_head(self.tail)
        self._prove(head)
        own = file.notes.get("classes")
        if path and has_labels and not (own or options.classes):
            own = read_names(path.with_name(_LABELS))
        multi_label = head.multi_label or options.multi_label or file.notes.get("multi_label")
        head = replace(head, multi_label=bool(multi_label))
        self.head, self.classes = named(head, options, own, self.origin)

    def _prove(self, head: Head) -> None:
        probe = self.backbone.preprocessor.probe()
        features = self.backbone.run(probe)
        tolerance = 1e-5 if self.tail[0].compute_dtype in ("float32", "float64") else 2e-2
        trial = with_trial_rows(head, features) if features.ndim == 2 else head
        grown = layers.with_head(self.file.model, self.tail, trial, logits=True)
        if not reproduces(trial, features, self.backbone.outputs(grown, probe), tolerance):
            raise ModelError(
                f"Cannot extend {self.origin}: its outputs are not its features times the rows "
                f"of its last Dense layer, {self.tail[0].name!r}."
            )

    def native(self, head: Head, classes: Sequence[str]) -> Any:
        with _on(self.backbone.device):
            return layers.copied(layers.with_head(self.file.model, self.tail, head))

    def write(self, folder: Path, head: Head, classes: Sequence[str]) -> dict[str, Any]:
        return self.write_file(folder / f"model{self.suffixes[0]}", head, classes)

    def write_file(self, path: Path, head: Head, classes: Sequence[str]) -> dict[str, Any]:
        preprocessor = self.backbone.preprocessor
        if self.file.legacy and path.suffix == ".h5":
            files.write_legacy(self.file.legacy, self.tail, head, path)
        else:
            # Keras would log that .h5 is an old format.
            with mock.patch.object(logging.getLogger("absl"), "disabled", True):
                self.native(head, classes).save(path)
        notes = {"classes": list(classes), "multi_label": head.multi_label}
        files.write_notes(path, notes | {"numbered": self.numbers_labels} | preprocessor.to_json())
        lines = [f"{n} {name}" if self.numbers_labels else name for n, name in enumerate(classes)]
        path.with_name(_LABELS).write_text("\n".join(lines) + "\n", encoding="utf-8")
        if preprocessor.is_code and not preprocessor.steps:
            notify("The preprocessing is code, so the saved model takes preprocessed arrays.")
        return self.summary()


def open_file(path: Path, options: Options) -> Backend:
    with explained(f"Cannot open {path}"), _on(options.device):
        return KerasBackend(files.read_file(path), path, options)


def open_live(model: Any, options: Options) -> Backend:
    with explained("Cannot open the Keras model"), _on(options.device):
        layers.find_tail(model, "the Keras model")
        return KerasBackend(files.KerasFile(layers.copied(model), {}), None, options)


def _on(device: str | None) -> Any:
    return keras.device(device) if device else nullcontext()


def _preprocessor(
    file: files.KerasFile, is_teachable: bool, origin: str, options: Options
) -> Preprocessor:
    sides = list(file.model.inputs[0].shape[1:])
    if len(sides) == 1 and sides[0] and file.model.inputs[0].dtype != "string":
        options.refuse("a model that reads rows of numbers", *FOR_IMAGES, "preprocess")
        return Rows(sides[0])
    if len(sides) == 2 and sides[0] and sides[0] == sides[1]:
        sides.append(1)  # A grey image, as MNIST's. Keras drops the channel itself.
    if len(sides) != 3:
        raise ModelError(f"{origin} reads neither images nor rows of numbers, but {sides}.")
    channels_last = sides[2] in (1, 3) or sides[0] not in (1, 3)
    channels, *size = sides[2:] + sides[:2] if channels_last else sides
    preprocessor: Preprocessor
    if options.preprocess is not None:
        mode = "L" if channels == 1 else "RGB"
        preprocessor = from_transform(options.preprocess, mode=mode, channels_last=channels_last)
    elif "shape" in file.notes and not options.given(*FOR_IMAGES):
        preprocessor = Preprocessed(tuple(file.notes["shape"]))
    elif "image" in file.notes:
        preprocessor = PlainImages(
            options.applied(ImagePreprocessing.from_json(file.notes["image"]))
        )
    else:
        height, width = (side or options.image_size for side in size)
        if not (height and width):
            raise ModelError(f"{origin} takes images of any size. Give --image-size.")
        # Keras's own loaders stretch an image to the size.
        zeros, ones = (0.0,) * channels, (1.0,) * channels
        steps = ImagePreprocessing((height, width), (height, width), mean=zeros, std=ones)
        if _scales_pixels(file.model):
            steps = replace(steps, std=(1 / 255,) * channels)
        elif is_teachable:
            steps = ImagePreprocessing(height, steps.crop, "lanczos", *[(0.5,) * channels] * 2)
        else:
            options.note_guess(options.applied(steps), origin)
        preprocessor = PlainImages(options.applied(steps))
    preprocessor.channels_last = channels_last
    return preprocessor


def _scales_pixels(model: Any) -> bool:
    """Say whether the model takes pixels from 0 to 255, and scales them before its first kernel."""
    for layer in takewhile(lambda layer: not hasattr(layer, "kernel"), layers.leaves(model)):
        if isinstance(layer, keras.layers.Rescaling) and np.max(layer.scale) < 0.1:
            return True
        if isinstance(layer, keras.layers.Normalization):
            return bool(keras.ops.max(layer.mean) > 1)
        # The preprocess_input functions of keras.applications leave bare arithmetic.
        if not isinstance(layer, keras.Layer):
            return True
    return False

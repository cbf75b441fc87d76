"""What every family of object detectors provides, and the check that each passes on load."""

import hashlib
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from classgraft.backends.base import Backbone, Backend
from classgraft.backends.labels import named
from classgraft.backends.options import FOR_IMAGES, Options
from classgraft.backends.preprocessing.base import Batch
from classgraft.backends.proof import with_trial_rows
from classgraft.core.detection.positions import Layout, Positions, flattened, stacked
from classgraft.core.head import Array, Head
from classgraft.errors import InputError, ModelError

_GREY = (114, 114, 114)


class Outcome(NamedTuple):
    """An image's positions, and the probabilities (positions, classes) that the model gives."""

    positions: Positions
    probabilities: Array


class Locator(Backbone):
    """A detector's backbone. It gives many positions for an image, and no single feature row."""

    modality = "image"

    def __init__(self, backend: "DetectorBackend", preprocessing: str, device: str | None) -> None:
        self.backend, self.preprocessing = backend, preprocessing
        self.origin, self.device = backend.origin, device

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        # Libraries rename and reorder tensors as they save, so only the values count.
        digests = {hashlib.sha256(each.tobytes()).digest() for each in self.backend.other_weights()}
        return hashlib.sha256(b"".join(sorted(digests)) + self.preprocessing.encode()).hexdigest()

    def locate(self, image: Image.Image) -> Positions:
        return self.backend.run(self.backend.running, image).positions

    def run(self, batch: Batch) -> Array:
        raise ModelError(f"{self.origin} is a detector, so it has no one feature row per image.")


class DetectorBackend(Backend):
    """A subclass finds its class layers, and then calls `prove`."""

    layout: Layout
    #: The model as it came, in a form that `run` takes.
    running: Any

    @abstractmethod
    def runnable(self, head: Head) -> Any:
        """Return a copy of the model with `head`, in a form that `run` takes."""

    @abstractmethod
    def run(self, model: Any, image: Image.Image) -> Outcome: ...

    @abstractmethod
    def other_weights(self) -> Iterable[Array]:
        """Yield the weights whose shape does not depend on the classes."""

    def prove(
        self, rows: Array, names: Sequence[str] | None, preprocessing: str, options: Options
    ) -> None:
        """Take the stacked `rows` as the head, if it and a grown copy give the model's scores."""
        unused = (name for name in FOR_IMAGES if name != "image_size")
        options.refuse("a detector", *unused, *([] if options.saved else ["multi_label"]))
        weights, bias = flattened(rows.astype(np.float32))
        self.head = head = Head(weights, bias, multi_label=self.layout.background is None)
        # Here one row is one class, and never a logit for two.
        self.classes = named(replace(head, multi_label=True), options, names, self.origin)[1]
        if len(self.classes) > len(head):
            raise InputError(f"Got 2 class names, and {self.origin} has one class.")
        self.backbone, self.running = (
            Locator(self, preprocessing, options.device),
            self.runnable(head),
        )

        before = self.run(self.running, probe())
        trial = with_trial_rows(head, before.positions.features)
        after = self.run(self.runnable(trial), probe())
        tolerance = 2e-2 if self.precision else 1e-3
        # Near-equal queries may change places, so each side's boxes are compared in sorted order.
        boxes = (np.sort(each.positions.boxes[:, -1], axis=0) for each in (before, after))
        if not np.allclose(next(boxes), next(boxes), tolerance, 0.5):
            raise ModelError(f"Cannot extend {self.origin}: more classes would change its boxes.")
        for rows_used, (positions, own) in ((head, before), (trial, after)):
            ours = positions.probabilities(rows_used, self.layout)
            if ours.shape != own.shape or not np.allclose(ours, own, tolerance, tolerance / 100):
                raise ModelError(
                    f"Cannot extend {self.origin}: its scores are not its features times the rows "
                    "of its class layers."
                )
        if self.layout.background:
            blank = np.median(before.positions.features, axis=0)
            self.layout = self.layout._replace(blank=blank.tolist())

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"layout": self.layout._asdict()}

    def new_rows(self, head: Head) -> Array:
        """Return the stacked rows of `head` that the model lacks."""
        return stacked(head, self.layout.levels)[len(self.kept_rows(head)) :]


def probe() -> Image.Image:
    """A picture of nothing."""
    pixels = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
    image = Image.fromarray(pixels).resize((256, 256), Image.Resampling.BICUBIC)
    image.info["probe"] = True
    return image


def letterboxed(
    image: Image.Image, size: Sequence[int], *, centred: bool, stride: int | None = None
) -> tuple[Array, Callable[[Array], Array]]:
    """Fit an image into grey of `size` (height, width), or pad it only to a multiple of `stride`.

    Returns float pixels (3, height, width), and what takes boxes back to the image.
    """
    room = np.array(size[::-1])
    scale = float((room / image.size).min())
    fitted = (np.round if centred else np.floor)(np.multiply(image.size, scale)).astype(int).clip(1)
    spare = (room - fitted) % stride if stride else room - fitted
    corner = spare // 2 * centred
    across, down = np.divide(image.size, fitted)
    # YOLOs are trained on OpenCV's resize, which unlike Pillow's does not blur as it shrinks.
    smaller = image.transform(
        tuple(fitted), Image.Transform.AFFINE, (across, 0, 0, 0, down, 0), Image.Resampling.BILINEAR
    )
    canvas = Image.new("RGB", tuple(fitted + spare), _GREY)
    canvas.paste(smaller, tuple(corner))
    pixels = np.asarray(canvas, np.float32).transpose(2, 0, 1)
    return pixels, lambda boxes: (boxes - np.tile(corner, 2)) / scale

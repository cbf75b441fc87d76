"""What every model family provides. Importing this imports no framework."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from classgraft.backends.preprocessing.base import Batch, Modality, Preprocessor
from classgraft.backends.preprocessing.steps import ImagePreprocessing
from classgraft.core.detection.positions import Layout
from classgraft.core.head import Array, Head
from classgraft.errors import ModelError

if TYPE_CHECKING:
    import torch

_BATCH_SIZE = 32


class Backbone(ABC):
    """Turns images or texts into the features that a head reads.

    The attributes cost nothing to read. Weights load when a method first needs them.
    """

    modality: Modality
    #: A digest of the weights and preprocessing. It leaves out the head, so `add` keeps it.
    fingerprint: str
    #: The preprocessing in a line for people, such as "resize to 235, centre crop 224, ...".
    preprocessing: str
    #: Set where an image model's preprocessing is a plain resize, crop and normalisation.
    image_preprocessing: ImagePreprocessing | None = None
    #: The encoder whose text vectors lie in this backbone's feature space, if there is one.
    text_tower: str | None = None
    #: The device that the user asked for. None leaves the choice open.
    device: str | None = None
    #: Where the backbone first came from, for people.
    origin: str = "a backbone"
    #: Turns inputs into a batch. Unlike the attributes above, this may load the model.
    preprocessor: Preprocessor
    #: Set where the inputs are themselves rows of numbers, as for a pipeline with a scaler.
    row_width: int | None = None
    #: False where a saved folder could not hold the code, so that only features are read.
    runs: bool = True

    def use(self, preprocessor: Preprocessor) -> None:
        self.preprocessor, self.preprocessing = preprocessor, preprocessor.description
        self.modality, self.image_preprocessing = preprocessor.modality, preprocessor.steps
        self.row_width = preprocessor.row_width

    def prepare(self, inputs: Sequence[Any] | Array) -> Batch:
        """Preprocess RGB images or texts into the model's named input arrays. Thread-safe.

        An image model also takes an array of images that are preprocessed already.
        """
        return self.preprocessor(inputs)

    @abstractmethod
    def run(self, batch: Batch) -> Array:
        """Return features (inputs, features), as the model's own library computes them."""

    def embed_array(self, values: Any) -> Array | None:
        """Return the features of an array, tensor or table of the model's own inputs.

        Those are preprocessed images, or rows of `row_width`. None means that `values` are not,
        and may be features already.
        """
        try:
            if hasattr(values, "detach"):
                values = (values.float() if values.is_floating_point() else values).numpy(
                    force=True
                )
            shape = np.shape(values)
        except (ValueError, TypeError, RuntimeError):
            return None
        is_rows = self.row_width and shape and shape[-1] == self.row_width
        if not (is_rows or (len(shape) > 2 and self.modality == "image")) or not shape[0]:
            return None
        if is_rows:
            return self.run(self.prepare(values))
        values = np.asarray(values)
        if values.ndim == 3 and len(self.preprocessor.shape) == 3:
            values = values[None]
        starts = range(0, len(values), _BATCH_SIZE)
        return np.concatenate([self.run(self.prepare(values[n : n + _BATCH_SIZE])) for n in starts])

    def module(self) -> "torch.nn.Module | None":
        """Return a float32 module in eval mode from the batch's tensors, in order, to features.

        It is shared, so copy it before changing it. None where the model is not PyTorch's.
        """
        return None

    def write_onnx(self, path: Path) -> None:
        """Write an ONNX graph from a batch of any size to `features`."""
        raise ModelError(f"{self.origin} cannot be converted to ONNX.")

    def write(self, folder: Path) -> dict[str, Any] | None:
        """Write the backbone alone into an empty folder, and return the settings to open it.

        None means that no library's files can hold it, so it has to be converted to ONNX.
        """
        return None

    def tuned(self, module: "torch.nn.Module") -> "Backbone":
        """Return this backbone with the weights of a trained copy of `module()`."""
        raise ModelError(f"{self.origin} is not a PyTorch model, so it cannot be fine-tuned.")

    def summary(self) -> dict[str, Any]:
        """Return the attributes as JSON, so that a saved model has them without loading."""
        steps = self.image_preprocessing
        return {
            "modality": self.modality,
            "fingerprint": self.fingerprint,
            "preprocessing": self.preprocessing,
            "image_preprocessing": asdict(steps) if steps else None,
            "text_tower": self.text_tower,
            "row_width": self.row_width,
        }


class Backend(ABC):
    """A model in its own format: the known classes, their head, and a way back out."""

    #: Names the backend in a saved folder.
    family: str
    #: Where the model first came from, for people. A hub id or a bare name, never a full path.
    origin: str
    #: The known classes as the model names them. Two may share a name.
    classes: tuple[str, ...]
    #: What the model itself says of its classes, by name.
    descriptions: Mapping[str, str] = MappingProxyType({})
    head: Head
    #: None where inputs are feature arrays.
    backbone: Backbone | None
    #: The dtype of the model's own head where it is narrower than that of `head`.
    precision: str | None = None
    #: Which library, or which of its pipelines, loads a saved folder.
    loader: str = "classgraft"
    #: The Python that loads it, where `{folder}` and `{file}` stand for its path.
    loading: str = 'import classgraft as cg\n\nmodel = cg.load("{folder}")'
    #: The kinds of single file that it can be saved as. A folder holds the first, if any.
    suffixes: tuple[str, ...] = ()
    #: Set for an object detector.
    layout: Layout | None = None

    def representable(self, rows: Array) -> Array:
        """Round new weights or biases to what the model's dtype can hold."""
        if self.precision == "float16":
            rows = rows.astype(np.float16)
        elif self.precision == "bfloat16":
            # NumPy has no bfloat16, which is the upper half of a float32.
            bits = rows.astype(np.float32).view(np.uint32)
            rows = ((bits + 0x8000) & 0xFFFF0000).view(np.float32)
        return rows.astype(self.head.weights.dtype)

    def with_tuned_backbone(self, module: "torch.nn.Module") -> "Backend":
        """Return this model with the weights of a trained copy of `backbone.module()`."""
        if self.backbone is None:
            raise ModelError("This model reads feature arrays, so it has no backbone to fine-tune.")
        tuned = copy.copy(self)
        tuned.backbone = self.backbone.tuned(module)
        return tuned

    def summary(self) -> dict[str, Any]:
        """Return the settings that every family saves."""
        return {
            "origin": self.origin,
            "loader": self.loader,
            "precision": self.precision,
            "suffixes": list(self.suffixes),
            "backbone": self.backbone.summary() if self.backbone else None,
        }

    def kept_rows(self, head: Head) -> Sequence[int]:
        """Return the rows of the model's own head that come first in `head`. The rest are new."""
        return range(len(self.head)) if head.own_rows is None else head.own_rows

    @abstractmethod
    def native(self, head: Head, classes: Sequence[str]) -> Any:
        """Return a new object of the model's own library, with `head` in place of its own.

        `head` may lack some of the model's rows, and several of `classes` may be the same.
        """

    @abstractmethod
    def write(self, folder: Path, head: Head, classes: Sequence[str]) -> dict[str, Any]:
        """Write the model's own files into an empty folder.

        Returns the JSON settings that `backends.reopen` needs to open them again.
        """

    def write_file(self, path: Path, head: Head, classes: Sequence[str]) -> dict[str, Any]:
        """Like `write`, but to `path` alone, which is `model` and one of `suffixes`."""
        return self.write(path.parent, head, classes)

    def loading_code(self, name: str) -> str:
        """Return the Python that loads the saved folder or file `name`, for its model card."""
        inner = f"{name}/model{''.join(self.suffixes[:1])}"
        return self.loading.format(
            folder=name, file=name if name.lower().endswith(self.suffixes) else inner
        )

"""What every model family provides. Importing this imports no framework."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from classgraft.core.head import Array, Head

if TYPE_CHECKING:
    import torch

    from classgraft.backends.preprocessing import ImagePreprocessing

Modality: TypeAlias = Literal["image", "text"]
Batch: TypeAlias = dict[str, Array]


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
    image_preprocessing: "ImagePreprocessing | None" = None
    #: The encoder whose text vectors lie in this backbone's feature space, if there is one.
    text_tower: str | None = None

    @abstractmethod
    def prepare(self, inputs: Sequence[Any]) -> Batch:
        """Preprocess RGB images or texts into the model's named input arrays. Thread-safe."""

    @abstractmethod
    def run(self, batch: Batch) -> Array:
        """Return features (inputs, features), as the model's own library computes them."""

    def module(self) -> "torch.nn.Module | None":
        """Return a float32 module in eval mode from the batch's tensors, in order, to features.

        It is shared, so copy it before changing it. None where the model is not PyTorch's.
        """
        return None


class Backend(ABC):
    """A model in its own format: the known classes, their head, and a way back out."""

    #: Names the backend in a saved folder.
    family: str
    #: Where the model first came from, for people. A hub id or a bare name, never a full path.
    origin: str
    #: The known classes as the model names them. Two may share a name.
    classes: tuple[str, ...]
    head: Head
    #: None where inputs are feature arrays.
    backbone: Backbone | None

    def representable(self, rows: Array) -> Array:
        """Round new weights or biases to what the model's dtype can hold."""
        return rows.astype(self.head.weights.dtype)

    @abstractmethod
    def native(self, head: Head, classes: Sequence[str]) -> Any:
        """Return a new object of the model's own library, with `head` in place of its own."""

    @abstractmethod
    def write(self, folder: Path, head: Head, classes: Sequence[str]) -> dict[str, Any]:
        """Write the model's own files into an empty folder.

        Returns the JSON settings that `backends.reopen` needs to open them again.
        """

    @abstractmethod
    def loading_code(self, folder: str) -> str:
        """Return the Python that loads a saved folder, for its model card."""

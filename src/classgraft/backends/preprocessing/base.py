"""What every kind of preprocessing provides."""

from abc import ABC, abstractmethod
from dataclasses import asdict
from functools import cached_property
from typing import Any, Literal, TypeAlias

from classgraft.backends.preprocessing.steps import ImagePreprocessing
from classgraft.core.head import Array

Modality: TypeAlias = Literal["image", "text"]
Batch: TypeAlias = dict[str, Array]


class Preprocessor(ABC):
    """Turns a model's inputs into its named arrays."""

    modality: Modality = "image"
    description: str
    #: Plain steps that give the same pixels, to within the rounding of a resize.
    steps: ImagePreprocessing | None = None
    row_width: int | None = None
    #: Set where a library does the work, so that `to_json` cannot hold it.
    is_code = False
    #: Set where the model's own arrays have the channels last. A batch always has them first.
    channels_last = False

    @abstractmethod
    def __call__(self, inputs: Any) -> Batch: ...

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The shape of one preprocessed input."""
        return next(iter(self.probe().values())).shape[1:]

    @abstractmethod
    def probe(self) -> Batch:
        """Return a fixed batch of two unlike inputs, to check a model on."""

    def identity(self) -> bytes:
        """Return what tells this preprocessing from any other."""
        return repr(self.steps or self.description).encode()

    def to_json(self) -> dict[str, Any]:
        """Return what an ONNX file keeps. Code that is not data leaves only its shape behind."""
        if self.steps:
            return {"image": asdict(self.steps)}
        return {"shape": list(self.shape)}

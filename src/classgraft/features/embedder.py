"""Resolved inputs, and a model's way to their features."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from classgraft import progress
from classgraft.backends.base import Backbone
from classgraft.errors import InputError, UnreadableInputsError
from classgraft.features.embedded import Embedded
from classgraft.features.extractor import Extractor, RoughChunk
from classgraft.features.runner import ROUNDING
from classgraft.readers.inputs import Item

#: Rows scored at once, which bounds the logits in memory.
CHUNK = 2048


@dataclass(frozen=True, eq=False)
class Features:
    """Inputs that are numbers already. `read` yields them in order, as an embedder's features."""

    read: Callable[["Embedder"], Iterable[Embedded]]


#: What `resolve` makes of anything that users pass.
Inputs: TypeAlias = Sequence[Item] | Features


@dataclass(frozen=True, eq=False)
class Embedder:
    """A backbone with the way to run it. Given a `width`, other features are refused."""

    backbone: Backbone | None
    width: int | None
    cache: bool = True
    precision: str = "auto"

    @cached_property
    def extractor(self) -> Extractor:
        return Extractor(self.reader, cache=self.cache, precision=self.precision)

    @property
    def reader(self) -> Backbone:
        if self.backbone is None:
            raise InputError(
                "This model has no backbone, so it reads feature arrays and not images or texts. "
                "Pass an array of shape (inputs, features), or a .npy file."
            )
        return self.backbone

    @property
    def fingerprint(self) -> str:
        return self.backbone.fingerprint if self.backbone else ""

    @property
    def tolerance(self) -> float:
        """The share of the features' length to which two runs on one input agree."""
        return ROUNDING if self.backbone else 0

    def chunks(self, inputs: Inputs, *, rough: bool, whole: bool = False) -> Iterator[RoughChunk]:
        """Yield features in order. Unreadable inputs are listed, not raised."""
        if isinstance(inputs, Features):
            for chunk in inputs.read(self):
                self._check(chunk)
                yield from map(RoughChunk, _slices(chunk))
        elif inputs:
            with progress.task(f"Reading {self.reader.modality}s", len(inputs)) as advance:
                yield from self.extractor.chunks(inputs, rough=rough, whole=whole, advance=advance)

    def stream(self, inputs: Inputs) -> Iterator[Embedded]:
        """Yield features that are fit to keep, since they do not depend on the size of the job."""
        return (chunk.embedded for chunk in self.chunks(inputs, rough=False))

    def embed(self, inputs: Inputs) -> Embedded:
        return Embedded.join(self.stream(inputs))

    def embed_all(self, inputs: Inputs) -> Embedded:
        """Like `embed`, but refuse if any input cannot be read."""
        embedded = self.embed(inputs)
        if embedded.failures:
            raise UnreadableInputsError(embedded.failures)
        if not len(embedded):
            raise InputError("There are no inputs. Pass at least one.")
        return embedded

    def _check(self, chunk: Embedded) -> None:
        if chunk.fingerprint not in ("", self.fingerprint):
            raise InputError("These features come from another backbone. Embed them again.")
        if len(chunk) and self.width not in (None, chunk.features.shape[1]):
            raise InputError(
                f"The inputs have {chunk.features.shape[1]:,} features each, and the model "
                f"reads {self.width:,}. Pass features from the model's own backbone."
            )


def items_for(purpose: str, inputs: Inputs) -> Sequence[Item]:
    """The images or texts themselves, for a `purpose` that their features cannot serve."""
    if isinstance(inputs, Features):
        raise InputError(f"{purpose} needs the images or texts, not their features.")
    return inputs


def _slices(whole: Embedded) -> Iterator[Embedded]:
    for start in range(0, max(len(whole), 1), CHUNK):
        rows = slice(start, start + CHUNK)
        yield Embedded(
            whole.features[rows],
            whole.names[rows],
            whole.keys[rows],
            whole.failures if start == 0 else [],
            whole.positions[rows],
            whole.fingerprint,
            whole.labels[rows] if whole.labels else None,
        )

"""Whatever users pass as inputs or examples, as features."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from classgraft import progress
from classgraft.backends.base import Backbone
from classgraft.core.head import Array
from classgraft.errors import InputError, UnreadableInputsError
from classgraft.features import Embedded, Extractor, read_embedded
from classgraft.features.extractor import Logits
from classgraft.features.openvino.graphs import ROUNDING
from classgraft.readers.examples import read_examples, read_labels
from classgraft.readers.inputs import FEATURE_SUFFIXES, Item, read_features, read_inputs

#: Rows scored at once, which bounds the logits in memory.
CHUNK = 2048


@dataclass(frozen=True)
class Stream:
    """Inputs whose features are made elsewhere, such as on a cluster, and arrive in order."""

    chunks: Iterable[Embedded]


@dataclass(frozen=True, eq=False)
class Embedder:
    """A backbone with the way to run it. `width` is the head's, once there is a head."""

    backbone: Backbone | None
    width: int | None
    cache: bool = True
    precision: str = "auto"
    multi_label: bool = False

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

    def stream(
        self, inputs: Any, *, steady: bool = False, logits: Logits | None = None
    ) -> Iterator[Embedded]:
        """Yield features in order, a chunk at a time. Unreadable inputs are listed, not raised."""
        for chunk in self._chunks(inputs, steady, logits):
            if len(chunk) and self.width not in (None, chunk.features.shape[1]):
                raise InputError(
                    f"The inputs have {chunk.features.shape[1]:,} features each, and the model "
                    f"reads {self.width:,}. Pass features from the model's own backbone."
                )
            yield chunk

    def embed(self, inputs: Any, *, steady: bool = False) -> Embedded:
        return Embedded.join(self.stream(inputs, steady=steady))

    def embed_all(self, inputs: Any, *, steady: bool = False) -> Embedded:
        """Like `embed`, but refuse if any input cannot be read."""
        embedded = self.embed(inputs, steady=steady)
        if embedded.failures:
            raise UnreadableInputsError(embedded.failures)
        if not len(embedded):
            raise InputError("There are no inputs. Pass at least one.")
        return embedded

    def labelled(self, inputs: Any, labels: Any) -> tuple[Any, list[str]]:
        """Pair inputs with their labels, without running the backbone yet."""
        if isinstance(inputs, Mapping) and labels is None:
            if inputs and not any(map(self.are_numbers, inputs.values())):
                items = {name: read_inputs(v, self.reader.modality) for name, v in inputs.items()}
                if all(items.values()):
                    names = [name for name, group in items.items() for _ in group]
                    return [*chain(*items.values())], read_labels(names, len(names))
            groups = {name: self.embed_all(group, steady=True) for name, group in inputs.items()}
            labels = [name for name, group in groups.items() for _ in range(len(group))]
            inputs = Embedded.join(groups.values())
        if labels is None:  # A text would have no label, so here a string is a path.
            inputs = _feature_files(inputs) or inputs
        if not self.are_numbers(inputs):
            return read_examples(inputs, labels, self.reader.modality)
        embedded = self.embed_all(inputs)
        if labels is None:
            labels = embedded.labels
        if labels is None:
            raise InputError("These features carry no classes. Pass labels, a name per row.")
        return embedded, read_labels(labels, len(embedded))

    def items(self, inputs: Any, purpose: str) -> list[Item]:
        """The images or texts themselves, for a `purpose` that their features cannot serve."""
        if self.are_numbers(inputs):
            raise InputError(f"{purpose} needs the images or texts, not their features.")
        return read_inputs(inputs, self.reader.modality)

    def _chunks(self, inputs: Any, steady: bool, logits: Logits | None) -> Iterator[Embedded]:
        if chunks := _as_chunks(inputs):
            for chunk in chunks:
                if chunk.fingerprint not in ("", self.fingerprint):
                    raise InputError("These features come from another backbone. Embed them again.")
                yield from _slices(chunk)
        elif files := _feature_files(inputs, self._files):
            yield from self._from_files(files)
        elif self.are_numbers(inputs):
            yield from self._from_numbers(inputs)
        elif not isinstance(inputs, list | tuple) or inputs:
            items = read_inputs(inputs, self.reader.modality)
            with progress.task(f"Reading {self.reader.modality}s", len(items)) as advance:
                yield from self.extractor.stream(
                    items, progress=advance, steady=steady, logits=logits
                )

    def are_numbers(self, inputs: Any) -> bool:
        """A table counts where the model reads rows, since its steps may encode text columns."""
        reads_rows = self.backbone and self.backbone.row_width
        return bool(reads_rows and hasattr(inputs, "columns")) or are_features(inputs, self._files)

    @property
    def _files(self) -> Any:
        """The types that name a file. To a text model, a string is a text."""
        return PathLike if self.backbone and self.backbone.modality == "text" else str | PathLike

    def _from_numbers(self, values: Any) -> Iterator[Embedded]:
        """Numbers are features, unless they are the backbone's own inputs."""
        features = self.backbone.embed_array(values) if self.backbone else None
        return _slices(_from_array(read_features(values if features is None else features)))

    def _from_files(self, files: Sequence[Path]) -> Iterator[Embedded]:
        done = 0
        for path in files:
            if path.suffix.lower() == ".npy":
                chunks = self._from_numbers(read_features(path))
            else:
                chunks = read_embedded(path, self.reader.fingerprint)
            start = done
            for chunk in chunks:
                done += len(chunk) + len(chunk.failures)
                yield replace(chunk, positions=chunk.positions + start)


def are_features(inputs: Any, files: Any = str | PathLike) -> bool:
    """Whether inputs are numbers already, rather than images or texts."""
    if _as_chunks(inputs) or _feature_files(inputs, files):
        return True
    if isinstance(inputs, list | tuple):
        return any(isinstance(one, int | float) or are_features(one, files) for one in inputs[:1])
    if hasattr(inputs, "detach") or hasattr(inputs, "toarray"):
        return True
    return hasattr(inputs, "shape") and np.asarray(inputs).dtype.kind in "biuf"


def _as_chunks(inputs: Any) -> Iterable[Embedded]:
    if isinstance(inputs, Stream):
        return inputs.chunks
    return [inputs] if isinstance(inputs, Embedded) else []


def _feature_files(inputs: Any, files: Any = str | PathLike) -> list[Path]:
    paths = inputs if isinstance(inputs, list | tuple) else [inputs]
    if all(isinstance(p, files) and str(p).lower().endswith(FEATURE_SUFFIXES) for p in paths):
        return [Path(path) for path in paths]
    return []


def _from_array(features: Array) -> Embedded:
    count = len(features)
    names = list(map(str, range(count)))
    return Embedded(features, names, [""] * count, [], np.arange(count), "")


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

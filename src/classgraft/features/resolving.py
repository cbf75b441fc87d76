"""The door for inputs: whatever users pass becomes `Inputs` here, and is not examined again."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from classgraft.backends.base import Backbone
from classgraft.errors import InputError
from classgraft.features.embedded import Embedded
from classgraft.features.embedder import Embedder, Features, Inputs
from classgraft.features.parquet import read_embedded
from classgraft.readers.examples import read_examples, read_labels
from classgraft.readers.inputs import FEATURE_SUFFIXES, read_features, read_inputs


def resolve(embedder: Embedder, inputs: Any) -> Inputs:
    """List folders and read tables. No image is decoded, and the backbone does not run."""
    if features := as_features(embedder.backbone, inputs):
        return features
    if isinstance(inputs, list | tuple) and not inputs:
        return []
    return read_inputs(inputs, embedder.reader.modality)


def resolve_examples(embedder: Embedder, inputs: Any, labels: Any) -> tuple[Inputs, list[str]]:
    """Return the inputs with a label for each."""
    if isinstance(inputs, Mapping) and labels is None:
        return _by_class(embedder, {name: resolve(embedder, v) for name, v in inputs.items()})
    if labels is None:  # A text would have no label, so here a string is a path.
        inputs = _feature_files(inputs, str | PathLike) or inputs
    features = as_features(embedder.backbone, inputs)
    if features is None:
        return read_examples(inputs, labels, embedder.reader.modality)
    embedded = embedder.embed_all(features)
    if labels is None and (labels := embedded.labels) is None:
        raise InputError("These features carry no classes. Pass labels, a name per row.")
    return features, read_labels(labels, len(embedded))


def labels_within(embedder: Embedder, inputs: Any) -> list[str]:
    """The labels that inputs carry by themselves, as class folders and tables may."""
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    reads_texts = embedder.backbone and embedder.backbone.modality == "text"
    if not (reads_texts and any(isinstance(value, str) for value in values)):
        with suppress(InputError):
            return resolve_examples(embedder, inputs, None)[1]
    return []


def as_features(backbone: Backbone | None, inputs: Any) -> Features | None:
    """Return None where the inputs are images or texts, and not numbers already."""
    if isinstance(inputs, Features):
        return inputs
    if isinstance(inputs, Embedded):
        return _held(inputs)
    # To a text model, a string is a text.
    paths = PathLike if backbone and backbone.modality == "text" else str | PathLike
    if files := _feature_files(inputs, paths):
        return _end_to_end([Features(partial(_from_file, path)) for path in files])
    # A table counts where the model reads rows, since its steps may encode text columns.
    if (backbone and backbone.row_width and hasattr(inputs, "columns")) or _are_numbers(inputs):
        return Features(cache(partial(_from_numbers, inputs)))
    return None


def _by_class(embedder: Embedder, groups: Mapping[str, Inputs]) -> tuple[Inputs, list[str]]:
    lists = {n: group for n, group in groups.items() if group and not isinstance(group, Features)}
    if lists and len(lists) == len(groups):
        names = [name for name, items in lists.items() for _ in items]
        return [item for items in lists.values() for item in items], read_labels(names, len(names))
    embedded = {name: embedder.embed_all(group) for name, group in groups.items()}
    parts = [
        group if isinstance(group, Features) else _held(embedded[name])
        for name, group in groups.items()
    ]
    names = [name for name, group in embedded.items() for _ in range(len(group))]
    return resolve_examples(embedder, _end_to_end(parts), names)


def _are_numbers(inputs: Any) -> bool:
    if isinstance(inputs, list | tuple):
        return any(isinstance(one, int | float) or _are_numbers(one) for one in inputs[:1])
    if hasattr(inputs, "detach") or hasattr(inputs, "toarray"):
        return True
    # fastai gives Pillow's images a shape.
    return hasattr(inputs, "ndim") and np.asarray(inputs).dtype.kind in "biuf"


def _feature_files(inputs: Any, paths: Any) -> list[Path]:
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if all(isinstance(v, paths) and str(v).lower().endswith(FEATURE_SUFFIXES) for v in values):
        return [Path(value) for value in values]
    return []


def _held(embedded: Embedded) -> Features:
    return Features(lambda _: [embedded])


def _end_to_end(parts: Sequence[Features]) -> Features:
    def read(embedder: Embedder) -> Iterator[Embedded]:
        done = 0
        for part in parts:
            start = done
            for chunk in part.read(embedder):
                done += chunk.span
                yield chunk.moved(start)

    return Features(read)


def _from_file(path: Path, embedder: Embedder) -> Iterator[Embedded]:
    if path.suffix.lower() == ".npy":
        return iter(_from_numbers(read_features(path), embedder))
    return read_embedded(path, embedder.reader.fingerprint)


def _from_numbers(values: Any, embedder: Embedder) -> list[Embedded]:
    """Numbers are features, unless they are the backbone's own inputs."""
    embedded = embedder.reader.embed_array(values) if embedder.backbone else None
    features = read_features(values if embedded is None else embedded)
    rows = np.arange(len(features))
    return [Embedded(features, list(map(str, rows)), [""] * len(rows), [], rows, "")]

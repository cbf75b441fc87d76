"""Writing the features of many inputs to one Parquet file."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from classgraft.backends.base import Modality
from classgraft.bulk import remote
from classgraft.bulk.cluster import Cluster, stream_locally
from classgraft.bulk.resuming import Parts
from classgraft.classifier.model import Classifier
from classgraft.errors import InputError, SaveError
from classgraft.features.embedded import Embedded
from classgraft.features.parquet import write_embedded
from classgraft.features.resolving import as_features
from classgraft.outputs import check_output, replacing
from classgraft.readers.examples import read_examples
from classgraft.readers.inputs import as_list


@dataclass(frozen=True)
class Written:
    """`inputs` counts those with features, and `resumed` those that an earlier run had finished.

    `failures` holds the name of each input that could not be read, and the reason.
    """

    output: str
    inputs: int
    resumed: int
    failures: list[tuple[str, str]]


def write_features(
    model: Classifier,
    inputs: Any,
    output: str | os.PathLike[str],
    *,
    cluster: Cluster | None = None,
) -> Written:
    """Write the features of `inputs` to a Parquet file, which every method takes in their place.

    Classes from class folders or a table are kept. An interrupted call resumes when it is made
    again. An input that cannot be read keeps a row with the reason, and the rest are finished.
    """
    embedder, target, parts = model.embedder, os.fspath(output), None
    path = local_output(target)
    if features := as_features(embedder.backbone, inputs):
        sources = inputs if isinstance(inputs, list | tuple) else [inputs]
        check_output(path, [source for source in sources if isinstance(source, str | os.PathLike)])
        chunks = embedder.stream(features)
    else:
        parts, chunks = _resumable(
            model, inputs if isinstance(inputs, str) else as_list(inputs), path, cluster
        )
    with replacing(path) as temporary:
        count, failures = write_embedded(temporary, chunks, embedder.reader.fingerprint)
        if not count:
            raise InputError(failures[0][1] if failures else "There are no inputs. Pass one.")
    if remote.is_address(target):
        remote.upload(path, target)
        path.unlink()
    if parts:
        parts.remove()
    return Written(remote.shown(target), count, parts.resumed if parts else 0, failures)


def local_output(output: str) -> Path:
    """Return the file to write. One that is bound for a store waits in the current folder."""
    shown = remote.shown(output)
    if not shown.lower().endswith(".parquet"):
        raise SaveError(f"Cannot write features to {shown}. End its name in .parquet.")
    if remote.is_address(output):
        return Path(f".{hashlib.sha256(shown.encode()).hexdigest()[:12]}.parquet")
    return Path(output).expanduser()


def _resumable(
    model: Classifier, inputs: str | list[object], path: Path, cluster: Cluster | None
) -> tuple[Parts, Iterator[Embedded]]:
    embedder, modality = model.embedder, model.embedder.reader.modality
    items = remote.read_items(inputs, modality, on_ray=bool(cluster))
    labels = _labels(as_list(inputs), items, modality)
    parts = Parts(path, items, embedder.fingerprint, f"{embedder.precision} {bool(labels)}")
    stream: Any = partial(cluster.stream, embedder) if cluster else partial(stream_locally, model)
    return parts, (
        replace(chunk, labels=labels and [labels[row] for row in chunk.positions])
        for chunk in parts.stream(partial(stream, as_examples=bool(labels)))
    )


def _labels(
    sources: list[object], items: Sequence[remote.AnyItem], modality: Modality
) -> list[str] | None:
    """Return each item's class, if the inputs are files that would also serve as examples."""
    paths = os.PathLike if modality == "text" else str | os.PathLike
    # Standard input cannot be read twice.
    if all(isinstance(source, paths) and str(source) != "-" for source in sources):
        with suppress(InputError):
            examples, labels = read_examples(sources, None, modality)
            if [example.name for example in examples] == [item.name for item in items]:
                return labels
    return None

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
    path, modality = local_output(target), embedder.reader.modality
    if features := as_features(embedder.backbone, inputs):
        named = as_list(inputs) if isinstance(inputs, str | os.PathLike | list | tuple) else []
        check_output(path, [name for name in named if isinstance(name, str | os.PathLike)])
        chunks = embedder.stream(features)
    else:
        sources = remote.sources(inputs, modality)
        if not cluster and (stored := [s for s in sources if isinstance(s, remote.Address)]):
            raise InputError(
                f"{remote.shown(stored[0])} is in a store, which only Ray reads. "
                "Pass --ray local too, or in Python a Cluster."
            )
        items = remote.read_items(sources, modality)
        labels = _labels(sources, items, modality)
        parts = Parts(path, items, embedder.fingerprint, f"{embedder.precision} {bool(labels)}")
        stream: Any = (
            partial(cluster.stream, embedder.reader) if cluster else partial(stream_locally, model)
        )
        chunks = (
            replace(chunk, labels=labels and [labels[row] for row in chunk.positions])
            for chunk in parts.stream(partial(stream, as_examples=bool(labels)))
        )
    count, failures = 0, []

    def counted() -> Iterator[Embedded]:
        nonlocal count
        for chunk in chunks:
            count += len(chunk)
            failures.extend(chunk.failures)
            yield chunk
        if not count:
            raise InputError(
                failures[0][1] if failures else "There are no inputs. Pass at least one."
            )

    with replacing(path) as temporary:
        write_embedded(temporary, counted(), embedder.fingerprint)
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

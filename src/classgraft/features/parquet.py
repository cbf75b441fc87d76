"""Features as Parquet: a row per input, and the backbone's fingerprint in the metadata."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from classgraft.errors import InputError
from classgraft.features.embedded import Embedded

_FINGERPRINT = b"classgraft.backbone"
_ROWS_PER_GROUP = 1024


def read_embedded(path: str | Path, fingerprint: str) -> Iterator[Embedded]:
    """Stream a file that `embed` wrote, if the backbone with this fingerprint made it."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with (
            Path(path).open("rb") as source,
            pq.ParquetFile(source, pre_buffer=False, page_checksum_verification=True) as file,
        ):
            _check_backbone(path, (file.schema_arrow.metadata or {}).get(_FINGERPRINT), fingerprint)
            start = 0
            for batch in file.iter_batches(_ROWS_PER_GROUP, use_threads=False):
                yield _from_batch(batch, start, fingerprint)
                start += len(batch)
    except InputError:
        raise
    except (OSError, KeyError, ValueError, pa.ArrowException) as error:
        raise InputError(
            f"Cannot read features from {path}: {error}. Make it again with `classgraft embed`."
        ) from error


def write_embedded(
    path: Path, chunks: Iterable[Embedded], fingerprint: str
) -> tuple[int, list[tuple[str, str]]]:
    """Return the count of inputs with features, and the failures, which each keep a row too."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    texts = ["input", "class", "digest", "error"]
    columns = [*((name, pa.string()) for name in texts), ("features", pa.list_(pa.float32()))]
    schema = pa.schema(columns, metadata={_FINGERPRINT: fingerprint})
    start, failures = 0, []
    with pq.ParquetWriter(
        path, schema, use_dictionary=["class"], write_page_checksum=True
    ) as writer:
        for chunk in chunks:
            covered = np.arange(start, start + chunk.span)
            positions = np.concatenate([chunk.positions, np.setdiff1d(covered, chunk.positions)])
            table = pa.table(_to_columns(chunk), schema).take(np.argsort(positions))
            writer.write_table(table, _ROWS_PER_GROUP)
            start += chunk.span
            failures += chunk.failures
    return start - len(failures), failures


def _check_backbone(path: str | Path, found: bytes | None, expected: str) -> None:
    if found is None:
        raise InputError(f"{path} does not say which backbone made it. Use `classgraft embed`.")
    if found != expected.encode():
        raise InputError(
            f"{path} holds features from another backbone. "
            "Run `classgraft embed` on its inputs with this model."
        )


def _to_columns(chunk: Embedded) -> dict[str, list[Any]]:
    good, bad = [None] * len(chunk), [None] * len(chunk.failures)
    return {
        "input": _as_utf8([*chunk.names, *(name for name, _ in chunk.failures)]),
        "class": [*(_as_utf8(chunk.labels or ()) or good), *bad],
        "digest": [*chunk.keys, *bad],
        "error": [*good, *_as_utf8(message for _, message in chunk.failures)],
        "features": [*chunk.features, *bad],
    }


def _as_utf8(texts: Iterable[str]) -> list[str]:
    """A file's name may hold bytes that are no text."""
    return [text.encode(errors="backslashreplace").decode() for text in texts]


def _from_batch(batch: Any, start: int, fingerprint: str) -> Embedded:
    failed = batch["error"].is_valid().to_numpy(zero_copy_only=False)
    good, bad = batch.filter(~failed), batch.filter(failed)
    values = np.array(good["features"].flatten(), np.float32)
    if not np.isfinite(values).all():
        raise ValueError("it holds NaN or infinity")
    labels = good["class"].to_pylist()
    return Embedded(
        features=values.reshape(len(good), -1 if len(good) else 0),
        names=good["input"].to_pylist(),
        keys=good["digest"].to_pylist(),
        failures=list(zip(bad["input"].to_pylist(), bad["error"].to_pylist(), strict=True)),
        positions=start + np.flatnonzero(~failed),
        fingerprint=fingerprint,
        labels=labels if labels and None not in labels else None,
    )

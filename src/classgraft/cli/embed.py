"""The command that writes features, and the way to a cluster that it shares with predict."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from classgraft import progress
from classgraft.cli import files, options, printing
from classgraft.errors import InputError, SaveError

if TYPE_CHECKING:
    from classgraft import Classifier
    from classgraft.backends.base import Modality
    from classgraft.bulk.cluster import Cluster
    from classgraft.bulk.remote import AnyItem
    from classgraft.bulk.resuming import Parts
    from classgraft.features import Embedded, Extractor

ray_option = click.option(
    "--ray", metavar="ADDRESS", help="Run on Ray: local, auto, or a cluster's HOST:PORT."
)


@click.command()
@click.argument("model")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("-o", "--output", required=True, metavar="FILE.parquet", help="The file to write.")
@ray_option
@options.opening
def embed(model: str, inputs: tuple[str, ...], output: str, ray: str | None) -> None:
    """Write the features of images or texts, which every command takes in their place.

    Classes from class folders or a table are kept. An interrupted run resumes when it is run
    again. If an input cannot be read, the rest are finished and the exit status is 1.

    \b
    Examples:
      classgraft embed my-model photos/ -o photos.parquet
      classgraft search my-model pagoda photos.parquet
      classgraft embed my-model s3://bucket/photos -o photos.parquet --ray auto
    """
    from classgraft.bulk import remote
    from classgraft.features.parquet import write_embedded
    from classgraft.outputs import replacing

    path = _local_output(output)
    files.check_output("output")
    classifier = options.load(model)
    source, parts = classifier.embedder, None
    given = files.inputs(classifier, inputs)
    if source.are_numbers(given):
        chunks = source.stream(given)
    else:
        parts, chunks = _resumable(classifier, model, given, path, ray)
    written = 0
    failures: list[str] = []

    def counted() -> Iterator["Embedded"]:
        nonlocal written
        for chunk in chunks:
            written += len(chunk)
            failures.extend(message for _, message in chunk.failures)
            yield chunk
        if not written:
            raise InputError(failures[0] if failures else "There are no inputs. Pass at least one.")

    with replacing(path) as temporary:
        write_embedded(temporary, counted(), source.reader.fingerprint)
    if remote.is_address(output):
        remote.upload(path, output)
        path.unlink()
    if parts:
        parts.remove()
    _report(remote.shown(output), written, parts.resumed if parts else 0, failures)


def on_cluster(
    classifier: "Classifier", model: str, inputs: Sequence[str | Path], address: str
) -> Iterator["Embedded"]:
    """Yield the features of `inputs` in order, from workers that each open `model`."""
    items = _read(inputs, classifier.embedder.reader.modality, on_ray=True)
    with progress.task("Embedding", len(items)) as advance:
        yield from _cluster(classifier, model, address).stream(items, progress=advance)


def _local_output(output: str) -> Path:
    """Return the file to write. One that is bound for a store waits in the current folder."""
    import hashlib

    from classgraft.bulk import remote

    shown = remote.shown(output)
    if not shown.lower().endswith(".parquet"):
        raise SaveError(f"Cannot write features to {shown}. End its name in .parquet.")
    if remote.is_address(output):
        return Path(f".{hashlib.sha256(shown.encode()).hexdigest()[:12]}.parquet")
    return Path(output).expanduser()


def _resumable(
    classifier: "Classifier", model: str, inputs: Sequence[str | Path], path: Path, ray: str | None
) -> tuple["Parts", Iterator["Embedded"]]:
    from classgraft.bulk.resuming import Parts

    source = classifier.embedder
    items = _read(inputs, source.reader.modality, on_ray=bool(ray))
    labels = _labels(inputs, items, source.reader.modality)
    stream: Any = partial(source.extractor.stream, logits=classifier.scores)
    if ray:
        stream = _cluster(classifier, model, ray).stream
    parts = Parts(path, items, source.fingerprint, f"{source.precision} {bool(labels)}")

    def chunks() -> Iterator["Embedded"]:
        with progress.task("Embedding", len(items)) as advance:
            run = partial(stream, progress=advance, steady=bool(labels))
            for chunk in parts.stream(run, advance):
                yield replace(chunk, labels=labels and [labels[row] for row in chunk.positions])

    return parts, chunks()


def _read(inputs: Sequence[str | Path], modality: "Modality", *, on_ray: bool) -> list["AnyItem"]:
    from classgraft.bulk import remote
    from classgraft.readers.inputs import read_inputs

    addresses = [text for text in inputs if isinstance(text, str) and remote.is_address(text)]
    if not addresses:
        return list(read_inputs(list(inputs), modality))
    if not on_ray:
        raise InputError(f"{remote.shown(addresses[0])} is in a store. Pass --ray local too.")
    items: list[AnyItem] = []
    for text in inputs:
        if text in addresses:
            items += remote.read_remote(str(text), modality)
        else:
            items += read_inputs([text], modality)
    return items


def _labels(
    inputs: Sequence[str | Path], items: Sequence["AnyItem"], modality: "Modality"
) -> list[str] | None:
    """Return each item's class, if the inputs would also serve as examples."""
    from classgraft.readers.examples import read_examples

    if "-" not in map(str, inputs):  # Standard input cannot be read twice.
        with suppress(InputError):
            examples, labels = read_examples(list(inputs), None, modality)
            if [example.name for example in examples] == [item.name for item in items]:
                return labels
    return None


def _cluster(classifier: "Classifier", model: str, address: str) -> "Cluster":
    from classgraft.bulk.cluster import Cluster
    from classgraft.readers.classes import read_names

    settings = options.opening_settings() | {"device": options.setting("device", "cpu")}
    # Workers start in other folders, and know no --encoding.
    settings["classes"] = settings["classes"] and read_names(settings["classes"])
    if Path(model).exists():
        model = str(Path(model).absolute())
    gpus = int(settings["device"].startswith("cuda"))
    return Cluster(address, classifier.embedder.reader, partial(_open, model, settings), gpus)


def _open(model: str, settings: dict[str, Any]) -> tuple["Extractor", Any]:
    import classgraft

    classifier = classgraft.load(model, **settings)
    return classifier.embedder.extractor, classifier.scores


def _report(output: str, written: int, resumed: int, failures: list[str]) -> None:
    if printing.wants_json():
        printing.print_json(
            {"output": output, "inputs": written, "resumed": resumed, "failures": len(failures)}
        )
    earlier = f" An earlier run had finished {resumed:,}." if resumed else ""
    printing.say(f"Wrote the features of {written:,} inputs to {output}.{earlier}")
    for message in failures:
        printing.note(f"Error: {message}")
    if failures:
        raise SystemExit(1)

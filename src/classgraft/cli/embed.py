"""The command that writes features, and the way to a cluster that it shares with predict."""

from typing import TYPE_CHECKING

import click

from classgraft.cli import files, options, printing

if TYPE_CHECKING:
    from classgraft import Cluster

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
    from classgraft.bulk.writing import local_output, write_features

    local_output(output)
    files.check_output("output")
    classifier = options.load_classifier(model)
    given = files.inputs(classifier, inputs)
    written = write_features(
        classifier, given, output, cluster=cluster(ray, model) if ray else None
    )
    if printing.wants_json():
        printing.print_json(vars(written) | {"failures": len(written.failures)})
    earlier = f" An earlier run had finished {written.resumed:,}." if written.resumed else ""
    printing.say(f"Wrote the features of {written.inputs:,} inputs to {written.output}.{earlier}")
    for _, message in written.failures:
        printing.note(f"Error: {message}")
    if written.failures:
        raise SystemExit(1)


def cluster(address: str, model: str) -> "Cluster":
    from classgraft import Cluster

    return Cluster(address, model, **options.opening_settings())

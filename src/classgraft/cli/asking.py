"""Commands that ask a model about itself or about inputs."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from classgraft.cli import detecting, embed, files, options, printing
from classgraft.errors import InputError

if TYPE_CHECKING:
    from classgraft import Explanation, Prediction

BAR_WIDTH = 24


@click.command()
@click.argument("model")
@click.option("-o", "--output", type=Path, metavar="TABLE", help="Write a class table.")
@options.opening
def classes(model: str, output: Path | None) -> None:
    """List a model's classes, or write them as a class table to fill in.

    \b
    Examples:
      classgraft classes my-model
      classgraft classes my-model -o classes.csv
    """
    from classgraft.evidence.class_table import HEADER, class_rows, write_class_table

    files.check_output("output")
    classifier = options.load(model)
    catalog = classifier.catalog
    rows = class_rows(catalog)
    if output:
        write_class_table(output, catalog)
        printing.say(f"Wrote {len(rows):,} classes to {output}.")
    if printing.wants_json():
        printing.print_json([dict(zip(HEADER, row, strict=True)) for row in rows])
    elif not output:
        about = {name: (origin, name, text or "") for name, text, _, origin in rows}
        lines = ([index, *about[name]] for index, name in enumerate(classifier.classes))
        printing.table(["row", "origin", "name", "description"], lines)


@click.command()
@click.argument("model")
@click.argument("names", metavar="[CLASS]...", nargs=-1)
@options.html
@click.option("--images", type=Path, metavar="FOLDER", help="Pictures for the report.")
@options.running
def explain(model: str, names: tuple[str, ...], html: Path | None, images: Path | None) -> None:
    """Show how added classes were made.

    \b
    Examples:
      classgraft explain my-model pagoda
      classgraft explain my-model --html report.html --images photos/
    """
    if images and not html:
        raise InputError("--images puts pictures in the report. Pass --html FILE too.")
    files.check_output("html")
    classifier = options.load(model)
    explanations = [classifier.explain(name) for name in names or classifier.added]
    if not explanations:
        raise InputError(f"{model} has no added class to explain. Make one with classgraft add.")
    if html:
        from classgraft.report.writing import write_explanations

        write_explanations(html, classifier, explanations, images)
    if printing.wants_json():
        printing.print_json([explanation.to_dict() for explanation in explanations])
    for explanation in explanations:
        _print_explanation(explanation)
    if html:
        printing.say(f"Wrote {html}.")


def _print_explanation(explanation: "Explanation") -> None:
    printing.say(f"{explanation.formula}\n", bold=True)
    largest = max((abs(weight) for _, weight in explanation.leading), default=1)
    rows = [
        [f"{w:+.2f}", ("#" if w > 0 else "-") * round(BAR_WIDTH * abs(w) / largest), name]
        for name, w in explanation.leading
    ]
    if rows:
        printing.table(["weight", "", "known class"], rows)
        printing.say()
    printing.say(explanation.shares)
    printing.say(f"Method: {explanation.method}. Examples: {explanation.examples:,}.")
    printing.say(f"{explanation.verdict}\n")


@click.command()
@click.argument("model")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("--top", type=click.IntRange(1), default=1, metavar="K", help="Classes per input.")
@click.option("-o", "--output", type=Path, metavar="FILE.csv", help="Write a table.")
@click.option("--threshold", type=float, help="The least probability of a detector's box.")
@click.option("--draw", type=Path, metavar="FOLDER", help="Draw a detector's boxes on copies.")
@embed.ray_option
@options.opening
def predict(
    model: str,
    inputs: tuple[str, ...],
    top: int,
    output: Path | None,
    ray: str | None,
    threshold: float | None,
    draw: Path | None,
) -> None:
    """Classify images or texts, or find objects with a detector.

    An INPUT is a file, a folder, a text, a table of paths or texts, features from embed, or -
    for standard input. If one cannot be read, the rest are finished and the exit status is 1.

    \b
    Examples:
      classgraft predict my-model photo.jpg --top 3
      classgraft predict my-model photos/ -o answers.csv
      classgraft predict intents "my card has not arrived"
      classgraft predict wildlife photos/ --draw out/ -o boxes.json
    """
    from classgraft import Detector, UnreadableInputsError
    from classgraft.outputs import check_table_suffix
    from classgraft.readers.inputs import read_inputs

    if output:
        check_table_suffix(output)
    files.check_output("output")
    classifier = options.load(model)
    given: Any = files.inputs(classifier, inputs)
    is_detector = isinstance(classifier, Detector)
    if (ray or top > 1) if is_detector else (draw or threshold is not None):
        raise InputError(
            "--draw and --threshold are for detectors, --top and --ray for classifiers."
        )
    if ray:
        given = embed.cluster(ray, model).features(given)
    failures: list[tuple[str, str]] = []

    def readable(given: Any, **how: Any) -> Iterator[Any]:
        try:
            yield from classifier.predict_each(given, **how)
        except UnreadableInputsError as error:
            failures.extend(error.failures)

    if is_detector:
        items = read_inputs(given, "image")
        detecting.emit(
            readable(items, threshold=threshold), items, classifier.classes, output, draw
        )
    else:
        _emit(readable(given, top=top), output)
    for _, message in failures:
        printing.note(f"Error: {message}")
    if failures:
        raise SystemExit(1)


def _emit(predictions: Iterable["Prediction"], output: Path | None) -> None:
    from classgraft.outputs import write_table

    as_json = printing.wants_json()

    def rows() -> Iterator[tuple[str, int, str, float]]:
        for prediction in predictions:
            if as_json:
                printing.print_json(prediction.to_dict())
            for rank, (name, probability) in enumerate(prediction, 1):
                yield prediction.input, rank, name, probability

    if output:
        lines = ((source, name, round(chance, 6), rank) for source, rank, name, chance in rows())
        write_table(output, ["input", "class", "probability", "rank"], lines)
        printing.say(f"Wrote {output}.")
    elif as_json:
        for _ in rows():
            pass
    elif shown := [[s if rank == 1 else "", name, f"{p:.3f}"] for s, rank, name, p in rows()]:
        printing.table(["input", "class", "probability"], shown, numbers=1)


@click.command()
@click.argument("model")
@click.argument("name", metavar="CLASS")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("--top", type=click.IntRange(1), default=20, metavar="K", help="Matches to show.")
@options.opening
def search(model: str, name: str, inputs: tuple[str, ...], top: int) -> None:
    """Find the inputs most likely to show a class.

    \b
    Example:
      classgraft search my-model pagoda photos/ --top 10
    """
    classifier = options.load(model)
    matches = classifier.search(name, files.inputs(classifier, inputs), top=top)
    if printing.wants_json():
        for match in matches:
            printing.print_json(match._asdict())
    rows = (
        [match.input, f"{match.probability:.3f}", f"{match.log_odds:+.2f}"] for match in matches
    )
    printing.table(["input", "probability", "log odds"], rows, numbers=2)

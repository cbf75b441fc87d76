"""The evaluate command."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from classgraft.cli import detecting, files, options, printing
from classgraft.errors import InputError

if TYPE_CHECKING:
    from classgraft import Classifier
    from classgraft.results.comparison import Comparison
    from classgraft.results.evaluation import Evaluation

MOST_KNOWN = 15
MOST_CONFUSIONS = 10
MOST_UNTESTED = 30
WITHOUT_ADDED = ("known_before", "known_loss", "all_before")


@click.command()
@click.argument("model")
@click.argument("examples", nargs=-1, required=True)
@click.option("--against", metavar="OLD", help="An older model to compare with.")
@click.option(
    "--max-drop",
    type=click.FloatRange(0),
    metavar="POINTS",
    help="Exit with status 1 if OLD's classes lose more than this on average.",
)
@click.option(
    "--max-class-drop",
    type=click.FloatRange(0),
    metavar="POINTS",
    help="Exit with status 1 if any one class loses more than this.",
)
@options.html
@options.opening
def evaluate(
    model: str,
    examples: tuple[str, ...],
    against: str | None,
    max_drop: float | None,
    max_class_drop: float | None,
    html: Path | None,
) -> None:
    """Measure accuracy on labelled inputs, and what the existing classes lost.

    The loss is against OLD, or else against MODEL without its added classes.

    \b
    Examples:
      classgraft evaluate my-model test/ --html report.html
      classgraft evaluate my-model test/ --against timm/resnet50.a1_in1k --max-drop 1
      classgraft evaluate my-model test/ --max-class-drop 5
    """
    from classgraft.report.boxes import write_detector_report
    from classgraft.report.writing import write_evaluation
    from classgraft.results.detections import DetectorEvaluation

    if max_drop is not None and not against:
        raise InputError("--max-drop needs a model to compare with. Pass --against OLD.")
    files.check_output("html")
    classifier = _load(model, against)
    older = _load(against, model) if against else None
    evaluation = classifier.evaluate(list(examples), against=older)
    boxes = evaluation if isinstance(evaluation, DetectorEvaluation) else None
    checks = (boxes or evaluation.comparison).check(
        max_drop=max_drop, max_class_drop=max_class_drop
    )
    if html and boxes:
        write_detector_report(html, boxes, [model, against] if against else [model], checks)
    elif html:
        write_evaluation(html, classifier, evaluation, examples, model, against, checks)
    if printing.wants_json():
        printing.print_json(evaluation.to_dict() | {"limits": [c._asdict() for c in checks]})
    elif boxes:
        detecting.print_evaluation(boxes)
    else:
        _print_evaluation(evaluation)
        _print_summary(evaluation, against)
    if html:
        printing.say(f"Wrote {html}.")
    if failed := [str(check) for check in checks if not check.passed]:
        raise click.ClickException(printing.plain(" ".join(failed)))
    for check in checks:
        printing.say(f"Passed: {check}")


def _load(model: str, other: str | None) -> "Classifier":
    """Beside a saved model, the options that say how to open one are for the other."""
    from classgraft import load
    from classgraft.storage.folder import find_saved

    if other and find_saved(Path(model)) and not find_saved(Path(other)):
        return load(model, **options.running_settings())
    return options.load(model)


def _print_evaluation(evaluation: "Evaluation") -> None:
    from classgraft.results.evaluation import FIGURES

    printing.say(
        f"{len(evaluation.inputs):,} inputs. Accuracy in percent, averaged over classes.\n"
    )
    figures = [
        [name, meaning, f"{evaluation[name]:.1f}"]
        for name, meaning in FIGURES.items()
        # Beside an older model, "before" can mean only that model.
        if evaluation[name] is not None and not (evaluation.against and name in WITHOUT_ADDED)
    ]
    printing.table(["figure", "measures", "value"], figures, numbers=1)

    results = sorted(evaluation.per_class.values(), key=lambda result: -result.accuracy)
    known = sorted((r for r in results if not r.added), key=lambda r: (-r.loss, r.accuracy))
    for heading, alone, group in (
        ("added class", "among added", [result for result in results if result.added]),
        ("known class", "without added", known[:MOST_KNOWN]),
    ):
        rows = [
            [
                r.name,
                r.inputs,
                f"{r.accuracy:.1f}",
                f"{r.alone:.1f}",
                "" if r.auc is None else f"{r.auc:.3f}",
            ]
            for r in group
        ]
        if rows:
            printing.say()
            printing.table([heading, "inputs", "accuracy", alone, "AUC"], rows, numbers=4)
    if len(known) > MOST_KNOWN:
        printing.say(f"... and {len(known) - MOST_KNOWN:,} that lose no more. --json lists them.")

    if worst := evaluation.confusions[:MOST_CONFUSIONS]:
        printing.say()
        printing.table(
            ["class", "taken for", "inputs"], ([a, p, len(r)] for a, p, r in worst), numbers=1
        )


def _print_summary(evaluation: "Evaluation", against: str | None) -> None:
    from classgraft.names import listing

    if against:
        _print_changes(evaluation.comparison)
    if against or evaluation.n_known < len(evaluation.classes):
        printing.say(f"\nAgainst {against or 'the model without its added classes'}:", bold=True)
        printing.say(str(evaluation.comparison))
    if untested := evaluation.untested:
        names = listing(untested, most=MOST_UNTESTED if len(untested) <= MOST_UNTESTED else 3)
        printing.say(
            f"Untested classes, {len(untested):,} of {len(evaluation.classes):,}: {names}."
        )


def _print_changes(comparison: "Comparison") -> None:
    if comparison.changes:
        printing.say()
        header = ["input", "class", "was", "is", "outcome"]
        printing.table(header, (change[: len(header)] for change in comparison.changes))
    if losses := [loss for loss in comparison.losses if loss.loss]:
        rows = ([name, *(f"{value:.1f}" for value in values)] for name, *values in losses)
        printing.say()
        printing.table(["class", "before", "after", "loss"], rows, numbers=3)

"""Commands that write a model."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from classgraft.cli import files, options, printing
from classgraft.errors import InputError

if TYPE_CHECKING:
    from classgraft import Classifier

MOST_SHOWN = 50
class_table = click.option("--classes", "table", type=Path, metavar="TABLE", help="A class table.")


@click.command()
@click.argument("model")
@click.option(
    "--class", "inline", multiple=True, metavar="NAME[=DESCRIPTION]", help="A class to add."
)
@class_table
@options.method
@click.option("--alpha", type=float, help="The penalty of the paper's Lasso; 1e-5 unless given.")
@click.option("--positive", is_flag=True, help="Hold the paper's Lasso to non-negative weights.")
@options.output
@options.opening
def add(model: str, inline: tuple[str, ...], table: Path | None, output: Path, **how: Any) -> None:
    """Add classes from names, descriptions or attributes.

    A class table has a name column, and a description column or numeric attribute columns. Its
    rows that name existing classes describe them, and the others are the new classes.

    \b
    Examples:
      classgraft add timm/resnet50.a1_in1k --class pagoda --class dahlia -o my-model
      classgraft add my-model --class "okapi=a dark forest giraffe with striped legs" -o my-model
      classgraft add birds.onnx --names birds.txt --classes attributes.csv -o more-birds.onnx
    """
    from classgraft.readers.classes import ClassFacts

    if not inline and not table:
        raise InputError("There is no class to add. Pass --class NAME or --classes TABLE.")
    classifier = _load_for(output, model)
    before = len(classifier.classes)
    if table:
        classifier = classifier.add(table, **how)
    if inline:
        classifier = classifier.add([ClassFacts(*pair) for pair in options.pairs(inline)], **how)
    _save(classifier, output, classifier.classes[before:])


@click.command()
@click.argument("model")
@click.argument("examples", nargs=-1)
@click.option("--negatives", multiple=True, metavar="CLASS=INPUT", help="Inputs not of a class.")
@click.option("--unlabelled", multiple=True, metavar="FOLDER", help="Inputs without labels.")
@click.option("--teacher", metavar="MODEL", help="A CLIP or SigLIP model to help sort those.")
@click.option("--forget", multiple=True, metavar="INPUT", help="An input to take back.")
@options.method
@click.option("--lr", type=float, help="The paper method's learning rate.")
@click.option("--seed", type=int, default=0, help="The paper method's seed.")
@click.option("--tune-backbone", is_flag=True, help="Train the backbone too. Known scores change.")
@options.output
@options.opening
def refine(
    model: str,
    examples: tuple[str, ...],
    negatives: tuple[str, ...],
    unlabelled: tuple[str, ...],
    forget: tuple[str, ...],
    output: Path,
    **how: Any,
) -> None:
    """Improve the added classes with examples or unlabelled inputs.

    EXAMPLES is a folder with a subfolder per class, or a table of paths or texts with their
    classes. Examples of known classes serve as counter-examples.

    \b
    Examples:
      classgraft refine my-model examples/ -o my-model
      classgraft refine my-model --negatives pagoda=towers/ -o my-model
      classgraft refine my-model --forget examples/pagoda/blurry.jpg -o my-model
      classgraft refine my-model --unlabelled photos/ -o my-model
    """
    wrong: dict[str, list[str]] = {}
    for name, value in options.pairs(negatives):
        if value is None:
            raise InputError(f"--negatives {name} names no input. Write CLASS=INPUT.")
        wrong.setdefault(name, []).append(value)

    classifier = _load_for(output, model)
    if forget:
        classifier = classifier.forget(files.inputs(classifier, forget))
    if examples or wrong or unlabelled or how["teacher"] or not forget:
        classifier = classifier.refine(
            list(examples) or None,
            negatives={name: files.inputs(classifier, given) for name, given in wrong.items()},
            unlabelled=files.inputs(classifier, unlabelled) or None,
            **how,
        )
    _save(classifier, output, classifier.added)


@click.command()
@click.argument("model")
@click.argument("examples", nargs=-1)
@click.option("--shift", type=float, help="Added to every added logit. 0 is the default.")
@click.option("--max-known-loss", type=float, metavar="POINTS", help="What known classes may lose.")
@options.output
@options.opening
def balance(model: str, examples: tuple[str, ...], output: Path, **how: Any) -> None:
    """Set how readily added classes win over known ones.

    With EXAMPLES alone, it takes the setting with the best accuracy over all classes.

    \b
    Examples:
      classgraft balance my-model --shift 1.5 -o my-model
      classgraft balance my-model validation/ --max-known-loss 1 -o my-model
    """
    classifier = _load_for(output, model).balance(list(examples) or None, **how)
    _save(classifier, output, [])
    printing.say(f"The shift is {classifier.shift:+.2f}.")


@click.command()
@click.argument("model")
@click.argument("names", metavar="CLASS...", nargs=-1, required=True)
@options.output
@options.running
def remove(model: str, names: tuple[str, ...], output: Path) -> None:
    """Drop added classes, with their examples.

    \b
    Example:
      classgraft remove my-model dahlia -o my-model
    """
    _save(_load_for(output, model).remove(names), output, [])


@click.command()
@click.argument("examples", nargs=-1, required=True)
@click.option("--backbone", required=True, metavar="MODEL", help="A timm or transformers model.")
@class_table
@click.option("--shared-space", is_flag=True, help="The table's vectors lie among the features.")
@options.method
@options.output
@options.running
def train(examples: tuple[str, ...], table: Path | None, output: Path, **how: Any) -> None:
    """Train a classifier on examples of the known classes.

    \b
    Examples:
      classgraft train photos/ --backbone facebook/dinov2-small -o my-model
      classgraft train intents.csv --backbone sentence-transformers/all-MiniLM-L6-v2 -o intents
    """
    from classgraft import fit
    from classgraft.storage.folder import check_destination

    check_destination(output)
    _save(fit(list(examples), knowledge=table, **how, **options.running_settings()), output, [])


@click.command()
@click.argument("model")
@click.option("-o", "--output", required=True, type=Path, metavar="FILE.onnx", help="The file.")
@options.opening
def export(model: str, output: Path) -> None:
    """Write one ONNX file, with class names and preprocessing in its metadata.

    \b
    Example:
      classgraft export my-model -o my-model.onnx
    """
    files.check_output("output")
    classifier = options.load(model)
    classifier.export(output)
    _report(classifier, output, [])


def _load_for(output: Path, model: str) -> "Classifier":
    """Check the destination first, so that no long work ends in a refusal."""
    from classgraft.storage.folder import check_destination

    check_destination(output)
    return options.load(model)


def _save(classifier: "Classifier", output: Path, shown: Sequence[str]) -> None:
    classifier.save(output)
    _report(classifier, output, shown)


def _report(classifier: "Classifier", output: Path, shown: Sequence[str]) -> None:
    count = len(classifier.classes)
    if printing.wants_json():
        summary = {"output": str(output), "classes": count, "shift": classifier.shift}
        added = [classifier.explain(name).to_dict(leading_only=True) for name in shown]
        summary |= {"preprocessing": classifier.preprocessing, "added": added}
        printing.print_json(summary | {"estimate": classifier.estimate.to_dict()})
        return
    for name in shown[:MOST_SHOWN]:
        printing.say(f"{classifier.explain(name)}\n")
    if len(shown) > MOST_SHOWN:
        printing.say(f"... and {len(shown) - MOST_SHOWN:,} more. classgraft explain shows them.\n")
    if shown:
        printing.say(f"{classifier.estimate.harm}\n")
    printing.say(f"Saved {output}: {count:,} classes, {len(classifier.added):,} of them added.")
    if classifier.preprocessing:
        printing.say(f"Preprocessing: {classifier.preprocessing}.")

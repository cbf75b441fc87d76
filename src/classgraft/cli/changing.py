"""Commands that write a model."""

from pathlib import Path
from typing import Any

import click

from classgraft.cli import files, options, printing, saving
from classgraft.errors import InputError


@click.command()
@click.argument("model")
@click.argument("more", metavar="", nargs=-1)
@options.new_class
@options.class_table
@click.option("--unknown", multiple=True, metavar="INPUT...", help="Add a class for all the rest.")
@click.option(
    "--max-known-loss", type=float, metavar="POINTS", help="What it may cost; 5 unless given."
)
@options.method
@click.option("--alpha", type=float, help="The penalty of the paper's Lasso; 1e-5 unless given.")
@click.option("--positive", is_flag=True, help="Hold the paper's Lasso to non-negative weights.")
@options.output
@options.opening
def add(
    model: str,
    more: tuple[str, ...],
    inline: tuple[str, ...],
    table: Path | None,
    unknown: tuple[str, ...],
    max_known_loss: float | None,
    output: Path,
    **how: Any,
) -> None:
    """Add classes from names, descriptions or attributes.

    A class table has a name column, and a description column or numeric attribute columns. Its
    rows that name existing classes describe them, and the others are the new classes.

    --unknown adds a class for inputs that belong to no other. Each INPUT is of the existing
    classes, and together they set its threshold. Class folders or a table of examples are best.

    \b
    Examples:
      classgraft add timm/resnet50.a1_in1k --class pagoda --class dahlia -o my-model
      classgraft add my-model --class "okapi=a dark forest giraffe with striped legs" -o my-model
      classgraft add birds.onnx --names birds.txt --classes attributes.csv -o more-birds.onnx
      classgraft add my-model --unknown validation/ --max-known-loss 2 -o my-model
    """
    from classgraft.readers.classes import ClassFacts

    if more and not unknown:
        raise InputError(f"Got the extra argument {more[0]!r}. Put --class before each class.")
    if not (inline or table or unknown):
        raise InputError("There is no class to add. Pass --class NAME or --classes TABLE.")
    if max_known_loss is not None and not unknown:
        raise InputError("--max-known-loss goes with --unknown. For other classes, use balance.")
    classifier = saving.load_for(output, model)
    before = len(classifier.classes)
    if table:
        classifier = classifier.add(table, **how)
    if inline:
        classifier = classifier.add([ClassFacts(*pair) for pair in options.pairs(inline)], **how)
    if unknown:
        loss: dict[str, Any] = {} if max_known_loss is None else {"max_known_loss": max_known_loss}
        classifier = classifier.add_unknown(files.inputs(classifier, unknown + more), **loss)
    saving.save(classifier, output, classifier.classes[before:])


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
    classifier, wrong = saving.load_for(output, model), dict[str, list[str]]()
    for name, value in options.pairs(negatives, classifier.classes):
        if value is None:
            raise InputError(f"--negatives {name} names no input. Write CLASS=INPUT.")
        wrong.setdefault(name, []).append(value)

    if forget:
        classifier = classifier.forget(files.inputs(classifier, forget))
    if examples or wrong or unlabelled or how["teacher"] or not forget:
        classifier = classifier.refine(
            list(examples) or None,
            negatives={name: files.inputs(classifier, given) for name, given in wrong.items()},
            unlabelled=files.inputs(classifier, unlabelled) or None,
            **how,
        )
    saving.save(classifier, output, classifier.added)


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
    classifier = saving.load_for(output, model).balance(list(examples) or None, **how)
    saving.save(classifier, output, [])
    printing.say(f"The shift is {classifier.shift:+.2f}.")


@click.command()
@click.argument("examples", nargs=-1, required=True)
@click.option("--backbone", required=True, metavar="MODEL", help="A timm or transformers model.")
@options.class_table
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
    saving.save(
        fit(list(examples), knowledge=table, **how, **options.running_settings()), output, []
    )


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
    saving.report(classifier, output, [])

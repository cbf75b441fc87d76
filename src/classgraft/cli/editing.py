"""Commands that edit the class list."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from classgraft.cli import options, saving
from classgraft.errors import InputError

if TYPE_CHECKING:
    from classgraft import Classifier


@click.command()
@click.argument("model")
@click.argument("given", metavar="OLD=NEW...", nargs=-1, required=True)
@options.output
@options.opening
def rename(model: str, given: tuple[str, ...], output: Path) -> None:
    """Give classes other names. No score changes.

    \b
    Example:
      classgraft rename intents card_arrival="Card delivery" -o intents
    """
    classifier, new_names = saving.load_for(output, model), dict[str, str]()
    for old, new in options.pairs(given, classifier.classes):
        if new is None or new_names.setdefault(old, new) != new:
            raise InputError(f"{old!r} needs one new name. Write OLD=NEW.")
    saving.save(classifier.rename(new_names), output, [])


@click.command()
@click.argument("model")
@click.argument("given", metavar="CLASS...", nargs=-1, required=True)
@options.output
@options.opening
def remove(model: str, given: tuple[str, ...], output: Path) -> None:
    """Drop classes, known or added, with their examples. Later outputs move up.

    \b
    Example:
      classgraft remove my-model dahlia -o my-model
    """
    classifier = saving.load_for(output, model)
    _save_with_moves(classifier, classifier.remove(given), given, output)


@click.command()
@click.argument("model")
@click.argument("given", metavar="CLASS...", nargs=-1, required=True)
@click.option("--into", required=True, metavar="NAME", help="The name that they will share.")
@options.output
@options.opening
def merge(model: str, given: tuple[str, ...], into: str, output: Path) -> None:
    """Make classes one. Their outputs stay, and each gets the new name.

    \b
    Example:
      classgraft merge intents lost_card stolen_card --into missing_card -o intents
    """
    saving.save(saving.load_for(output, model).merge(given, into=into), output, [])


@click.command()
@click.argument("model")
@click.argument("name", metavar="CLASS")
@options.new_class
@options.class_table
@options.output
@options.opening
def split(model: str, name: str, inline: tuple[str, ...], table: Path | None, output: Path) -> None:
    """Replace a class by new ones that share its inputs. refine improves them.

    \b
    Example:
      classgraft split intents card --class "late card" --class "lost card" -o intents
    """
    from classgraft.readers.classes import ClassFacts

    if bool(inline) == bool(table):
        raise InputError("Name the new classes either with --class NAME or with --classes TABLE.")
    classifier = saving.load_for(output, model)
    children = table or [ClassFacts(*pair) for pair in options.pairs(inline)]
    _save_with_moves(classifier, classifier.split(name, children), [name], output)


def _save_with_moves(
    before: "Classifier", after: "Classifier", gone: Sequence[str], output: Path
) -> None:
    from classgraft.evidence.lineage import moves

    names = {before.catalog.names[before.catalog.index.find(name)] for name in gone}
    moved = moves(before.classes, after.classes, names)
    shown = [*dict.fromkeys(move.name for move in moved if move.old is None)]
    saving.save(after, output, shown, moved)

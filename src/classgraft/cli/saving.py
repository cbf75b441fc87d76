"""How a command that writes a model begins and ends."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from classgraft.cli import options, printing

if TYPE_CHECKING:
    from classgraft import Classifier
    from classgraft.evidence.lineage import Move

MOST_SHOWN = 50


def load_for(output: Path, model: str) -> "Classifier":
    """Check the destination first, so that no long work ends in a refusal."""
    from classgraft.storage.folder import check_destination

    check_destination(output)
    return options.load(model)


def save(
    classifier: "Classifier", output: Path, shown: Sequence[str], moves: "Sequence[Move]" = ()
) -> None:
    classifier.save(output)
    report(classifier, output, shown, moves)


def report(
    classifier: "Classifier", output: Path, shown: Sequence[str], moves: "Sequence[Move]" = ()
) -> None:
    count = len(set(classifier.classes))
    if printing.wants_json():
        summary = {"output": str(output), "classes": count, "shift": classifier.shift}
        added = [classifier.explain(name).to_dict(leading_only=True) for name in shown]
        summary |= {"preprocessing": classifier.preprocessing, "added": added}
        summary |= {"moves": [move._asdict() for move in moves]} if moves else {}
        printing.print_json(summary | {"estimate": classifier.estimate.to_dict()})
        return
    for name in shown[:MOST_SHOWN]:
        printing.say(f"{classifier.explain(name)}\n")
    if len(shown) > MOST_SHOWN:
        printing.say(f"... and {len(shown) - MOST_SHOWN:,} more. classgraft explain shows them.\n")
    if any(classifier.explain(name).method not in ("split", "unknown") for name in shown):
        printing.say(f"{classifier.estimate.harm}\n")
    if moves:
        printing.say("These outputs have moved. Update any server that goes by their indices.\n")
        rows = ([name, *("none" if at is None else at for at in places)] for name, *places in moves)
        printing.table(["class", "old index", "new index"], rows, numbers=2)
        printing.say()
    printing.say(f"Saved {output}: {count:,} classes, {len(classifier.added):,} of them added.")
    if classifier.preprocessing:
        printing.say(f"Preprocessing: {classifier.preprocessing}.")

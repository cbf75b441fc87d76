"""Fine-tune small models, add classes through the public interface, and print the results."""

import argparse
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import classgraft as cg
from benchmarks import tuned
from benchmarks.accuracy.bench import averaged
from benchmarks.owners import models
from benchmarks.owners.models import Owned
from benchmarks.paper.tables import print_table

#: Six intents at once, and eight.
MANY = (range(6), range(2, 10))
SETS = {
    "text": (models.TEXT_MODELS, MANY),
    "images": (models.IMAGE_MODELS, tuned.CASES),
    "unseen": (models.UNSEEN_MODELS, tuned.CASES),
}


def results(owned: Owned, groups: Sequence, shots: int, old: bool) -> Iterator[dict[str, float]]:
    base, n_known = cg.load(owned.folder), owned.recipe.n_known
    for case in tuned.cases(owned.task(base), shots, 1, groups):
        started, names = time.perf_counter(), [owned.classes[number] for number in case.classes]
        model, examples = base.add(names[n_known:]), case.examples + case.old[: None if old else 0]
        if len(examples):
            labels = [names[label] for label in examples.labels]
            model = model.refine(owned.inputs[examples.lines].tolist(), labels)
        seconds = time.perf_counter() - started
        logits = model.scores(case.test.features)
        before, after = logits[:, :n_known].argmax(axis=1), logits.argmax(axis=1)
        yield tuned.harm(before, after, case.test.labels, n_known) | {"seconds": seconds}


def print_set(name: str, data: Path, work: Path) -> None:
    recipes, groups = SETS[name]
    owners = [models.owned(recipe, data, work) for recipe in recipes]
    for old in False, True:
        found = [[averaged(results(o, groups, n, old)) for n in tuned.SHOTS] for o in owners]
        lines = [(o.recipe.name, line) for o, line in zip(owners, found, strict=True)]
        lines.append(("Mean", [averaged(column) for column in zip(*found, strict=True)]))
        table = [
            [title, *(f"{tuned.cell(f)}, finds {f['new']:.0f}" for f in line)]
            for title, line in lines
        ]
        print_table(["With old data" if old else "No old data", *map(str, tuned.SHOTS)], table)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.owners", description=__doc__)
    parser.add_argument("data", type=Path, help="the data folder")
    parser.add_argument("--work", type=Path, default=Path("build/owners"), help="keeps the models")
    parser.add_argument("--only", nargs="+", choices=[*SETS, "setfit", "store"], default=SETS)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", cg.ClassgraftWarning)
    for name in arguments.only:
        print(f"## {name}\n", flush=True)
        if name == "store":
            for recipe in (*models.TEXT_MODELS, *models.IMAGE_MODELS):
                models.owned(recipe, arguments.data, arguments.work).store()
        elif name == "setfit":
            from benchmarks.owners.retraining import beside_setfit

            owned = models.owned(models.TEXT_MODELS[0], arguments.data, arguments.work)
            beside_setfit(owned, MANY[:1], results)
        else:
            print_set(name, arguments.data, arguments.work)


if __name__ == "__main__":
    main()

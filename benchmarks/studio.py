"""What a class from the studio finds once it is saved: python -m benchmarks.studio DATA

Each class is added alone, by name. A simulated person answers the page's questions truthfully
and saves. The saved model then predicts inputs that were not in the folder.
"""

import argparse
import csv
import os
import shutil
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import classgraft as cg
from benchmarks.owners import models
from benchmarks.paper.tables import print_table
from classgraft.studio.actions import Studio
from classgraft.studio.collection import Collection
from classgraft.studio.session import resumed

STOCK = "timm/resnet18.a1_in1k"
#: ImageNet has these, and lacks the two lists after them.
IN_IMAGENET = (
    *("Banana", "Brown Cap Mushroom", "Cabbage", "Cucumber", "Granny Smith", "Lemon", "Orange"),
    *("Pineapple", "Pomegranate", "Red Bell Pepper", "Zucchini"),
)
GROCERIES = (
    *("Asparagus", "Avocado", "Mango", "Aubergine", "Carrots", "Garlic", "Kiwi", "Papaya"),
    *("Peach", "Watermelon", "Vine Tomato"),
)
OTHER_GROCERIES = (
    *("Ginger", "Leek", "Lime", "Passion Fruit", "Plum", "Red Beet", "Red Grapefruit"),
    *("Satsumas", "Sweet Potato", "Cantaloupe", "Yellow Onion"),
)
#: The last three played no part in choosing the method or its constants.
SETS = ("groceries", "intents", "other-groceries", "other-intents", "birds")
SEEDS = 3


@dataclass(frozen=True)
class Job:
    """`folder` and `held_out` pair each path or text with its class."""

    model: str
    new: Sequence[str]
    folder: list[tuple[str | Path, str]]
    held_out: list[tuple[str | Path, str]]


def drawn(data: Path, model: str, new: Sequence[str], counts: dict[str, int], seed: int) -> Job:
    """Put so many inputs of each class in the folder. No training text is held out."""
    with (data / "rows.csv").open(encoding="utf-8", newline="") as file:
        lines = [line for line in csv.DictReader(file) if line.get("text") or line["image"]]
    random, folder, held_out = np.random.default_rng(seed), [], []
    for name, count in counts.items():
        own = [line for line in lines if line["name"] == name]
        own = [own[place] for place in random.permutation(len(own))]
        is_fresh = [model == STOCK or line["split"] != "train" for line in own]
        for turn, place in enumerate(np.argsort(is_fresh, kind="stable")):
            pair = own[place].get("text") or data / own[place]["image"], name
            if turn < count or is_fresh[place]:
                (folder if turn < count else held_out).append(pair)
    return Job(model, new, folder, held_out)


def jobs(name: str, data: Path, work: Path, seed: int) -> Iterator[Job]:
    if name.endswith("groceries"):
        new = GROCERIES if name == "groceries" else OTHER_GROCERIES
        counts = dict.fromkeys(new, 18) | dict.fromkeys(IN_IMAGENET, 12)
        yield drawn(data / "grocery", STOCK, new, counts, seed)
    elif name == "birds":
        with (data / "cub" / "classes.csv").open(encoding="utf-8", newline="") as file:
            birds = [line["name"] for line in csv.DictReader(file) if line["role"] == "new"][:41]
        yield drawn(data / "cub", STOCK, birds[::4], dict.fromkeys(birds, 8), seed)
    else:
        unseen = [recipe for recipe in models.UNSEEN_MODELS if recipe.data_set == "banking77"]
        for recipe in models.TEXT_MODELS if name == "intents" else unseen:
            owned = models.owned(recipe, data, work)
            known, new = owned.classes[: recipe.n_known], owned.classes[recipe.n_known :]
            counts = dict.fromkeys(new, 18) | dict.fromkeys(known, 12)
            yield drawn(data / "banking77", str(owned.folder), new, counts, seed)


def results(job: Job, answers: int, scratch: Path) -> Iterator[tuple[float, float, float]]:
    """For each class, the percent that it finds, takes of the others, and is estimated to find."""
    os.environ["CLASSGRAFT_DRAFTS"] = str(scratch / "drafts")
    (folder := scratch / "folder").mkdir()
    for number, (value, _) in enumerate(job.folder):
        if isinstance(value, Path):
            shutil.copyfile(value, folder / f"{number}{value.suffix}")
        else:
            (folder / f"{number}.txt").write_text(value, encoding="utf-8")
    base = cg.load(job.model)
    collection = Collection.read(base, folder)
    for chunk in base.embed_each(collection.items):
        collection.gallery.extend(chunk)
    held_out = base.embed([value for value, _ in job.held_out])

    for number, truth in enumerate(job.new):
        name, saved = truth.lower(), scratch / f"model-{number}"
        with resumed(job.model, folder, saved, lambda _: base) as session:
            studio = Studio(session, collection)
            page = studio.answer("add", {"name": name})["current"]
            for _ in range(answers):
                card = page["offered"][0]
                right = job.folder[int(Path(card["label"]).stem)][1] == truth
                mark = {"name": name, "key": card["key"], "right": right}
                page = studio.answer("mark", mark)["current"]
            studio.answer("save", {})
        won = np.array([guess.name == name for guess in cg.load(saved).predict(held_out)])
        is_own = np.array([label == truth for _, label in job.held_out])
        estimate = page.get("finds") or np.nan
        yield 100 * won[is_own].mean(), 100 * won[~is_own].mean(), 100 * estimate
        shutil.rmtree(saved)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, default=Path("build/owners"), help="keeps the models")
    parser.add_argument("--only", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--answers", type=int, nargs="+", default=[15])
    parser.add_argument("--seeds", type=int, default=SEEDS)
    options = parser.parse_args()
    warnings.simplefilter("ignore", cg.ClassgraftWarning)

    table = []
    for name, answers in ((name, count) for name in options.only for count in options.answers):
        runs = []
        for seed in range(options.seeds):
            for job in jobs(name, options.data, options.work, seed):
                with tempfile.TemporaryDirectory() as scratch:
                    runs += results(job, answers, Path(scratch))
        finds, takes, estimates = np.transpose(runs)
        errors = (estimates - finds)[~np.isnan(estimates)]
        cells = [f"{finds.mean():.1f}", f"{takes.mean():.1f}", f"{np.mean(finds < 50):.0%}"]
        cells += [f"{errors.mean():+.0f}, {abs(errors).mean():.0f}" if len(errors) else "none"]
        table.append([name, str(len(runs)), str(answers), *cells])
    header = ["Set", "Runs", "Answers", "Finds, %", "Takes, %", "Runs under half"]
    print_table([*header, "Estimate's bias, error"], table)


if __name__ == "__main__":
    main()

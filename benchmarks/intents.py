"""Add 19 banking intents, in weekly batches, to models that know the other 58.

One model is MiniLM fine-tuned as a sequence classifier, and the other comes from `fit` on MiniLM.
Each week, a batch is added by name and then refined with four examples a class.

    python -m benchmarks.intents DATA [--work FOLDER]

The work folder keeps the fine-tuned model, and the tables that docs/text.md walks through.
"""

import argparse
import csv
import tempfile
import warnings
from pathlib import Path

import numpy as np

import classgraft as cg
from benchmarks.owners.training import MINILM, fine_tune_text
from benchmarks.tasks import DRAWS, Rows, Task, few_shot, figures, load_task

WEEKS, SHOTS = 4, 4
COLUMNS = ("new", "known", "all")


def weekly(model: cg.Classifier, task: Task, texts: np.ndarray, draw: int) -> np.ndarray:
    """Return (weeks, before adding / by name / with examples, COLUMNS).

    Each week is tested on the known intents and the new ones so far, less their examples.
    """
    examples, test_new = few_shot(task.test_new, SHOTS, draw)
    test = task.test_known + test_new
    features = model.embed(texts[test.lines].tolist()).features
    start, results = model, []
    for batch in np.array_split(np.arange(task.n_known, len(task.classes)), WEEKS):
        named = model.add([task.classes[label] for label in batch])
        week = examples[np.isin(examples.labels, batch)]
        model = named.refine(texts[week.lines].tolist(), task.names(week))
        arrived = test.labels <= batch[-1]
        stages = [
            _score(stage, task, features[arrived], test.labels[arrived])
            for stage in (start, named, model)
        ]
        results.append(stages)
    return np.array(results)


def _score(
    model: cg.Classifier, task: Task, features: np.ndarray, labels: np.ndarray
) -> list[float]:
    scores = np.full((len(labels), len(task.classes)), -np.inf)
    scores[:, [task.classes.index(name) for name in model.classes]] = model.scores(features)
    scored = figures(scores, labels, task.n_known)
    return [scored[column] for column in COLUMNS]


def write_tables(task: Task, texts: np.ndarray, folder: Path) -> None:
    examples, test_new = few_shot(task.test_new, SHOTS, draw=0)
    tables: dict[str, Rows] = {
        "known.csv": task.train,
        "examples.csv": examples,
        "test.csv": task.test_known + test_new,
    }
    for name, rows in tables.items():
        with (folder / name).open("w", encoding="utf-8", newline="") as file:
            lines = zip(texts[rows.lines], task.names(rows), strict=True)
            csv.writer(file).writerows([("text", "class"), *lines])
    (folder / "new.txt").write_text("\n".join(task.new) + "\n", encoding="utf-8")


def measure(data: Path, work: Path) -> None:
    task = load_task(data, "banking77/minilm/names_minilm")
    with (data / "banking77" / "rows.csv").open(encoding="utf-8", newline="") as file:
        texts = np.array([line["text"] for line in csv.DictReader(file)], object)
    write_tables(task, texts, work)
    train = texts[task.train.lines].tolist()
    if not (work / "fine-tuned").is_dir():
        fine_tune_text(train, task.train.labels, list(task.known), work / "fine-tuned")
    models = {
        "fine-tuned": cg.load(work / "fine-tuned"),
        "train": cg.fit(train, task.names(task.train), backbone=MINILM),
    }
    print("Each cell is", " / ".join(COLUMNS))
    print(f"| Model | Week | Nothing added | By name | With {SHOTS} examples |")
    for name, model in models.items():
        results = np.mean([weekly(model, task, texts, draw) for draw in range(DRAWS)], axis=0)
        for week, stages in enumerate(results, 1):
            cells = (" / ".join(f"{figure:.1f}" for figure in stage) for stage in stages)
            print(f"| {name} | {week} |", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", cg.ClassgraftWarning)
    with tempfile.TemporaryDirectory() as temporary:
        work = arguments.work or Path(temporary)
        work.mkdir(parents=True, exist_ok=True)
        measure(arguments.data, work)


if __name__ == "__main__":
    main()

"""How many marks the studio's choice of images saves: python -m benchmarks.studio DATA

Each new class is added alone, and a simulated person marks inputs from half of the test rows
by their true labels. Average precision is measured on the other half, which is never marked.
"""

import argparse
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import classgraft as cg
from benchmarks.accuracy_dev import load_dev_task
from benchmarks.tasks import Rows, Task, halves, load_task
from classgraft.core.head import Array
from classgraft.studio.gallery import Gallery

TASKS = ("grocery/resnet50/names_siglip2", "cub/resnet50/names_siglip2")
MARKS = (0, 1, 2, 3, 4, 5, 6, 8, 10, 15, 20, 30)
RANDOM_MARKS = (0, 5, 10, 20, 30, 50, 100, 200, 400)
RANDOM_DRAWS = 2
SHOWN = (0, 5, 10, 30)
#: The targets, as points of average precision above that of the words alone.
GAINS = (10, 20)


def gallery_of(model: cg.Classifier, rows: Rows) -> tuple[Gallery, Rows]:
    """A gallery ranks as `search` does. Also return the rows in its order, without copies."""
    gallery = Gallery(model, len(rows))
    gallery.extend(model.embed(rows.features))
    return gallery, rows[np.array([gallery.position(row) for row in range(len(gallery))])]


def average_precision(model: cg.Classifier, gallery: Gallery, positive: Array) -> float:
    hits = positive[np.argsort(-gallery.standings(model).log_odds(model.added[0]))]
    return 100 * float((hits.cumsum() / np.arange(1, len(hits) + 1))[hits].mean())


def marked(model: cg.Classifier, rows: Rows, label: int) -> cg.Classifier:
    [name], right = model.added, rows.labels == label
    negatives = None if right.all() else {name: rows.features[~right]}
    if right.any():
        return model.refine(rows.features[right], name, negatives=negatives)
    return model.refine(negatives=negatives)


def one_by_one(
    model: cg.Classifier, gallery: Gallery, pool: Rows, label: int, rule: str
) -> Iterator[cg.Classifier]:
    """Yield the model at each of MARKS. The rule is `studio`, or `top` for the best match."""
    [name], asked = model.added, []
    for count in range(MARKS[-1] + 1):
        if count in MARKS:
            yield model
        odds = gallery.standings(model).log_odds(name)
        if rule == "studio":
            [row] = gallery.next_to_mark(model, name, odds, 1)
        else:
            odds[asked] = -np.inf
            row = odds.argmax()
        asked.append(row)
        model = marked(model, pool[row : row + 1], label)


def at_random(model: cg.Classifier, pool: Rows, label: int, draw: int) -> Iterator[cg.Classifier]:
    order = np.random.default_rng([draw, label]).permutation(len(pool))
    for count in RANDOM_MARKS:
        yield marked(model, pool[order[:count]], label) if count else model


def curves(task: Task, start: str, rules: list[str]) -> dict[str, Array]:
    """For each rule, the average precision at each count of marks, averaged over classes."""
    if start == "head":
        base = cg.from_head(task.weights, task.bias, list(task.known), knowledge=task.known)
    else:
        base = cg.fit(
            task.train.features,
            task.names(task.train),
            knowledge=task.known,
            shared_space=task.shared_space,
        )
    (gallery, pool), (unseen, test) = (gallery_of(base, rows) for rows in halves(task.test))
    runs: dict[str, list[list[float]]] = {rule: [] for rule in rules}
    for label, (name, vector) in enumerate(task.new.items(), task.n_known):
        model, positive = base.add({name: vector}), test.labels == label
        for rule in rules:
            if rule == "random":
                trials = [at_random(model, pool, label, draw) for draw in range(RANDOM_DRAWS)]
            else:
                trials = [one_by_one(model, gallery, pool, label, rule)]
            runs[rule] += [
                [average_precision(m, unseen, positive) for m in trial] for trial in trials
            ]
    return {rule: np.mean(results, axis=0) for rule, results in runs.items()}


def marks_to_reach(target: float, counts: tuple[int, ...], curve: Array) -> str:
    """Where the curve first crosses the target, along a straight line between measurements."""
    if curve.max() < target:
        return f"over {counts[-1]}"
    after = int(np.argmax(curve >= target))
    return f"{np.interp(target, curve[after - 1 : after + 1], counts[after - 1 : after + 1]):.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tasks", nargs="+", default=TASKS)
    parser.add_argument("--starts", nargs="+", default=["head", "fit"], choices=["head", "fit"])
    rules = ["studio", "top", "random"]
    parser.add_argument("--rules", nargs="+", default=rules, choices=rules)
    parser.add_argument(
        "--held-out", type=int, choices=range(4), metavar="FOLD", help="Known classes play new."
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore", cg.ClassgraftWarning)

    header = ["Task", "Start", "Choice", *(f"AP at {count}" for count in SHOWN)]
    header += [f"Marks to gain {gain}" for gain in GAINS]
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for name in options.tasks:
        if options.held_out is None:
            task = load_task(options.data, name)
        else:
            with tempfile.TemporaryDirectory() as heads:
                task = load_dev_task(options.data, name, options.held_out, Path(heads))
        for start in options.starts:
            for rule, curve in curves(task, start, options.rules).items():
                counts = RANDOM_MARKS if rule == "random" else MARKS
                cells = [name, start, rule, *(f"{curve[counts.index(n)]:.1f}" for n in SHOWN)]
                cells += [marks_to_reach(curve[0] + gain, counts, curve) for gain in GAINS]
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

"""Networks that were fine-tuned end to end on a few classes, from their stored features."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numpy as np
from scipy.stats import spearmanr

import classgraft as cg
from benchmarks import tuned
from benchmarks.accuracy.bench import Bench, averaged
from benchmarks.accuracy_dev import train_lbfgs
from benchmarks.paper.tables import print_table
from benchmarks.tasks import Rows, halves
from classgraft.core.accuracy import class_accuracies
from classgraft.core.head import Array, unit
from classgraft.core.rows import class_sums

DRAWS = 5
#: From a task and a case to logits for the case's test rows.
Method = Callable[[dict[str, Array], tuned.Case], Array]


def ours(task: dict[str, Array], case: tuned.Case, old: str = "") -> Array:
    return grown(task, case, old).scores(case.test.features)


def grown(task: dict[str, Array], case: tuned.Case, old: str = "") -> cg.Classifier:
    """A text model's knowledge is its own features of the names, which then serve as inputs."""
    names, n_known = task["names"][case.classes].tolist(), len(task["head_weights"])
    knowledge = dict(
        zip(names, task.get("name_features", task["knowledge"])[case.classes], strict=True)
    )
    model = cg.from_head(task["head_weights"], task["head_bias"], names[:n_known]).add(knowledge)
    examples = case.examples + case.old if old == "labelled" else case.examples
    if len(examples):
        model = model.refine(examples.features, [names[label] for label in examples.labels])
    return model.refine(unlabelled=case.old.features) if old == "unlabelled" else model


def retrained(_: dict[str, Array], case: tuned.Case) -> Array:
    weights, bias = train_lbfgs(case.old + case.examples, 1e-4, balanced=True)
    return case.test.features @ weights.T + bias


def nearest_mean(_: dict[str, Array], case: tuned.Case) -> Array:
    means = _means(case.old + case.examples)
    return case.test.features @ means.T - np.square(means).sum(axis=1) / 2


def imprinting(task: dict[str, Array], case: tuned.Case) -> Array:
    """Unit-length example means as rows, beside the head's own rows at unit length."""
    new = _means(case.examples)[len(task["head_weights"]) :]
    return case.test.features @ unit(np.concatenate([task["head_weights"], new])).T


def beside_peers(bench: Bench) -> None:
    methods: dict[str, Method] = {
        "classgraft": ours,
        "Imprinting": imprinting,
        "classgraft, old data": partial(ours, old="labelled"),
        "classgraft, old data without labels": partial(ours, old="unlabelled"),
        "Retrained last layer, old data": retrained,
        "Nearest class mean, old data": nearest_mean,
    }
    drops = []
    for kind, tasks in _tasks(bench).items():
        table = []
        for title, method in methods.items():
            counts = tuned.SHOTS[0 if title.startswith("classgraft") else 1 :]
            cells = [tuned.cell(averaged(_results(tasks, method, shots))) for shots in counts]
            table.append([title, *[""] * (len(tuned.SHOTS) - len(cells)), *cells])
        print_table([f"{kind}: harmonic (mean loss, worst class)", *map(str, tuned.SHOTS)], table)
        for old in "", "labelled":
            method = partial(ours, old=old)
            found = [[averaged(_results([t], method, n))["new"] for n in range(6)] for t in tasks]
            drops.append([kind, old or "none", -np.diff(found).min()])
    print_table(["Up to 5 examples", "Old data", "Most that one more costs a task's finds"], drops)


def mixed_pool(bench: Bench) -> None:
    """The pool is the old data and half of the test inputs, those of the new classes included."""
    table = []
    for kind, tasks in _tasks(bench).items():
        results = defaultdict(list)
        for task, shots in product(tasks, (0, 1, 4)):
            for case in tuned.cases(task, shots, 2):
                (pool, test), alone = halves(case.test), grown(task, case)
                pooled = alone.refine(unlabelled=(pool + case.old).features)
                before = alone.known_head.logits(test.features).argmax(axis=1)
                for model in alone, pooled:
                    after = model.scores(test.features).argmax(axis=1)
                    figures = tuned.harm(before, after, test.labels, len(alone.known_head))
                    results[shots, model is pooled].append(figures)
        table.append(
            [kind, *("{new:.0f} ({loss:.1f})".format(**averaged(r)) for r in results.values())]
        )
    print_table(["Finds (loss)", *(f"{n}{', pool' * has_pool}" for n, has_pool in results)], table)


def reliability(bench: Bench) -> None:
    """All ten new classes are added at once. The last column ranks them across the counts too."""
    table = []
    for kind, tasks in _tasks(bench).items():
        ranks = defaultdict(list)
        for task in tasks:
            n_known, pairs = len(task["head_weights"]), {}
            for shots in tuned.SHOTS:
                [case] = tuned.cases(task, shots, 1, [range(10)])
                model, labels = grown(task, case), case.test.labels
                answers = model.scores(case.test.features).argmax(axis=1)
                found = class_accuracies(answers, labels, len(model.classes))[n_known:]
                pairs[shots] = [model.explain(name).reliability for name in model.added], found
            pairs["all"] = np.concatenate(list(pairs.values()), axis=1)
            for shots, pair in pairs.items():
                ranks[shots].append(spearmanr(*pair).statistic)
        table.append([kind, *map(np.nanmean, ranks.values())])
    print_table(["Rank correlation with new", *map(str, ranks)], table, digits=2)


def _tasks(bench: Bench) -> dict[str, list[dict[str, Array]]]:
    return {
        kind: [tuned.stored(path) for path in sorted(bench.data.glob(f"tuned/{name}-*.npz"))]
        for kind, name in [("Text", "banking77"), ("Images", "grocery")]
    }


def _results(
    tasks: list[dict[str, Array]], method: Method, shots: int
) -> Iterator[dict[str, float]]:
    for task in tasks:
        for case in tuned.cases(task, shots, DRAWS):
            before = (case.test.features @ task["head_weights"].T + task["head_bias"]).argmax(
                axis=1
            )
            after = method(task, case).argmax(axis=1)
            yield tuned.harm(before, after, case.test.labels, len(task["head_weights"]))


def _means(rows: Rows) -> Array:
    counts = np.bincount(rows.labels)
    return class_sums(rows.features, rows.labels, len(counts)) / np.maximum(counts, 1)[:, None]

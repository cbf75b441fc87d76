"""Merge, split and "unknown" on stored features, scored by scikit-learn's copy of the result."""

import argparse
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

import classgraft as cg
from benchmarks import tuned
from benchmarks.accuracy_dev import train_lbfgs
from benchmarks.paper.tables import print_table
from benchmarks.tasks import TEST_KNOWN, TEST_NEW, TRAIN, Rows, few_shot, halves, load_task
from classgraft.core.head import Array
from classgraft.core.unknown import threshold

DEVELOPED = (
    "cub/resnet50/attributes",
    "cub/dinov2s/names_siglip2",
    "grocery/resnet50/names_siglip2",
    "grocery/dinov2s/names_siglip2",
    "banking77/minilm/names_minilm",
)
HELD_BACK = (
    "aircraft/resnet50/names_siglip2",
    "aircraft/siglip2/names_siglip2",
    "cub/siglip2/names_siglip2",
    "grocery/siglip2/names_siglip2",
    "grocery/resnet50-adam/names_siglip2",
)
PAIRS, SHOTS, ASKED = 6, 3, 5


@dataclass(frozen=True, eq=False)
class Served:
    """A trained head with its data. `strangers` are of classes that it lacks."""

    title: str
    weights: Array
    bias: Array
    knowledge: Array
    train: Rows
    test: Rows
    strangers: Rows

    @property
    def names(self) -> Array:
        return np.array([f"kind {number:03}" for number in range(len(self.weights))])


def opened(weights: Array, bias: Array, names: Array, knowledge: Array) -> cg.Classifier:
    estimator = LogisticRegression()
    estimator.classes_, estimator.n_features_in_ = names, weights.shape[1]
    if len(names) == 2:
        weights, bias = np.diff(weights, axis=0), np.diff(bias)
    estimator.coef_, estimator.intercept_ = weights, bias
    return cg.load(estimator, knowledge=knowledge)


def answers(model: cg.Classifier, rows: Rows) -> Array:
    return model.native().predict(rows.features)


def accuracy(given: Array, truth: Array) -> float:
    return 100 * float(np.mean([np.mean(given[truth == name] == name) for name in set(truth)]))


def merge(task: Served) -> Iterator[dict[str, float]]:
    model = opened(task.weights, task.bias, task.names, task.knowledge)
    before = answers(model, task.test)
    for draw in range(PAIRS):
        pair = np.random.default_rng(draw).choice(task.names, 2, replace=False).tolist()
        after = answers(model.merge(pair, into="merged"), task.test)
        same = after == np.where(np.isin(before, pair), "merged", before)
        yield {"Top answers kept": 100 * same.mean()}


def split(task: Served) -> Iterator[dict[str, float]]:
    """The last layer is trained with two random classes as one, and that class is split."""
    train = task.train[np.random.default_rng(0).permutation(len(task.train))[:3000]]
    names, truth = task.names, task.names[task.test.labels]
    for draw in range(PAIRS):
        random = np.random.default_rng(draw)
        pair = np.sort(random.choice(np.unique(task.test.labels), 2, replace=False))
        parent_of = np.where(np.arange(len(names)) == pair[1], pair[0], np.arange(len(names)))
        kept, numbers = np.unique(parent_of, return_inverse=True)
        head = train_lbfgs(Rows(train.features, numbers[train.labels], train.lines), 1e-4)
        knowledge = np.stack([task.knowledge[parent_of == row].mean(axis=0) for row in kept])
        model = opened(*head, np.where(kept == pair[0], "parent", names[kept]), knowledge)
        picks = [random.permutation(np.flatnonzero(train.labels == c))[:SHOTS] for c in pair]
        examples, others = train[np.concatenate(picks)], train[~np.isin(train.labels, pair)]

        by_names = model.split("parent", {names[c]: task.knowledge[c] for c in pair})
        taught = by_names.refine(examples.features, names[examples.labels])
        weights, bias = train_lbfgs(others + examples, 1e-4, balanced=True)
        retrained = names[(task.test.features @ weights.T + bias).argmax(axis=1)]

        own, before = np.isin(task.test.labels, pair), answers(model, task.test)
        after, was = answers(taught, task.test), accuracy(before[~own], truth[~own])
        as_children = np.where(before == "parent", truth, before)
        yield {
            "Parent": accuracy(as_children[own], truth[own]),
            "Names alone": accuracy(answers(by_names, task.test)[own], truth[own]),
            "3 examples": accuracy(after[own], truth[own]),
            "Others lose": was - accuracy(after[~own], truth[~own]),
            "Retrained": accuracy(retrained[own], truth[own]),
            "Others lose, retrained": was - accuracy(retrained[~own], truth[~own]),
        }


def unknown(task: Served) -> Iterator[dict[str, float]]:
    """Half of the test rows set both thresholds by one rule, and the rest measure the loss."""
    names, model = task.names, opened(task.weights, task.bias, task.names, task.knowledge)
    for draw in range(20 if len(task.test) < 300 else 6):
        given, fresh = halves(task.test, draw)
        truth, before = names[fresh.labels], answers(model, fresh)

        def loss(after: Array, truth: Array = truth, before: Array = before) -> float:
            return accuracy(before, truth) - accuracy(after, truth)

        def sureness(rows: Rows) -> Array:
            return softmax(model.scores(rows.features).astype(float), axis=1).max(axis=1)

        def best(rows: Rows) -> Array:
            return model.scores(rows.features).argmax(axis=1)

        guarded = model.add_unknown(given.features, names[given.labels], max_known_loss=ASKED)
        lost, sure = loss(answers(guarded, fresh)), sureness(fresh)
        cut = threshold(sureness(given), given.labels, best(given), ASKED / 100)

        examples, rest = few_shot(task.strangers, 2, draw, aside=2)
        kinds = np.random.default_rng(draw).permutation(np.unique(rest.labels))[:5]
        taught = guarded.refine(examples.features[np.isin(examples.labels, kinds)], "unknown")
        gains = 100.0 * (answers(taught, rest) == "unknown") - 100 * (
            answers(guarded, rest) == "unknown"
        )
        by_training = model.add_unknown(task.train.features, names[task.train.labels])
        yield {
            "Loss": lost,
            "Caught": 100 * np.mean(answers(guarded, task.strangers) == "unknown"),
            "Loss by probability": loss(np.where(sure < cut, "", before)),
            "Caught by probability": 100 * np.mean(sureness(task.strangers) < cut),
            "Loss, taught": loss(answers(taught, fresh)),
            "Gain, taught classes": gains[np.isin(rest.labels, kinds)].mean(),
            "Gain, other classes": gains[~np.isin(rest.labels, kinds)].mean(),
            "Loss, set on training rows": loss(answers(by_training, fresh)),
        }


def tasks(data: Path, held_back: bool) -> Iterator[Served]:
    for path in [] if held_back else sorted(data.glob("tuned/*.npz")):
        stored = tuned.stored(path)
        rows = Rows(stored["features"], stored["labels"].astype(int), stored["labels"])
        weights, parts = stored["head_weights"], (TRAIN, TEST_KNOWN, TEST_NEW)
        knowledge = stored.get("name_features", stored["knowledge"])[: len(weights)]
        splits = (rows[stored["split"] == part] for part in parts)
        yield Served(f"tuned/{path.stem}", weights, stored["head_bias"], knowledge, *splits)
    for name in HELD_BACK if held_back else DEVELOPED:
        task = load_task(data, name)
        splits = task.train, task.test_known, task.test_new
        knowledge = task.knowledge[: task.n_known]
        yield Served(name.rpartition("/")[0], task.weights, task.bias, knowledge, *splits)


def main() -> None:
    parts = {"merge": merge, "split": split, "unknown": unknown}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.edits", description=__doc__)
    parser.add_argument("data", type=Path, help="the data folder")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="parts to run")
    parser.add_argument("--held-back", action="store_true", help="tasks not used in development")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in arguments.only:
        table = {}
        for task in tasks(arguments.data, arguments.held_back):
            figures = defaultdict(list)
            for result in parts[part](task):
                for name, value in result.items():
                    figures[name].append(value)
            table[task.title] = np.mean(list(figures.values()), axis=1)
        table["Mean"] = np.mean(list(table.values()), axis=0)
        print_table([part, *figures], ([title, *row.tolist()] for title, row in table.items()))


if __name__ == "__main__":
    main()

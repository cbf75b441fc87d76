"""Heads that no softmax trained, or that have been tampered with."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from sklearn import linear_model, svm
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import classgraft as cg
from benchmarks.accuracy.bench import Bench, averaged, refined
from benchmarks.paper.tables import print_table
from benchmarks.tasks import DRAWS, Task, few_shot
from benchmarks.tuned import harm

ESTIMATORS = (
    linear_model.LogisticRegression(),
    linear_model.RidgeClassifier(),
    linear_model.SGDClassifier(random_state=0),
    linear_model.Perceptron(),
    svm.LinearSVC(),
    LinearDiscriminantAnalysis(),
)


def any_head(bench: Bench) -> None:
    """On banking77 the names are inputs too, and show the scale. On grocery nothing does."""
    for name in "banking77/minilm/names_minilm", "grocery/dinov2s/names_siglip2":
        task, table = bench.task(name), []
        for title, model in _heads(task):
            cells = [_added(model, task, n, shots) for n in (1, len(task.new)) for shots in (0, 4)]
            table.append([title, *cells])
        header = [f"{n} added, {shots} examples" for n in (1, len(task.new)) for shots in (0, 4)]
        print_table([f"{name}: found (loss)", *header], table)


def _heads(task: Task) -> Iterator[tuple[str, cg.Classifier]]:
    known, train = list(task.known), task.train
    for estimator in ESTIMATORS:
        fitted = estimator.fit(train.features, train.labels)
        yield type(estimator).__name__, cg.load(fitted, classes=known, knowledge=task.known)
    off = task.bias - 100 * (np.arange(len(known)) == 0)
    for title, weights, bias in [
        ("Softmax", task.weights, task.bias),
        ("Softmax times 0.25", task.weights / 4, task.bias / 4),
        ("Softmax times 4", task.weights * 4, task.bias * 4),
        ("Softmax, one bias at -100", task.weights, off),
    ]:
        yield title, cg.from_head(weights, bias, known, knowledge=task.known)


def _added(model: cg.Classifier, task: Task, count: int, shots: int) -> str:
    """With a `count` of 1, the figure is the mean over the first five new classes."""
    results, n_known = [], task.n_known
    for first in range(n_known, n_known + (5 if count == 1 else 1)):
        rows = task.test_new[np.isin(task.test_new.labels, range(first, first + count))]
        names = task.classes[first : first + count]
        grown = model.add({name: task.new[name] for name in names})
        for draw in range(DRAWS if shots else 1):
            examples, rest = few_shot(rows, shots, draw)
            test = task.test_known + replace(rest, labels=rest.labels - first + n_known)
            logits = refined(grown, task, examples).scores(test.features)
            before, after = logits[:, :n_known].argmax(axis=1), logits.argmax(axis=1)
            results.append(harm(before, after, test.labels, n_known))
    return "{new:.0f} ({loss:.1f})".format(**averaged(results))

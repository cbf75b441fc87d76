"""Tasks as classifiers, and their figures."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

import classgraft as cg
from benchmarks.accuracy_dev import load_dev_task
from benchmarks.tasks import DRAWS, Rows, Task, few_shot, figures, load_task

Figures = dict[str, float]

#: A task for each pair of a data set and a backbone.
MAIN_TASKS = (
    "imagenet+cub/resnet50/names_siglip2",
    "cub/resnet50/attributes",
    "cub/siglip2/names_siglip2",
    "cub/dinov2s/attributes",
    "grocery/resnet50/names_siglip2",
    "grocery/siglip2/names_siglip2",
    "banking77/minilm/names_minilm",
)


@dataclass(frozen=True)
class Bench:
    data: Path
    fold: int | None
    heads: Path

    def task(self, name: str) -> Task:
        return _task(self, name)


@lru_cache(3)
def _task(bench: Bench, name: str) -> Task:
    if bench.fold is None:
        return load_task(bench.data, name)
    return load_dev_task(bench.data, name, bench.fold, bench.heads)


@lru_cache(2)
def base(task: Task, start: str) -> cg.Classifier:
    """The classifier of the known classes, from the stored `head` or by `fit`."""
    if start == "head":
        return cg.from_head(task.weights, task.bias, list(task.known), knowledge=task.known)
    features, labels = task.train.features, task.names(task.train)
    return cg.fit(features, labels, knowledge=task.known, shared_space=task.shared_space)


def starts(task: Task) -> list[str]:
    return ["head", "fit"] if len(task.train) else ["head"]


def refined(model: cg.Classifier, task: Task, examples: Rows, **how: str) -> cg.Classifier:
    return model.refine(examples.features, task.names(examples), **how) if len(examples) else model


def logits(model: cg.Classifier, task: Task, rows: Rows) -> np.ndarray:
    """Scores, with the columns in the task's order."""
    columns = {name: column for column, name in enumerate(model.classes)}
    return model.scores(rows.features)[:, [columns[c] for c in task.classes if c in columns]]


def scored(model: cg.Classifier, task: Task, rows: Rows) -> Figures:
    return figures(logits(model, task, rows), rows.labels, task.n_known)


def averaged(results: Iterable[Figures]) -> Figures:
    results = list(results)
    return {key: float(np.mean([result[key] for result in results])) for key in results[0]}


def over_draws(
    task: Task, shots: int, score: Callable[[Rows, Rows], Figures], aside: int = 4
) -> Figures:
    """The mean of `score(examples, test rows)` over the draws."""
    draws = (few_shot(task.test_new, shots, draw, aside) for draw in range(DRAWS))
    return averaged(score(examples, task.test_known + rest) for examples, rest in draws)


def with_shots(model: cg.Classifier, task: Task, shots: int, aside: int = 4) -> Figures:
    def score(examples: Rows, test: Rows) -> Figures:
        return scored(refined(model, task, examples), task, test)

    return over_draws(task, shots, score, aside)

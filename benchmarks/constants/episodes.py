"""Evidence with test inputs, scored again only when a constant that it used has changed."""

import csv
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from benchmarks import tuned
from benchmarks.accuracy.heads import ESTIMATORS
from benchmarks.tasks import DRAWS, Rows, accuracy, few_shot, halves, load_task
from classgraft.core.auto import constants
from classgraft.core.auto.frame import Frame
from classgraft.core.auto.grafting import graft_in, with_pool_sorted
from classgraft.core.auto.prior import Prior
from classgraft.core.auto.sample import Sample
from classgraft.core.evidence import Evidence, Examples, Space
from classgraft.core.fitting import fit_head
from classgraft.core.head import Array, Head, Transform

OTHER_HEADS = (
    "banking77/minilm/names_minilm",
    "grocery/dinov2s/names_siglip2",
    "cub/resnet50/names_siglip2",
    "imagenet+grocery/resnet50/names_siglip2",
)

_read: set[str] = set()


class _Watched(ModuleType):
    def __getattribute__(self, name: str) -> Any:
        _read.add(name)
        return super().__getattribute__(name)


def remembered(compute: Callable[[], Any], *, most: int = 10**6) -> Callable[[], Any]:
    """Keep the `most` latest results of `compute`, by the values of the constants that it read."""
    results: list[tuple[dict[str, float], Any]] = []
    values = vars(constants)

    def recall() -> Any:
        constants.__class__ = _Watched
        for used, result in reversed(results):
            if all(values[name] == value for name, value in used.items()):
                _read.update(used)
                return result
        outer = set(_read)
        _read.clear()
        result = compute()
        results.append(({name: values[name] for name in _read if name.isupper()}, result))
        del results[:-most]
        _read.update(outer)
        return result

    return recall


def priors(evidence: Evidence) -> Callable[[], tuple[Frame, Prior]]:
    def compute() -> tuple[Frame, Prior]:
        frame = Frame.of(evidence)
        return frame, Prior.of(frame, evidence)

    return remembered(compute, most=2)


class Episode:
    """`figures()` scores the method on `test`. Episodes of one `cell` are averaged."""

    def __init__(self, cell: tuple, evidence: Evidence, test: Rows, start: Callable) -> None:
        self.cell, self.evidence, self.test, self.start = cell, evidence, test, start
        logits = evidence.head.logits(test.features)
        self.leads, self.before = logits.max(axis=1), logits.argmax(axis=1)
        self.figures = remembered(self._scored)

    def _scored(self) -> dict[str, float]:
        (frame, prior), labels = self.start(), self.test.labels
        sample = with_pool_sorted(frame, prior, Sample.of(frame, self.evidence))
        grafts, n_known = graft_in(frame, prior, sample), len(frame.head)
        logits = self.test.features @ grafts.weights.T + grafts.bias
        best, is_new = n_known + logits.argmax(axis=1), labels >= n_known
        after = np.where(logits.max(axis=1) > self.leads, best, self.before)
        figures = tuned.harm(self.before, after, labels, n_known)
        return figures | {"new_only": accuracy(best[is_new], labels[is_new])}


def on_tuned(
    path: Path, kind: str, draws: int, groups: Sequence[Sequence[int]] = tuned.CASES
) -> Iterator[Episode]:
    """Cells are (kind, old data, shots), where old data is none, labelled or unlabelled."""
    task = tuned.stored(path)
    head = Head(task["head_weights"], task["head_bias"])
    n_known, nothing = len(head), Examples.none(head.width)
    sentences, knowledge = task.get("sentences"), task.get("name_features", task["knowledge"])
    for shots in tuned.SHOTS if groups is tuned.CASES else (0, 4):
        for case in tuned.cases(task, shots, draws, groups):
            known, new = np.split(knowledge[case.classes], [n_known])
            evidence = Evidence(
                head,
                (Space(known, new, np.arange(len(new))),),
                _examples(case.examples),
                nothing,
                crops=_stacked(task["crops"][case.examples.lines]) if "crops" in task else None,
                sentences=None if sentences is None else _stacked(sentences[case.classes]),
                drawings=Examples(task["drawn"], task["drawn_labels"]) if "drawn" in task else None,
            )
            start = priors(evidence)
            for old, each in {
                "none": evidence,
                "labelled": replace(evidence, examples=_examples(case.examples + case.old)),
                "unlabelled": replace(evidence, pool=case.old.features),
            }.items():
                if old != "unlabelled" or shots in (0, 4):
                    yield Episode((kind, old, shots), each, case.test, start)


def on_floors(data: Path) -> Iterator[tuple[Episode, dict[str, str]]]:
    """One draw of each row of floors.csv, with that row. Cells are ("floor", line number)."""
    with (data / "floors.csv").open(encoding="utf-8", newline="") as file:
        floors = list(csv.DictReader(file))
    last = None
    for line, floor in enumerate(floors):
        if last != (last := (floor["task"], floor["start"])):
            task = load_task(data, floor["task"])
            transform, head, stats = Transform(), Head(task.weights, task.bias), None
            if floor["start"] == "fit":
                train = task.train
                transform, head, stats = fit_head(train.features, train.labels, task.n_known)
            known, new = (
                replace(r, features=transform(r.features)) for r in (task.test_known, task.test_new)
            )
            vectors = np.split(task.knowledge, [task.n_known])
            space = Space(*vectors, np.arange(len(task.new)), task.shared_space and bool(stats))
            nothing = Examples.none(head.width)
            bare = Evidence(head, (space,), nothing, nothing, stats)
            start = priors(bare)
        evidence, test = bare, known + new
        if floor["unlabelled"] == "yes":
            pool, test = halves(test)
            evidence = replace(bare, pool=pool.features)
        elif shots := int(floor["shots"]):
            examples, rest = few_shot(new, shots, line % DRAWS)
            evidence, test = replace(bare, examples=_examples(examples)), known + rest
        yield Episode(("floor", line), evidence, test, start), floor


def on_other_heads(data: Path) -> Iterator[Episode]:
    """One class and all, on heads of other kinds. Cells are (task, head, added, shots)."""
    for name in OTHER_HEADS:
        task = load_task(data, name)
        n_known, heads = task.n_known, {"softmax": Head(task.weights, task.bias)}
        for estimator in ESTIMATORS if task.weights.shape[1] < 1000 else ():
            estimator.fit(task.train.features, task.train.labels)
            rows = (np.float32(part) for part in (estimator.coef_, estimator.intercept_))
            heads[type(estimator).__name__] = Head(*rows, of_network=False)
        groups = [[n] for n in range(3)] + [list(range(len(task.new)))]
        for (title, head), group in product(heads.items(), groups):
            rows = task.test_new[np.isin(task.test_new.labels - n_known, group)]
            rows = replace(rows, labels=rows.labels - group[0])
            space = Space(
                task.knowledge[:n_known], task.knowledge[n_known:][group], np.arange(len(group))
            )
            bare = Evidence(head, (space,), *[Examples.none(head.width)] * 2)
            start = priors(bare)
            for shots in 0, 1, 4:
                examples, rest = few_shot(rows, shots, group[0])
                evidence = replace(bare, examples=_examples(examples))
                yield Episode(
                    (name, title, len(group), shots), evidence, task.test_known + rest, start
                )


def _examples(rows: Rows) -> Examples:
    return Examples(rows.features, rows.labels)


def _stacked(features: Array) -> Examples:
    """Label (n, each, features), or (n, features), by the first axis."""
    rows = features.reshape(-1, features.shape[-1])
    return Examples(rows, np.arange(len(features)).repeat(len(rows) // max(len(features), 1)))

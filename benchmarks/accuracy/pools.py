"""Unlabelled inputs: pools that are mostly background, and pools that a teacher sorts."""

from dataclasses import replace

import numpy as np

import classgraft as cg
from benchmarks.accuracy.bench import Bench, base, refined, scored
from benchmarks.paper.tables import print_table
from benchmarks.tasks import Task, accuracy, few_shot, halves
from classgraft.core.head import unit


def background(bench: Bench) -> None:
    table = []
    for name, start in (
        ("imagenet+cub/resnet50/names_siglip2", "head"),
        ("cub/resnet50/names_siglip2", "head"),
        ("cub/resnet50/names_siglip2", "fit"),
        ("grocery/resnet50/names_siglip2", "head"),
        ("grocery/resnet50/names_siglip2", "fit"),
    ):
        task = bench.task(name)
        for shots in 0, 4:
            results = [_rare(task, start, task.n_known + c, shots) for c in range(10)]
            cells = ["{:.0f} / {:.1f} / {:.0f}".format(*r) for r in 100 * np.mean(results, axis=0)]
            table.append([name, start, shots, *cells])
    header = ["Found / taken / precision", "Start", "Examples", "No pool", "Absent", "One present"]
    print_table(header, table)


def _rare(task: Task, start: str, label: int, shots: int) -> list[list[float]]:
    """One class, added alone. The background holds known classes, and the new ones not added."""
    name, is_own = task.classes[label], task.test_new.labels == label
    examples, own = few_shot(task.test_new[is_own], shots, draw=0)
    others = task.test_new[~is_own]
    pool, test = halves(
        task.test_known + others[:: max(1, 4 * len(others) // len(task.test_known))]
    )
    planted = max(1, round(len(pool) / 1000))
    test = test + own[planted:]
    model = refined(base(task, start).add({name: task.knowledge[label]}), task, examples)
    pooled = [model.refine(unlabelled=rows.features) for rows in (pool, pool + own[:planted])]
    results = []
    for each in model, *pooled:
        won = each.scores(test.features).argmax(axis=1) == task.n_known
        hits = [test.labels[match.position] for match in each.search(name, test.features, top=20)]
        found, taken = won[test.labels == label], won[test.labels < task.n_known]
        results.append([found.mean(), taken.mean(), np.mean(np.equal(hits, label))])
    return results


def teacher(bench: Bench) -> None:
    table = []
    for source in "cub", "grocery":
        task = bench.task(f"imagenet+{source}/resnet50/names_siglip2")
        seen = bench.task(f"{source}/siglip2/names_siglip2").test_new
        # The teacher's features cover only some of the images.
        places = {line: place for place, line in enumerate(seen.lines)}
        rows = task.test_new[np.isin(task.test_new.lines, seen.lines)]
        views = replace(rows, features=seen.features[[places[line] for line in rows.lines]])
        (pool, test), (pool_views, test_views) = halves(rows), halves(views)

        model, texts = base(task, "head").add(task.new), task.known | task.new
        taught = model.refine(
            unlabelled=pool.features, teacher=cg.Teacher(pool_views.features, texts)
        )
        models = model, model.refine(unlabelled=pool.features), taught
        matches = test_views.features @ unit(task.knowledge[task.n_known :]).T
        own = accuracy(task.n_known + matches.argmax(axis=1), test.labels)
        results = [scored(each, task, task.test_known + test) for each in models]
        table.append([task.name, *(f"{r['new_only']:.1f} / {r['all']:.1f}" for r in results), own])
    print_table(
        ["new_only / all", "Names", "Pool", "Pool and teacher", "The teacher itself"], table
    )


def absent_classes(bench: Bench) -> None:
    """The pool holds known classes alone: the training rows that the teacher has seen."""
    table = []
    for name in "cub/resnet50", "cub/dinov2s", "grocery/resnet50", "grocery/dinov2s":
        task = bench.task(f"{name}/names_siglip2")
        seen = bench.task(f"{name.split('/')[0]}/siglip2/names_siglip2").train
        places = {line: place for place, line in enumerate(seen.lines)}
        pool = task.train[np.isin(task.train.lines, seen.lines)]
        views = seen.features[[places[line] for line in pool.lines]]
        model, teacher = base(task, "head").add(task.new), cg.Teacher(views, task.known | task.new)
        pooled = (model.refine(unlabelled=pool.features, teacher=t) for t in (None, teacher))
        results = [scored(each, task, task.test) for each in (model, *pooled)]
        table.append([name, *(f"{r['new_only']:.1f} / {r['all']:.1f}" for r in results)])
    print_table(["new_only / all", "Names", "Pool", "Pool and teacher"], table)

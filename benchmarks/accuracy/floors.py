"""The standard figures: against the baseline in floors.csv, and as evidence grows."""

import csv
from dataclasses import replace

import numpy as np

from benchmarks.accuracy.bench import MAIN_TASKS, Bench, base, refined, scored, starts, with_shots
from benchmarks.paper.tables import print_table
from benchmarks.tasks import halves
from classgraft.core.auto import blend_words
from classgraft.core.head import unit

FIGURES = ("new_only", "harmonic", "all")
SHOTS = (0, 1, 2, 4, 8, 16)


def every_row(bench: Bench) -> None:
    with (bench.data / "floors.csv").open(encoding="utf-8", newline="") as file:
        floors = list(csv.DictReader(file))
    table, gains, changes, bare = [], [], [], []
    for floor in floors:
        task, shots = bench.task(floor["task"]), int(floor["shots"])
        model = base(task, floor["start"]).add(task.new)
        if floor["unlabelled"] == "yes":
            pool, test = halves(task.test)
            result, evidence = scored(model.refine(unlabelled=pool.features), task, test), "pool"
        else:
            result = with_shots(model, task, shots) if shots else scored(model, task, task.test)
            evidence = str(shots)
        gains.append(np.mean([result[figure] - float(floor[figure]) for figure in FIGURES]))
        changes.append(result["all"] - result["all_before"])
        bare.append(floor["start"] == "head" and not shots)
        row = [task.name, floor["start"], evidence, *(result[figure] for figure in FIGURES)]
        table.append([*row, changes[-1], gains[-1]])
    print_table(["Task", "Start", "Examples", *FIGURES, "Change in all", "Gain"], table)
    summary = []
    for name, rows in ("All", slice(None)), ("`head`, no examples", np.array(bare)):
        gain, change = np.array(gains)[rows], np.array(changes)[rows]
        summary.append([name, len(gain), gain.mean(), gain.min(), change.min()])
    print_table(["Rows", "Count", "Mean gain", "Worst gain", "Worst change in all"], summary)


def more_examples(bench: Bench) -> None:
    table = []
    for name in (*MAIN_TASKS, "cub/resnet50-adam/attributes"):
        task = bench.task(name)
        for start in ["head"] if "adam" in name else starts(task):
            model = base(task, start).add(task.new)
            results = [with_shots(model, task, shots, max(SHOTS)) for shots in SHOTS]
            table.append([name, start, *(f"{r['harmonic']:.1f} / {r['all']:.1f}" for r in results)])
    print_table(["harmonic / all", "Start", *map(str, SHOTS)], table)


def head_with_own_data(bench: Bench) -> None:
    table = []
    for name in (*MAIN_TASKS[1:], "cub/resnet50/names_siglip2", "cub/resnet50-adam/attributes"):
        task = bench.task(name)
        head, fitted = (base(task, start).add(task.new) for start in ("head", "fit"))
        results = [
            scored(m, task, task.test) for m in (head, refined(head, task, task.train), fitted)
        ]
        table.append([name, *(f"{r['new_only']:.1f} / {r['all']:.1f}" for r in results)])
    print_table(["new_only / all", "head", "head and training rows", "fit"], table)


def descriptions(bench: Bench) -> None:
    """The stored vectors are blended as `add` blends the ones that it embeds."""
    table = []
    for name in (
        "imagenet/resnet50",
        "cub/resnet50",
        "cub/dinov2s",
        "grocery/resnet50",
        "grocery/dinov2s",
    ):
        task = bench.task(f"{name}/names_siglip2")
        names, n_known = unit(task.knowledge), task.n_known
        blended = blend_words(names, unit(bench.task(f"{name}/descriptions_siglip2").knowledge))
        row = []
        for knowledge in names, np.concatenate([names[:n_known], blended[n_known:]]), blended:
            described = replace(task, knowledge=knowledge)
            result = scored(base(described, "head").add(described.new), task, task.test)
            row.append(np.mean([result[figure] for figure in FIGURES]))
        table.append([name, *row])
    table.append(["Mean", *np.mean([row[1:] for row in table], axis=0)])
    print_table(["Mean of three figures", "Names", "New ones described", "All described"], table)

"""The usual few-shot methods, on the same draws as ours.

Where a peer has a setting, each figure takes the setting that is best on the test rows.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from benchmarks.accuracy.bench import (
    MAIN_TASKS,
    Bench,
    Figures,
    base,
    logits,
    over_draws,
    refined,
    starts,
    with_shots,
)
from benchmarks.accuracy_dev import train_lbfgs
from benchmarks.paper.tables import print_table
from benchmarks.tasks import Rows, Task, few_shot, figures
from classgraft.core.head import Array, unit
from classgraft.core.rows import class_sums

SHOTS = (1, 2, 4, 8)
#: Given examples and test rows, a peer yields logits for all classes, once per setting.
Peer = Callable[[Task, Rows, Rows], Iterator[Array]]


def paper(task: Task, examples: Rows, test: Rows) -> Iterator[Array]:
    model = base(task, "head").add(task.new, method="paper")
    yield logits(refined(model, task, examples, method="paper"), task, test)


def nearest_mean(task: Task, examples: Rows, test: Rows) -> Iterator[Array]:
    """On raw features by distance, and on centred ones by cosine."""
    rows = task.train + examples
    counts = np.bincount(rows.labels, minlength=len(task.classes))
    means = class_sums(rows.features, rows.labels, len(counts)) / np.maximum(counts, 1)[:, None]
    centre, missing = rows.features.mean(axis=0), np.where(counts, 0, -1e9)
    means = means.astype(np.float32)
    yield test.features @ means.T - np.square(means).sum(axis=1) / 2 + missing
    yield (test.features - centre) @ unit(means - centre).T + missing


def imprinting(task: Task, examples: Rows, test: Rows) -> Iterator[Array]:
    """Unit-length example means as rows, beside the head's own rows at unit length."""
    sums = class_sums(unit(examples.features), examples.labels - task.n_known, len(task.new))
    for length in 0.25, 0.5, 1:
        yield test.features @ np.concatenate([unit(task.weights), length * unit(sums)]).T


def regression(task: Task, examples: Rows, test: Rows, anchor: float = 0) -> Iterator[Array]:
    """Logistic regression with balanced classes: among the new ones, then among all.

    With an `anchor`, it learns a correction to zero-shot logits of that scale.
    """
    n_known, texts = task.n_known, anchor * unit(task.knowledge)

    def trained(rows: Rows, first: int, decay: float) -> Array:
        start = [unit(r.features) @ texts[first:].T if anchor else 0 for r in (rows, test)]
        renumbered = Rows(rows.features, rows.labels - first, rows.lines)
        weights, bias = train_lbfgs(renumbered, decay, balanced=True, start=start[0])
        scores = test.features @ weights.T.astype(np.float32) + bias + start[1]
        return np.pad(scores, [(0, 0), (first, 0)], constant_values=-1e9)

    for decay in 1e-4, 3e-3, 1e-1:
        yield trained(examples, n_known, decay)
    if len(task.train):
        yield trained(few_shot(task.train, 16, draw=0)[0] + examples, 0, 3e-3)


def zero_shot(task: Task, _: Rows, test: Rows) -> Iterator[Array]:
    yield test.features @ unit(task.knowledge).T


def _best(peer: Peer, task: Task, shots: int) -> Figures:
    def score(examples: Rows, test: Rows) -> Figures:
        results = [figures(s, test.labels, task.n_known) for s in peer(task, examples, test)]
        return {f"{name} {n}": r[name] for n, r in enumerate(results) for name in r}

    means = over_draws(task, shots, score, max(SHOTS))
    return {
        name: max(value for key, value in means.items() if key.split()[0] == name)
        for name in ("new_only", "harmonic")
    }


def _to_match(ours: float, theirs: list[float]) -> str:
    """How many examples reach `ours`, between the numbers that were measured."""
    theirs = np.maximum.accumulate(theirs).tolist()
    if ours > theirs[-1]:
        return f"over {SHOTS[-1]}"
    if ours < theirs[0]:
        return "1 beats us"
    return f"{2 ** np.interp(ours, theirs, np.log2(SHOTS)):.1f}"


def beside_ours(bench: Bench) -> None:
    table, needs = [], []
    for name in MAIN_TASKS:
        task = bench.task(name)
        peers: dict[str, Peer] = {
            "paper": paper,
            "logistic regression": regression,
            "nearest class mean": nearest_mean,
            "imprinting": imprinting,
        }
        if task.shared_space:
            probe = partial(regression, anchor=100 if "siglip2" in name else 20)
            peers |= {"zero-shot": zero_shot, "text-anchored probe": probe}
        theirs = {key: [_best(peer, task, n) for n in SHOTS] for key, peer in peers.items()}
        ours = {}
        for start in starts(task):
            model = base(task, start).add(task.new)
            ours[f"ours, {start}"] = [with_shots(model, task, n, max(SHOTS)) for n in SHOTS]
        for key, results in (ours | theirs).items():
            cells = [f"{r['new_only']:.1f} / {r['harmonic']:.1f}" for r in results]
            table.append([name, key, *cells])
        for key, (one, *_) in ours.items():
            row = [name, key]
            for figure in "new_only", "harmonic":
                best = np.max([[r[figure] for r in results] for results in theirs.values()], axis=0)
                row.append(_to_match(one[figure], best))
            needs.append(row)
    print_table(["new_only / harmonic", "Method", *map(str, SHOTS)], table)
    print_table(["Examples to match our one", "Start", "new_only", "harmonic"], needs)

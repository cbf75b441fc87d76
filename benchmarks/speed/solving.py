"""The Lasso of 100 new ImageNet names on the other 900."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np

import classgraft as cg
from benchmarks.speed.measuring import Bench, side_by_side, table, timed
from benchmarks.tasks import load_task
from classgraft.core.head import unit
from classgraft.core.lasso import lasso as our_lasso

ALPHA = 1e-5


def lasso(bench: Bench) -> None:
    """Each peer gets the loosest tolerance at which every objective is within 0.1% of the best."""
    import celer
    import skglm
    from sklearn.linear_model import Lasso

    task = load_task(bench.data, "imagenet/resnet50/names_siglip2")
    vectors = unit(task.knowledge.astype(np.float64))
    known, new = vectors[: task.n_known], vectors[task.n_known :][: bench.count(100)]
    design = np.asfortranarray(known.T)

    def objectives(mix: np.ndarray) -> np.ndarray:
        return (new - mix @ known).var(axis=1) / 2 + ALPHA * np.abs(mix).sum(axis=1)

    def all_at_once(tol: float) -> np.ndarray:
        return Lasso(ALPHA, precompute=True, tol=tol, max_iter=10**5).fit(design, new.T).coef_

    def one_by_one(solver: type, tol: float) -> np.ndarray:
        return np.array([solver(ALPHA, tol=tol).fit(design, vector).coef_ for vector in new])

    peers = {
        "scikit-learn": (all_at_once, 2e-3),
        "celer": (partial(one_by_one, celer.Lasso), 4e-3),
        "skglm": (partial(one_by_one, skglm.Lasso), 4e-6),
    }
    ours, mix = timed(lambda: our_lasso(known, new, ALPHA), repeats=7)
    best, results = objectives(mix), [("classgraft", ours, objectives(mix))]
    with warnings.catch_warnings(action="ignore"):
        skglm.Lasso(ALPHA).fit(design, new[0])  # Its compilation is not timed.
        for name, (solve, loosest) in peers.items():
            for tol in loosest / 2 ** np.arange(12):
                seconds, mix = timed(partial(solve, tol))
                if (objectives(mix) <= 1.001 * best).all():
                    break
            seconds = min(seconds, timed(partial(solve, tol))[0])
            results.append((f"{name}, tol {tol:g}", seconds, objectives(mix)))
            best = np.minimum(best, objectives(mix))
    table(
        f"Lasso, {len(known)} known by {len(new)} new",
        ["Solver", "Seconds", "Worst objective over the best", "classgraft is faster by"],
        (
            [name, f"{seconds:.3f}", f"{(found / best - 1).max():.4%}", f"{seconds / ours:.1f}x"]
            for name, seconds, found in results
        ),
    )


def paper_add(bench: Bench) -> None:
    rows = []
    for knowledge in "descriptions_minilm", "names_siglip2":
        job = f"{str(bench.data)!r}, {knowledge!r}, {bench.count(100)}"
        calls = [f"time_add({job})", *(f"time_peer({job}, {bits})" for bits in (64, 32))]
        ours, *peers = (seconds for seconds, _ in side_by_side(bench, __name__, calls))
        rows.append([knowledge, f"{ours:.3f}", *(f"{s:.2f} ({s / ours:.0f}x)" for s in peers)])
    table(
        f'`add(method="paper")`, 900 known by {bench.count(100)} new, beside the default `Lasso`',
        ["Knowledge", "Seconds", "scikit-learn, float64", "scikit-learn, float32"],
        rows,
    )


def time_add(data: str, knowledge: str, n_new: int) -> float:
    task = load_task(Path(data), f"imagenet/resnet50/{knowledge}")
    vectors = list(zip(task.classes, task.knowledge, strict=True))
    known, new = dict(vectors[: task.n_known]), dict(vectors[task.n_known :][:n_new])
    model = cg.from_head(task.weights, task.bias, list(known), knowledge=known)
    our_lasso(np.eye(3), np.eye(3), ALPHA)  # Neither side's imports are timed.
    return timed(lambda: model.add(new, method="paper").weights)[0]


def time_peer(data: str, knowledge: str, n_new: int, bits: int) -> float:
    from sklearn.linear_model import Lasso

    task = load_task(Path(data), f"imagenet/resnet50/{knowledge}")
    vectors = unit(task.knowledge.astype(f"float{bits}"))
    known, new = vectors[: task.n_known], vectors[task.n_known :][:n_new]
    return timed(lambda: Lasso(ALPHA).fit(known.T, new.T))[0]

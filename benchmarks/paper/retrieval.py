"""Section 4.4: retrieve each kind of aircraft with a classifier that was trained without it."""

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import classgraft as cg
from benchmarks.paper import baselines, charts
from benchmarks.paper.tables import print_table
from benchmarks.tasks import Rows, load_task
from classgraft.core.accuracy import log_odds
from classgraft.core.head import Array, unit

DESCRIPTIONS = Path(__file__).with_name("aircraft_descriptions.csv")
FOLDS = 3
#: The averages of the paper's table 2: CLIP, and the paper's method.
PUBLISHED = {"names": (0.686, 0.785), "descriptions": (0.871, 0.905)}


def table_2(data: Path, folder: Path) -> None:
    task = load_task(data, "aircraft/siglip2/names_siglip2")
    with DESCRIPTIONS.open(encoding="utf-8", newline="") as file:
        written = {row["name"]: row["model_written_description"] for row in csv.DictReader(file)}
    described, scale = baselines.siglip_texts([f"{n}. {written[n]}" for n in task.classes])
    knowledge = {"names": unit(task.knowledge), "descriptions": described}
    rows = task.train + task.test
    folds = _folds(rows.labels)

    # Keyed by knowledge, method and ranking. Each holds every class's AUC in every fold.
    aucs = defaultdict(lambda: np.zeros((len(task.classes), FOLDS)))
    for query, name in enumerate(task.classes):
        for fold in range(FOLDS):
            train = rows[(rows.labels != query) & (folds != fold)]
            test = rows[(rows.labels == query) | (folds == fold)]
            base = cg.fit(train.features, task.names(train), method="paper")
            for kind, vectors in knowledge.items():
                model = base.add(dict(zip(task.classes, vectors, strict=True)), method="paper")
                for method, logits, column in (
                    ("ours", model.scores(test.features), model.classes.index(name)),
                    ("siglip", scale * unit(test.features) @ vectors.T, query),
                ):
                    for ranking, auc in _aucs(logits, column, test, query).items():
                        aucs[kind, method, ranking][query, fold] = auc
    means = {key: values.mean(axis=1) for key, values in aucs.items()}
    _print(means)

    panels = {}
    for kind, title in (("names", "From names"), ("descriptions", "From model-written text")):
        pairs = np.transpose([means[kind, method, "probability"] for method in ("ours", "siglip")])
        panels[title] = dict(zip(task.classes, pairs.tolist(), strict=True))
    charts.auc_by_class(folder / "paper-auc-by-class.svg", panels)
    ranked = [
        task.classes[query] for query in np.argsort(means["descriptions", "ours", "probability"])
    ]
    shown = {ranked[-1]: "the best", ranked[len(ranked) // 2]: "the median", ranked[0]: "the worst"}
    vectors = dict(zip(task.classes, described, strict=True))
    mixes = {}
    for name, note in shown.items():
        train = rows[rows.labels != task.classes.index(name)]
        base = cg.fit(train.features, task.names(train), method="paper")
        mixes[name, note] = base.add(vectors, method="paper").explain(name).terms
    charts.mixes(folder / "paper-aircraft-mixes.svg", mixes)


def _folds(labels: Array) -> Array:
    """Deal each class's images into the folds in turn, in a seeded order."""
    order = np.lexsort([np.random.default_rng(0).random(len(labels)), labels])
    return np.argsort(order) % FOLDS


def _aucs(logits: Array, column: int, test: Rows, query: int) -> dict[str, float]:
    """The paper does not say what it ranks by, so both readings are measured."""
    rankings = {"probability": log_odds(logits, column), "logit": logits[:, column]}
    return {name: roc_auc_score(test.labels == query, s) for name, s in rankings.items()}


def _print(means: dict[tuple[str, str, str], Array]) -> None:
    rows = []
    for kind, published in PUBLISHED.items():
        rows.append([kind, "published", *published, ""])
        for ranking in ("probability", "logit"):
            siglip, ours = (means[kind, method, ranking] for method in ("siglip", "ours"))
            wins = f"{np.sum(ours > siglip)} of {len(ours)}"
            rows.append([kind, f"ours, by {ranking}", siglip.mean(), ours.mean(), wins])
    print_table(["From", "Mean AUC", "CLIP or SigLIP 2", "Synthesized", "Classes won"], rows, 3)

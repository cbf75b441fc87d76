"""Three things that the paper states without measuring them."""

from dataclasses import replace
from pathlib import Path

import numpy as np

import classgraft as cg
from benchmarks.paper import charts
from benchmarks.paper.models import evaluated, synthesized
from benchmarks.paper.tables import print_table
from benchmarks.tasks import DRAWS, load_task
from classgraft.core.paper import DEFAULT_ALPHA

TASKS = {
    "cub, attributes": "cub/resnet50/attributes",
    "cub, descriptions": "cub/resnet50/descriptions_siglip2",
    "cub, names": "cub/resnet50/names_siglip2",
    "grocery, names": "grocery/resnet50/names_siglip2",
    "banking77, names": "banking77/minilm/names_minilm",
}
ALPHAS = (1e-7, 3e-7, 1e-6, 3e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3)
ATTRIBUTE_COUNTS = (10, 20, 40, 80, 160, 312)


def one_alpha_suits_all(data: Path, folder: Path) -> None:
    accuracies, terms, rows = {}, {}, []
    for title, name in TASKS.items():
        task = load_task(data, name)
        models = [synthesized(task, alpha=alpha) for alpha in ALPHAS]
        found = accuracies[title] = [evaluated(model, task).new_only for model in models]
        counts = terms[title] = [len(_weights(model)) / len(task.new) for model in models]
        usual, best = ALPHAS.index(DEFAULT_ALPHA), int(np.argmax(found))
        used = f"{counts[usual]:.0f} of {task.n_known}"
        alpha = f"{ALPHAS[best]:.0e}".replace("e-0", "e-")
        rows.append([title, found[usual], used, alpha, found[best], round(counts[best])])
    print_table(["Task", "At 1e-5", "Terms", "Best alpha", "At the best", "Terms"], rows)
    charts.alpha_sweep(folder / "paper-alpha.svg", ALPHAS, accuracies, terms, DEFAULT_ALPHA)


def negative_weights_are_essential(data: Path, _: Path) -> None:
    rows = []
    for title, name in TASKS.items():
        task = load_task(data, name)
        models = synthesized(task), synthesized(task, positive=True)
        signed, positive = (evaluated(model, task).new_only for model in models)
        negative = f"{np.mean(_weights(models[0]) < 0):.0%}"
        rows.append([title, negative, signed, positive, f"{positive - signed:+.1f}"])
    print_table(["Task", "Negative terms", "Signed", "Non-negative", "Change"], rows)


def it_is_extendable(data: Path, _: Path) -> None:
    """One trained head, with more and more of the attributes, in random orders."""
    task = load_task(data, TASKS["cub, attributes"])
    width = task.knowledge.shape[1]
    orders = [np.random.default_rng(draw).permutation(width) for draw in range(DRAWS)]
    cells = []
    for count in ATTRIBUTE_COUNTS:
        fewer = (replace(task, knowledge=task.knowledge[:, order[:count]]) for order in orders)
        found = [evaluated(synthesized(part), task).new_only for part in fewer]
        cells.append(f"{np.mean(found):.1f} ± {np.std(found, ddof=1):.1f}")
    print_table(["Attributes", *map(str, ATTRIBUTE_COUNTS)], [["`new_only`", *cells]])


def _weights(model: cg.Classifier) -> np.ndarray:
    return np.array([weight for name in model.added for _, weight in model.explain(name).terms])

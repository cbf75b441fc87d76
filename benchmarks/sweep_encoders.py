"""Compare text encoders by adding classes from their names.

Each quarter of a head's known classes is taken out in turn and added back by name, so the rows of
the new classes play no part in the choice of a default.

    python -m benchmarks.sweep_encoders DATA [--encoders MODEL...]
"""

import argparse
import warnings
from pathlib import Path

import numpy as np

import classgraft as cg
from benchmarks.tasks import Task, figures, load_task

TASKS = [
    "cub/resnet50/names_siglip2",
    "grocery/resnet50/names_siglip2",
    "banking77/minilm/names_minilm",
]
ENCODERS = [
    "google/siglip2-base-patch16-224",
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-MiniLM-L12-v2",
    "sentence-transformers/all-mpnet-base-v2",
]
FOLDS = 4


def held_out(task: Task, encoder: str) -> np.ndarray:
    """Return `new_only` and `harmonic`, averaged over the folds."""
    shuffled = np.random.default_rng(0).permutation(task.n_known)
    results = []
    for hidden in np.array_split(shuffled, FOLDS):
        kept = np.setdiff1d(shuffled, hidden)
        known, new = ([task.classes[row] for row in rows] for rows in (kept, hidden))
        model = cg.from_head(task.weights[kept], task.bias[kept], known, encoder=encoder).add(new)
        labels = np.argsort(np.r_[kept, hidden])[task.test_known.labels]
        scored = figures(model.scores(task.test_known.features), labels, len(kept))
        results.append([scored["new_only"], scored["harmonic"]])
    return np.mean(results, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--encoders", nargs="+", default=ENCODERS)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", cg.ClassgraftWarning)
    tasks = [load_task(arguments.data, name) for name in TASKS]
    print("| Encoder |", " | ".join(name.rpartition("/")[0] for name in TASKS), "|")
    for encoder in arguments.encoders:
        cells = ("{:.1f} / {:.1f}".format(*held_out(task, encoder)) for task in tasks)
        print(f"| `{encoder}` |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()

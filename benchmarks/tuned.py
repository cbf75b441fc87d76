"""Tasks on networks that were fine-tuned end to end, as stored features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.tasks import TEST_KNOWN, TRAIN, Rows
from classgraft.core.head import Array

SHOTS = (0, 1, 4, 16)
#: Each of the first three new classes alone, and the next three together.
CASES = ((0,), (1,), (2,), (3, 4, 5))


@dataclass(frozen=True, eq=False)
class Case:
    """Classes are numbered known first. `classes` gives their numbers in the task."""

    classes: Array
    old: Rows
    examples: Rows
    test: Rows


def stored(path: Path) -> dict[str, Array]:
    with np.load(path) as file:
        return {k: v.astype(np.float32) if v.dtype.kind == "f" else v for k, v in file.items()}


def cases(
    task: dict[str, Array], shots: int, draws: int, groups: Sequence[Sequence[int]] = CASES
) -> Iterator[Case]:
    """Set 16 rows of each added class aside, or half of under 32, and take the first `shots`."""
    n_known, labels = len(task["head_weights"]), task["labels"].astype(np.int64)
    for group in groups:
        classes = np.r_[np.arange(n_known), n_known + np.array(group)]
        numbers = np.full(labels.max() + 1, -1)
        numbers[classes] = np.arange(len(classes))
        rows = Rows(task["features"], numbers[labels], np.arange(len(labels)))
        for draw in range(draws):
            random = np.random.default_rng([draw, group[0]])
            orders = [random.permutation(np.flatnonzero(labels == c)) for c in classes[n_known:]]
            aside, rest = zip(*(np.split(o, [min(16, len(o) // 2)]) for o in orders), strict=True)
            examples = rows[np.concatenate([order[:shots] for order in aside])]
            test = rows[task["split"] == TEST_KNOWN] + rows[np.concatenate(rest)]
            yield Case(classes, rows[task["split"] == TRAIN], examples, test)


def harm(before: Array, after: Array, labels: Array, n_known: int) -> dict[str, float]:
    """Score the answers `after` classes were added, and what known classes lost by that."""
    counts = np.bincount(labels)
    was, now = (
        100 * np.bincount(labels, a == labels) / np.maximum(counts, 1) for a in (before, after)
    )
    tested = counts[:n_known] > 0
    losses, known, new = (
        (was - now)[:n_known][tested],
        now[:n_known][tested].mean(),
        now[n_known:].mean(),
    )
    return {
        "harmonic": 2 * known * new / max(known + new, 1e-9),
        "new": new,
        "loss": losses.mean(),
        "worst": losses.max(),
        "all": now[counts > 0].mean(),
        "all_before": was[counts > 0].mean(),
    }


def cell(figures: dict[str, float]) -> str:
    return "{harmonic:.1f} ({loss:.1f}, {worst:.0f})".format(**figures)

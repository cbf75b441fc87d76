"""What the constants are fitted to: accuracy, less a price on harm that is steep past a limit."""

import numpy as np

from benchmarks.tuned import SHOTS

Figures = dict[str, float]

#: By kind and old data: the `harmonic` wanted at each of SHOTS, and the most mean and worst loss.
TARGETS = {
    ("text", "none"): ((72, 83, 90, 93), 3, 30),
    ("text", "labelled"): ((72, 83, 89, 94), 1.5, 10),
    ("text", "unlabelled"): ((0, 0, 0, 0), 1.5, 100),
    ("images", "none"): ((55, 60, 76, 85), 5, 22),
    ("images", "labelled"): ((45, 63, 83, 93), 3.5, 12),
    ("images", "unlabelled"): ((0, 0, 0, 0), 3.5, 100),
    ("own text", "none"): ((70, 0, 0, 0), 5, 35),
    ("own text", "labelled"): ((0, 0, 0, 0), 2, 14),
    ("own text", "unlabelled"): ((0, 0, 0, 0), 2, 100),
    ("own images", "none"): ((0, 58, 80, 88), 3.5, 18),
    ("own images", "labelled"): ((0, 0, 0, 0), 3.5, 12),
    ("own images", "unlabelled"): ((0, 0, 0, 0), 3.5, 100),
}


def of_fine_tuned(cell: tuple[str, str, int], found: Figures) -> float:
    wanted, loss, worst = TARGETS[cell[:2]]
    value = found["harmonic"] - found["loss"] / 2 - found["worst"] / 10
    value -= 10 * _past(found["loss"] - 0.95 * loss, 0.1) + 2 * _past(
        found["worst"] - 0.95 * worst, 0.4
    )
    value -= 3 * _past(wanted[SHOTS.index(cell[2])] + 0.5 - found["harmonic"], 0.3)
    return value * (1 / 3 if cell[0].startswith("own") or cell[1] == "unlabelled" else 1)


def of_other_head(cell: tuple[str, str, int, int], found: Figures) -> float:
    """Only banking77 has limits to meet. One added class should cost less than many."""
    task, _, added, shots = cell
    value = found["harmonic"] / (10 if added == 1 else 20) - found["loss"] / (
        2 if added == 1 else 6
    )
    if "banking" in task:
        value -= _past(found["loss"] - 6.5, 0.5) + (shots == 4) * _past(68 - found["new"], 1) / 3
    return value


def of_floor(floor: dict[str, str], found: Figures) -> float:
    gain = np.mean([found[name] - float(floor[name]) for name in ("new_only", "harmonic", "all")])
    harm = found["all_before"] - found["all"]
    return (
        0.6 * gain - 0.04 * found["loss"] - 1.5 * _past(-0.7 - gain, 0.5) - _past(harm - 2, 0.5) / 2
    )


def _past(excess: float, softness: float) -> float:
    return softness * np.logaddexp(0, excess / softness)

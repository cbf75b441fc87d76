"""Fit the second group of core/auto/constants.py, and print the new values.

Each round moves every constant up and down, models each figure as a sum of parabolas, and takes
the best step under that model that also proves better in a real run.
"""

import argparse
import multiprocessing
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from benchmarks.constants import episodes, targets
from classgraft.core.auto import constants

FIGURES = ("harmonic", "loss", "worst", "new", "new_only", "all", "all_before")
#: A probe multiplies or divides a constant by exp(STEP), or by less for these sensitive ones.
STEP = 0.35
SHARES = {"FREE_LENGTH": 0.08, "FITTED_TOWER_SHARE": 0.08, "TOWER_SHARE": 0.25}
SHARES |= dict.fromkeys(
    ["LENGTH", "OFFSET", "NEW_LEAD", "STAND_IN_LEAD", "USUAL_TOP", "FITTED_OFFSET"], 0.3
)

_cells: dict[tuple, list[episodes.Episode]] = defaultdict(list)
_floors: dict[tuple, dict[str, str]] = {}


def gather(data: Path, owners: Path | None) -> None:
    found = []
    for path in sorted(data.glob("tuned/*.npz")):
        found += episodes.on_tuned(path, "text" if "banking" in path.name else "images", draws=5)
    for path in sorted(owners.glob("*.npz")) if owners else ():
        if "banking" in path.name:
            found += episodes.on_tuned(path, "own text", 1, [range(6), range(2, 10)])
        else:
            found += episodes.on_tuned(path, "own images", 1)
    found += episodes.on_other_heads(data)
    for episode, floor in episodes.on_floors(data):
        _floors[episode.cell] = floor
        found.append(episode)
    for episode in found:
        _cells[episode.cell].append(episode)


def measured(values: dict[str, float]) -> np.ndarray:
    """Return (cells, FIGURES) under these values."""
    vars(constants).update(values)
    with threadpool_limits(1):
        results = [[episode.figures() for episode in cell] for cell in _cells.values()]
    return np.array([[np.mean([r[name] for r in cell]) for name in FIGURES] for cell in results])


def worth(figures: np.ndarray) -> float:
    total = 0.0
    for cell, line in zip(_cells, figures, strict=True):
        found = dict(zip(FIGURES, line, strict=True))
        if cell in _floors:
            total += targets.of_floor(_floors[cell], found)
        elif cell[0] in episodes.OTHER_HEADS:
            total += targets.of_other_head(cell, found)
        else:
            total += targets.of_fine_tuned(cell, found)
    return total


def improved(values: dict[str, float], jobs: int) -> dict[str, float]:
    sizes = STEP * np.array([SHARES.get(name, 1) for name in values])

    def moved(steps: np.ndarray) -> dict[str, float]:
        numbers = np.array(list(values.values())) * np.exp(sizes * steps)
        return {name: float(f"{number:.3g}") for name, number in zip(values, numbers, strict=True)}

    here, probes = measured(values), np.eye(len(values))
    # Forked workers share the episodes, and what those remember.
    with multiprocessing.get_context("fork").Pool(jobs) as workers:
        up, down = np.split(np.array(workers.map(measured, map(moved, [*probes, *-probes]), 1)), 2)
        slopes, bends = (up - down) / 2, (up + down) / 2 - here

        def cost(steps: np.ndarray, caution: float) -> float:
            guess = here + np.tensordot(steps, slopes, 1) + np.tensordot(steps**2, bends, 1)
            return caution * steps @ steps - worth(guess)

        start, bounds = np.zeros(len(values)), [(-1.5, 1.5)] * len(values)
        tries = [moved(minimize(cost, start, (c,), bounds=bounds).x) for c in (0.5, 2, 6, 15)]
        results = [worth(here), *map(worth, workers.map(measured, tries))]
    print("Worth now, and after each step:", np.round(results, 1), flush=True)
    return [values, *tries][np.argmax(results)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.constants", description=__doc__)
    parser.add_argument("data", type=Path, help="the data folder")
    parser.add_argument("--owners", type=Path, help="features that benchmarks.owners stored")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="the constants to fit")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    fitted = Path(constants.__file__).read_text().partition("---- Fitted")[2]
    names = arguments.only or re.findall(r"^([A-Z_]+) =", fitted, re.MULTILINE)
    values = {name: getattr(constants, name) for name in names}
    gather(arguments.data, arguments.owners)
    for _ in range(arguments.rounds):
        values = improved(values, arguments.jobs)
        print("\n".join(f"{name} = {value}" for name, value in values.items()), flush=True)


if __name__ == "__main__":
    main()

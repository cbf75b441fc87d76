"""Draw the chart of docs/accuracy.md from that page's first table, so that the two agree."""

import re
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from benchmarks.paper.charts import BLUE, MUTED, ORANGE, STYLE, WIDTH
from benchmarks.tuned import SHOTS
from classgraft.core.head import Array

DOCS = Path(__file__).parents[2] / "docs"
LINES = {"No": ("Without the old data", ORANGE), "Yes": ("With the old data", BLUE)}


def first_table(page: str) -> dict[str, dict[str, Array]]:
    """By models and by old data, the finds, mean losses and worst losses, as (3, shots)."""
    table: dict[str, dict[str, Array]] = {}
    for line in re.findall(r"(?:^\|.*\n)+", page, re.M)[0].splitlines()[2:]:
        models, old_data, *cells = (cell.strip() for cell in line.strip("|").split("|"))
        figures = [re.findall(r"-?[\d.]+", cell) for cell in cells]
        table.setdefault(models, {})[old_data] = np.array(figures, float).T
    return table


def chart(table: dict[str, dict[str, Array]]) -> Figure:
    figure = Figure(figsize=(WIDTH, 5), layout="constrained")
    tops, bottoms = figure.subplots(2, len(table), sharex=True, sharey="row")
    steps = [str(count) for count in SHOTS]
    for top, bottom, (models, lines) in zip(tops, bottoms, table.items(), strict=True):
        for old_data, (finds, mean, worst) in lines.items():
            label, colour = LINES[old_data]
            top.plot(steps, finds, "o-", color=colour, label=label)
            bottom.plot(steps, worst, "o--", color=colour, mfc="white", linewidth=1)
            bottom.plot(steps, mean, "o-", color=colour)
        top.set(title=models, ylim=(0, 100))
        bottom.set(xlabel="Examples per new class", ylim=(0, 42))
        top.grid(axis="y")
        bottom.grid(axis="y")
    tops[0].set_ylabel("A new class finds (%)")
    bottoms[0].set_ylabel("Known classes lose (points)")
    _, mean, worst = next(iter(table.values()))["No"]
    for text, height in ("The worst class", worst[1]), ("On average", mean[1]):
        bottoms[0].text(1.5, height + 2, text, color=MUTED, ha="center")
    figure.legend(*tops[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


if __name__ == "__main__":
    with mpl.rc_context(STYLE):
        drawn = chart(first_table((DOCS / "accuracy.md").read_text(encoding="utf-8")))
        drawn.savefig(DOCS / "figures" / "accuracy.svg", metadata={"Date": None, "Creator": None})

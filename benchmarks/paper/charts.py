"""The reproduction's charts. Each has its own white ground, so it reads on a dark page too."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from classgraft.protocol import Result

INK, MUTED, RULE = "#1f2328", "#59636e", "#e4e7eb"
BLUE, ORANGE, GREEN, PURPLE = "#1f6fb8", "#c75b12", "#1b8565", "#8d55a8"
WIDTH = 8.6
LEADING_TERMS = 7
STYLE = {
    "font.size": 9,
    "text.color": INK,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.labelcolor": MUTED,
    "axes.edgecolor": RULE,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "grid.color": RULE,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.bottom": False,
    "ytick.left": False,
    "lines.markersize": 4,
    "legend.frameon": False,
    "figure.constrained_layout.h_pad": 0.12,
    "figure.constrained_layout.w_pad": 0.12,
    # The same numbers give the same file.
    "svg.hashsalt": "classgraft",
}


@contextmanager
def _panels(path: Path, count: int, height: float, **shared: Any) -> Iterator[Any]:
    with mpl.rc_context(STYLE):
        figure = Figure(figsize=(WIDTH, height), layout="constrained")
        yield figure.subplots(1, count, **shared)
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def _name_rows(axes: Any, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), names, color=INK)
    axes.set_ylim(len(names) - 0.4, -0.6)


def accuracy_by_class(path: Path, accuracies: Mapping[str, float]) -> None:
    ranked = sorted(accuracies, key=accuracies.__getitem__, reverse=True)
    with _panels(path, 2, 5.2) as panels:
        for axes, names in zip(panels, np.array_split(ranked, 2), strict=True):
            bars = axes.barh(range(len(names)), [accuracies[n] for n in names], 0.7, color=BLUE)
            axes.bar_label(bars, fmt="%.0f", padding=3, color=MUTED)
            axes.set(xlim=(0, 110), xticks=[])
            axes.spines["bottom"].set_visible(False)
            _name_rows(axes, names)
        _title(panels, "Zero-shot accuracy of each new bird, from attributes (%)")


def _title(panels: Any, text: str) -> None:
    panels[0].figure.suptitle(text, x=0.014, ha="left", size=10, weight="bold")


def mixes(path: Path, terms: Mapping[tuple[str, str], Sequence[tuple[str, float]]]) -> None:
    """`terms` is keyed by a new class and a note on why it is shown."""
    weights = [weight for mix in terms.values() for _, weight in mix[:LEADING_TERMS]]
    with _panels(path, len(terms), 3.5) as panels:
        for axes, ((name, note), mix) in zip(panels, terms.items(), strict=True):
            for place, (known, weight) in enumerate(mix[:LEADING_TERMS]):
                axes.barh(place, abs(weight), 0.22, color=BLUE if weight > 0 else ORANGE)
                sign = "+" if weight > 0 else "\N{MINUS SIGN}"
                colour = INK if weight > 0 else ORANGE
                axes.text(0, place - 0.24, f"{sign}{abs(weight):.2f}  {known}", color=colour)
            rest = f"and {len(mix) - LEADING_TERMS} smaller terms"
            axes.text(0, LEADING_TERMS - 0.24, rest, color=MUTED)
            axes.text(0, -1.2, note.capitalize(), color=MUTED)
            axes.set(xlim=(0, max(np.abs(weights))), ylim=(LEADING_TERMS - 0.1, -1.4), title=name)
            axes.set_axis_off()


def few_shot(path: Path, curves: Mapping[str, Mapping[str, Sequence[Result]]]) -> None:
    colours = {"Synthesized": BLUE, "Random rows": ORANGE}
    with _panels(path, len(curves), 3.6, sharey=True) as panels:
        for axes, (title, methods) in zip(panels, curves.items(), strict=True):
            labels = []
            for name, results in methods.items():
                shots, means = [r.shots for r in results], [r.mean() for r in results]
                colour = colours.get(name, MUTED)
                if len(results) == 1:
                    axes.hlines(means, 0, 4, colour, "dashed", linewidth=1)
                else:
                    spreads = [result.spread() for result in results]
                    axes.errorbar(shots, means, spreads, color=colour, marker="o", capsize=3)
                labels.append((means[-1], name.replace(" zero", "\nzero"), colour))
            _label_ends(axes, labels, gap=4)
            axes.set(title=title, xticks=range(5), xlabel="Examples per new class", ylim=(30, 92))
            axes.grid(axis="y")
        panels[0].set_ylabel("Accuracy among new classes (%)")


def _label_ends(axes: Any, labels: list[tuple[float, str, str]], gap: float) -> None:
    """Name each line at its right end, at least `gap` below the name above."""
    ceiling = np.inf
    for height, text, colour in sorted(labels, reverse=True):
        ceiling = min(height, ceiling - gap)
        axes.text(
            1.01, ceiling, text, color=colour, va="center", transform=axes.get_yaxis_transform()
        )


def auc_by_class(path: Path, aucs: Mapping[str, Mapping[str, Sequence[float]]]) -> None:
    """`aucs` gives ours and SigLIP 2's for each class, under each kind of knowledge."""
    with _panels(path, len(aucs), 5.8, sharex=True) as panels:
        for axes, (kind, pairs) in zip(panels, aucs.items(), strict=True):
            names = sorted(pairs, key=pairs.__getitem__, reverse=True)
            ours, siglip = np.transpose([pairs[name] for name in names])
            places = range(len(names))
            axes.hlines(places, ours, siglip, "#b8bfc7", linewidth=1)
            axes.plot(
                siglip, places, "o", color=MUTED, mfc="white", ms=7, label="SigLIP 2 zero-shot"
            )
            axes.plot(ours, places, "o", color=BLUE, ms=4.5, label="Synthesized")
            axes.set(title=kind, xlabel="Retrieval AUC")
            axes.grid(axis="x")
            _name_rows(axes, names)
        entries = panels[0].get_legend_handles_labels()
        panels[0].figure.legend(*entries, loc="outside upper center", ncols=2, reverse=True)


def alpha_sweep(
    path: Path,
    alphas: Sequence[float],
    accuracies: Mapping[str, Sequence[float]],
    terms: Mapping[str, Sequence[float]],
    published: float,
) -> None:
    charted = {"Accuracy among new classes (%)": accuracies, "Terms per new class": terms}
    with _panels(path, 2, 3.6) as panels:
        for axes, (title, curves) in zip(panels, charted.items(), strict=True):
            axes.set_prop_cycle(color=[BLUE, ORANGE, GREEN, PURPLE, MUTED])
            axes.axvline(published, color=MUTED, linestyle="dashed", linewidth=1)
            for name, values in curves.items():
                axes.semilogx(alphas, values, marker="o", label=name)
            axes.set(title=title, xlabel="Alpha (dashed: the paper's)")
            axes.set_ylim(0, 1.1 * np.max(list(curves.values())))
            axes.grid(axis="y")
        entries = panels[0].get_legend_handles_labels()
        panels[0].figure.legend(*entries, loc="outside lower center", ncols=len(accuracies))

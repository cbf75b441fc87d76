"""Sections 4.2 and 4.3: a few examples, from synthesized and from random rows."""

from pathlib import Path

from benchmarks.paper import baselines, charts
from benchmarks.paper.models import fine_tuned, run
from benchmarks.paper.tables import print_table
from benchmarks.tasks import Task, load_task
from classgraft.core.paper import PAPER_RATE
from classgraft.protocol.experiment import SHOTS, Result

Curves = dict[str, list[Result]]
HARD_CASES = {
    "grocery, ResNet-50": "grocery/resnet50/names_siglip2",
    "banking77, MiniLM": "banking77/minilm/names_minilm",
}


def figure_4(data: Path, folder: Path) -> None:
    cnn, transformer = (load_task(data, f"cub/{b}/attributes") for b in ("resnet50", "siglip2"))
    names = load_task(data, "cub/siglip2/names_siglip2")
    panels = {
        "cub, ResNet-50": _curves(cnn, SHOTS) | {"ALE": run(cnn, baselines.ale, 0)},
        "cub, SigLIP 2": _curves(transformer, SHOTS)
        | {"ALE": run(transformer, baselines.ale, 0)}
        | {"SigLIP 2 zero-shot": run(names, baselines.zero_shot, 0)},
    }
    charts.few_shot(folder / "paper-few-shot.svg", panels)
    slow = run(cnn, fine_tuned(cnn, PAPER_RATE), 1)
    panels["cub, ResNet-50"]["Synthesized, rate 1e-5"] = slow
    _print(panels, SHOTS, "new_only")
    _print({title: {"Synthesized": c["Synthesized"]} for title, c in panels.items()}, SHOTS, "new")


def section_4_3(data: Path, _: Path) -> None:
    shots = (0, 1, 2)
    panels = {title: _curves(load_task(data, name), shots) for title, name in HARD_CASES.items()}
    _print(panels, shots, "new_only")


def _curves(task: Task, shots: tuple[int, ...]) -> Curves:
    return {
        "Synthesized": run(task, fine_tuned(task), *shots),
        "Random rows": run(task, baselines.random_rows, *shots[1:]),
    }


def _print(panels: dict[str, Curves], shots: tuple[int, ...], figure: str) -> None:
    rows = []
    for title, curves in panels.items():
        for name, results in curves.items():
            cells = {result.shots: result.summary(figure) for result in results}
            rows.append([title, name, *(cells.get(count, "") for count in shots)])
    print_table(["Task", f"`{figure}` at this many examples", *map(str, shots)], rows)

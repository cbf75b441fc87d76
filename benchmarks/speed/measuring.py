"""Clocks, tables and inputs for every section."""

import csv
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

import classgraft as cg

RESNET = "timm/resnet50.a1_in1k"
CLASSGRAFT = [sys.executable, "-c", "from classgraft.cli import main; main()"]
# A child starts with its parent's peak memory on record, so a small process stands between.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.perf_counter() - start, peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024))
"""


class Run(NamedTuple):
    seconds: float
    gigabytes: float
    output: str


def timed(work: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """Return the shortest wall time, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def launched(*command: object, repeats: int = 1) -> Run:
    """Return the quickest of `repeats` runs of a command."""
    runs = []
    for _ in range(repeats):
        arguments = [sys.executable, "-c", _LAUNCHER, *map(str, command)]
        printed = subprocess.run(arguments, check=True, stdout=subprocess.PIPE, text=True).stdout
        *output, figures = printed.splitlines()
        runs.append(Run(*map(float, figures.split()), "\n".join(output)))
    return min(runs)


def side_by_side(
    bench: "Bench", module: str, calls: Sequence[str], sources: Sequence[Path | None] = ()
) -> list[tuple[float, float]]:
    """The median seconds and peak GB of each call, which times itself in a fresh process.

    The calls take turns. One that has a folder in `sources` imports classgraft from there.
    """
    scripts = [
        (f"import sys; sys.path.insert(0, {str(source)!r}); " if source else "")
        + f"import {module}; print({module}.{call})"
        for call, source in zip_longest(calls, sources)
    ]
    runs = [
        [launched(sys.executable, "-Wignore", "-c", script) for script in scripts]
        for _ in range(bench.runs)
    ]
    figures = [[(float(run.output), run.gigabytes) for run in turn] for turn in runs]
    return [(seconds, gigabytes) for seconds, gigabytes in np.median(figures, axis=0).tolist()]


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [header, ["---"] * len(header), *rows]
    body = "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
    print(f"\n### {title}\n\n{body}", flush=True)


@dataclass(frozen=True)
class Bench:
    data: Path
    scratch: Path
    scale: float
    runs: int = 3
    yolox: Path | None = None
    release: Path | None = None

    def count(self, usual: int) -> int:
        return max(round(usual * self.scale), 2)

    def rows(self, name: str, usual: int, split: str = "") -> list[dict[str, str]]:
        """Return a seeded sample of a set's inputs that have an image or a text."""
        with (self.data / name / "rows.csv").open(newline="", encoding="utf-8") as file:
            rows = [row for row in csv.DictReader(file) if row.get("image") or row.get("text")]
        rows = [row for row in rows if row["split"].startswith(split)]
        order = np.random.default_rng(0).permutation(len(rows))
        return [rows[index] for index in order[: self.count(usual)]]

    def small_images(self, usual: int) -> list[Path]:
        return [self.data / "cub" / row["image"] for row in self.rows("cub", usual)]

    def large_images(self, usual: int) -> list[Path]:
        """Web photos enlarged to 12 megapixels, with grain that gives them a phone's file size."""
        paths = []
        for photo in sorted((self.data / "photos").iterdir())[: self.count(usual)]:
            paths.append(self.scratch / f"{photo.stem}-large.jpg")
            if not paths[-1].exists():
                image = Image.open(photo).convert("RGB")
                size = (4032, 3024) if image.width >= image.height else (3024, 4032)
                grain = np.random.default_rng(0).integers(0, 16, (*size[::-1], 1), np.uint8)
                pixels = np.asarray(image.resize(size, Image.Resampling.BICUBIC)).clip(0, 240)
                Image.fromarray(pixels + grain).save(paths[-1], quality=92)
        return paths

    @cached_property
    def vectors(self) -> dict[str, np.ndarray]:
        """Made-up knowledge for ResNet-50's classes, where only the time matters."""
        names = cg.load(RESNET).classes
        return dict(zip(names, np.random.default_rng(0).normal(size=(1000, 64)), strict=True))

    @cached_property
    def saved_model(self) -> Path:
        """ResNet-50 with an added class, `pagoda`."""
        model = cg.load(RESNET, knowledge=self.vectors)
        model.add({"pagoda": np.mean(list(self.vectors.values())[:3], axis=0)}).save(
            self.scratch / "model"
        )
        return self.scratch / "model"

"""How time and memory change with a warm cache, a larger head and more images."""

import shutil
import sys
import warnings
from pathlib import Path

import numpy as np

import classgraft as cg
from benchmarks.speed.measuring import CLASSGRAFT, Bench, launched, table, timed


def rerun(bench: Bench) -> None:
    folder = _folder(bench, 200)
    model = _warm_model(bench)
    first, _ = timed(lambda: model.predict(folder))
    model = model.add({"dahlia": np.mean(list(bench.vectors.values())[3:6], axis=0)})
    again, _ = timed(lambda: model.predict(folder))
    table(
        f"The same {bench.count(200)} images after another `add`",
        ["First run, seconds", "Again, seconds", "Faster by"],
        [[f"{first:.2f}", f"{again:.3f}", f"{first / again:.0f}x"]],
    )


def heads(bench: Bench) -> None:
    script = "from benchmarks.speed.scaling import time_add; print(time_add({}))"
    sizes = bench.count(2100), 10 * bench.count(2100)
    runs = [launched(sys.executable, "-c", script.format(size)) for size in sizes]
    table(
        "`add` of 100 classes from vectors",
        ["Known classes", "Seconds", "Times the smaller", "Peak GB"],
        (
            [
                f"{size:,}",
                f"{float(run.output):.2f}",
                f"{float(run.output) / float(runs[0].output):.1f}x",
                f"{run.gigabytes:.2f}",
            ]
            for size, run in zip(sizes, runs, strict=True)
        ),
    )


def time_add(n_known: int) -> float:
    """Made-up classes in families of twenty, with 768-wide knowledge and 2,048-wide rows."""
    random = np.random.default_rng(0)
    families = random.standard_normal((n_known // 20 + 1, 64), np.float32)
    traits = families[random.integers(len(families), size=n_known + 100)]
    traits += 0.6 * random.standard_normal(traits.shape, np.float32)
    vectors, rows = (
        traits @ random.standard_normal((64, width), np.float32) / 8
        + 0.5 * random.standard_normal((len(traits), width), np.float32)
        for width in (768, 2048)
    )
    names = [f"species {number}" for number in range(len(traits))]
    known = dict(zip(names[:n_known], vectors, strict=False))
    new = dict(zip(names[n_known:], vectors[n_known:], strict=True))
    model = cg.from_head(rows[:n_known] / 45, np.zeros(n_known), list(known), knowledge=known)
    with warnings.catch_warnings(action="ignore", category=cg.ClassgraftWarning):
        return timed(lambda: model.add(new).weights)[0]


def search(bench: Bench) -> None:
    _warm_model(bench)
    command = [*CLASSGRAFT, "search", bench.saved_model, "pagoda", "--no-cache", "--device", "cpu"]
    runs = {usual: launched(*command, _folder(bench, usual)) for usual in (80, 800)}
    table(
        "`classgraft search`",
        ["Images", "Seconds", "Times the smaller", "Peak GB", "Times the smaller"],
        (
            [
                bench.count(usual),
                f"{run.seconds:.1f}",
                f"{run.seconds / runs[80].seconds:.1f}x",
                f"{run.gigabytes:.2f}",
                f"{run.gigabytes / runs[80].gigabytes:.2f}x",
            ]
            for usual, run in runs.items()
        ),
    )


def _warm_model(bench: Bench) -> cg.Classifier:
    """Return the saved model once its backbone is converted, with none of `_folder` cached."""
    model = cg.load(bench.saved_model, device="cpu")
    model.scores([bench.data / "grocery" / row["image"] for row in bench.rows("grocery", 128)])
    return model


def _folder(bench: Bench, usual: int) -> Path:
    folder = bench.scratch / f"images-{usual}"
    folder.mkdir(exist_ok=True)
    for path in bench.small_images(usual):
        shutil.copy(path, folder)
    return folder

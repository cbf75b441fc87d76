"""How time and memory change with a warm cache, a larger head, more classes and more images."""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import classgraft as cg
from benchmarks.speed.measuring import CLASSGRAFT, Bench, launched, side_by_side, table, timed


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
    runs = [launched(sys.executable, "-Wignore", "-c", script.format(size)) for size in sizes]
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
    world = _World(n_known, 100, 2048, 768)
    return timed(lambda: world.base.add(world.new).weights)[0]


def evaluate(bench: Bench) -> None:
    rows = []
    for size in bench.count(10_000), bench.count(21_000):
        calls = [f"time_scoring({size}, {bench.count(10_000)}, {n})" for n in (False, True)]
        (fast, small), (slow, large) = side_by_side(bench, __name__, calls)
        figures = f"{fast:.1f}", f"{slow:.1f}", f"{small:.2f}", f"{large:.2f}"
        rows.append([f"{size:,}", *figures, f"{large / small:.2f}x"])
    table(
        f"`evaluate` beside `predict`, on {bench.count(10_000):,} inputs of 320 features",
        ["Classes", "`predict`, s", "`evaluate`, s", "`predict`, GB", "`evaluate`, GB", "Memory"],
        rows,
    )


def time_scoring(n_classes: int, n_inputs: int, evaluates: bool) -> float:
    world = _World(n_classes - 2, 2, 320, 64)
    model = world.base.add(world.new, method="paper", alpha=1e-3)
    features, labels = world.draw(np.linspace(0, n_classes - 1, n_inputs).astype(int))
    if evaluates:
        return timed(lambda: model.evaluate(features, labels).to_dict())[0]
    return timed(lambda: model.predict(features))[0]


def negatives(bench: Bench) -> None:
    sizes = [bench.count(usual) for usual in (100, 1000)]
    runs = side_by_side(bench, __name__, [f"time_negatives({size})" for size in sizes])
    table(
        "`refine` with four negatives for each added class",
        ["Added classes", "Seconds", "ms a class"],
        (
            [f"{size:,}", f"{seconds:.2f}", f"{1000 * seconds / size:.1f}"]
            for size, (seconds, _) in zip(sizes, runs, strict=True)
        ),
    )


def time_negatives(n_new: int) -> float:
    world = _World(100, n_new, 512, 64)
    model = world.base.add(world.new)
    wrong = {name: world.draw(np.arange(n, n + 4) % 100)[0] for n, name in enumerate(world.new)}
    model.refine(negatives=dict([next(iter(wrong.items()))]))  # Imports are not timed.
    return timed(lambda: model.refine(negatives=wrong).weights)[0]


def refine(bench: Bench) -> None:
    sources = [None, bench.release / "src"] if bench.release else [None]
    rows = []
    for saves, job in enumerate(["`refine`", "`refine`, then `save`"]):
        calls = [f"time_refine({bench.count(1000)}, {bool(saves)})"] * len(sources)
        times = [seconds for seconds, _ in side_by_side(bench, __name__, calls, sources)]
        earlier = [f"{times[1]:.2f}", f"{times[0] / times[1]:.1f}x"] if bench.release else ["", ""]
        rows.append([job, f"{times[0]:.2f}", *earlier])
    table(
        f"`refine`: {bench.count(1000):,} known classes, 50 added, four examples each",
        ["Job", "Seconds", "The earlier release, seconds", "Times as long"],
        rows,
    )


def time_refine(n_known: int, saves: bool) -> float:
    world = _World(n_known, 50, 2048, 768)
    model, examples = world.base.add(world.new), world.draw(n_known + np.arange(50).repeat(4))
    with tempfile.TemporaryDirectory() as scratch:

        def work(name: str) -> object:
            refined = model.refine(*examples)
            return refined.save(Path(scratch, name)) if saves else refined.weights

        work("imports")
        return timed(lambda: work("model"))[0]


class _World:
    """Made-up classes in families of twenty. It uses only calls that release 0.1 has too."""

    def __init__(self, n_known: int, n_new: int, width: int, knowledge_width: int) -> None:
        self.random = random = np.random.default_rng(0)
        families = random.standard_normal((n_known // 20 + 1, 64), np.float32)
        traits = families[random.integers(len(families), size=n_known + n_new)]
        traits += 0.6 * random.standard_normal(traits.shape, np.float32)
        vectors, self.rows = (
            traits @ random.standard_normal((64, size), np.float32) / 8
            + 0.5 * random.standard_normal((len(traits), size), np.float32)
            for size in (knowledge_width, width)
        )
        self.names = [f"species {number}" for number in range(len(traits))]
        known = dict(zip(self.names[:n_known], vectors, strict=False))
        self.new = dict(zip(self.names[n_known:], vectors[n_known:], strict=True))
        weights = self.rows[:n_known] / round(width**0.5)
        self.base = cg.from_head(weights, np.zeros(n_known), list(known), knowledge=known)

    def draw(self, classes: np.ndarray) -> tuple[np.ndarray, list[str]]:
        noise = self.random.standard_normal((len(classes), self.rows.shape[1]), np.float32)
        return 0.4 * self.rows[classes] + 0.8 * noise, [self.names[number] for number in classes]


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

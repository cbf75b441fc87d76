"""Running a method on seeded draws of a benchmark."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from classgraft import progress
from classgraft.classifier.model import Classifier, check_method
from classgraft.classifier.opening import fit
from classgraft.core.decision import Outputs, Side
from classgraft.core.evidence import Examples
from classgraft.core.head import Array
from classgraft.errors import InputError
from classgraft.protocol.xlsa import Benchmark
from classgraft.results.evaluation import Evaluation

SHOTS = (0, 1, 2, 3, 4)
DRAWS = 3
FIGURES = ("new_only", "new", "known", "harmonic", "all")


@dataclass(frozen=True, eq=False)
class Trial:
    """All that a method may see. Classes are numbered from 0, known ones first.

    `knowledge` is (classes, k). `train` shows the known classes, and is the same object in every
    trial. `examples` shows the new ones, and is empty at zero shots. `test` is (inputs, features).
    """

    classes: tuple[str, ...]
    n_known: int
    knowledge: Array
    train: Examples
    examples: Examples
    test: Array
    seed: int


Method: TypeAlias = Callable[[Trial], Array]


@dataclass(frozen=True)
class Result:
    """Each figure in each draw at one number of examples per class. Accuracy is in percent."""

    shots: int
    draws: dict[str, list[float]]

    def mean(self, figure: str = "new_only") -> float:
        return float(np.mean(self.draws[figure]))

    def spread(self, figure: str = "new_only") -> float:
        """The sample standard deviation over draws, or 0 for a single one."""
        values = self.draws[figure]
        return float(np.std(values, ddof=1)) if len(values) > 1 else 0.0

    def summary(self, figure: str = "new_only") -> str:
        """Such as `58.1 ± 0.7`."""
        mean = f"{self.mean(figure):.1f}"
        return f"{mean} ± {self.spread(figure):.1f}" if len(self.draws[figure]) > 1 else mean

    def to_dict(self) -> dict[str, Any]:
        return {
            "shots": self.shots,
            **{figure: self.mean(figure) for figure in self.draws},
            "spread": {figure: self.spread(figure) for figure in self.draws},
            "draws": self.draws,
        }


def run(
    benchmark: Benchmark,
    method: Method | str = "paper",
    *,
    shots: Iterable[int] = SHOTS,
    draws: int = DRAWS,
) -> list[Result]:
    """Score a method, or the built-in one of that name, at each number of examples per class.

    Zero shots is one trial on every test input. Otherwise each draw sets four inputs of every new
    class aside (more where `shots` needs it), gives the first few as examples, and tests the rest.
    """
    counts = sorted(set(shots))
    if not counts or counts[0] < 0 or draws < 1:
        raise InputError(f"Got shots {counts} and {draws} draws. Shots start at 0, and draws at 1.")
    aside = max(4, counts[-1])
    sizes = np.bincount(benchmark.test_new.labels)[benchmark.n_known :]
    if counts[-1] and sizes.min() <= aside:
        raise InputError(
            f"The new class {benchmark.classes[benchmark.n_known + sizes.argmin()]!r} has "
            f"{sizes.min()} inputs, which leaves none to test once {aside} are set aside as "
            "examples. Ask for fewer shots, or for 0 alone."
        )
    method = builtin(method) if isinstance(method, str) else method
    results = []
    with progress.task("Trials", sum(draws if count else 1 for count in counts)) as advance:
        for count in counts:
            found = []
            for trial, labels in _trials(benchmark, count, aside, draws):
                found.append(_figures(method(trial), trial, labels))
                advance(1)
            results.append(Result(count, {name: [f[name] for f in found] for name in found[0]}))
    return results


def builtin(name: str = "paper", *, alpha: float | None = None, lr: float | None = None) -> Method:
    """Return `fit`, `add` and `refine` with `method=name`, as a method for `run`."""
    check_method(name)
    if name != "paper" and (alpha is not None or lr is not None):
        raise InputError("alpha and lr belong to the paper method. Choose it, or leave them out.")

    # Trials of one benchmark share their zero-shot classifier, so it is made once.
    first: Trial | None = None
    start: Classifier

    def method(trial: Trial) -> Array:
        nonlocal first, start
        if not first or first.train is not trial.train or first.knowledge is not trial.knowledge:
            labels = [trial.classes[label] for label in trial.train.labels]
            knowledge = dict(zip(trial.classes, trial.knowledge, strict=True))
            base = fit(trial.train.features, labels, method=name)
            first, start = trial, base.add(knowledge, method=name, alpha=alpha)
        model = start
        if len(trial.examples):
            labels = [trial.classes[label] for label in trial.examples.labels]
            model = start.refine(
                trial.examples.features, labels, method=name, lr=lr, seed=trial.seed
            )
        columns = {class_name: column for column, class_name in enumerate(model.classes)}
        return model.scores(trial.test)[:, [columns[class_name] for class_name in trial.classes]]

    return method


def _trials(
    benchmark: Benchmark, shots: int, aside: int, draws: int
) -> Iterator[tuple[Trial, Array]]:
    """Yield each trial with the labels of its test inputs."""
    known, new = benchmark.test_known, benchmark.test_new
    members = [np.flatnonzero(new.labels == label) for label in np.unique(new.labels)]
    for seed in range(draws if shots else 1):
        random = np.random.default_rng(seed)
        orders = [random.permutation(rows) for rows in members]
        shown = np.concatenate([order[:shots] for order in orders])
        tested = np.concatenate([order[aside if shots else 0 :] for order in orders])
        # Shuffled, so that an input's place says nothing of its class.
        places = random.permutation(len(known) + len(tested))
        trial = Trial(
            benchmark.classes,
            benchmark.n_known,
            benchmark.knowledge,
            benchmark.train,
            Examples(new.features[shown], new.labels[shown]),
            np.concatenate([known.features, new.features[tested]])[places],
            seed,
        )
        yield trial, np.concatenate([known.labels, new.labels[tested]])[places]


def _figures(scores: Array, trial: Trial, labels: Array) -> dict[str, float]:
    scores = np.asarray(scores, np.float64)
    whole = (len(labels), len(trial.classes))
    new_alone = (len(labels), len(trial.classes) - trial.n_known)
    if scores.shape not in (whole, new_alone):
        raise InputError(
            f"The method returned scores of shape {scores.shape}. Return {whole} for all classes, "
            f"or {new_alone} for the new ones."
        )
    if np.isnan(scores).any():
        raise InputError("The method returned NaN among its scores. Return numbers.")
    names = FIGURES if scores.shape == whole else FIGURES[:1]
    scores = np.pad(scores, ((0, 0), (whole[1] - scores.shape[1], 0)))
    rows = np.arange(len(trial.classes))
    contest = Outputs(rows, np.where(rows < trial.n_known, Side.KNOWN, Side.ADDED)).contest(scores)
    evaluation = Evaluation(trial.classes, trial.n_known, [], labels, contest, 0.0, {})
    return {name: evaluation[name] for name in names if evaluation[name] is not None}

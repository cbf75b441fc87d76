"""Load the benchmark tasks from a data folder, and draw examples and pools from them."""

import csv
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from classgraft.core.head import Array

TRAIN, TEST_KNOWN, TEST_NEW = 0, 1, 2
DRAWS = 3


@dataclass(frozen=True, eq=False)
class Rows:
    """`features` (n, width), class numbers in `labels` (n,), and each row's line in rows.csv."""

    features: Array
    labels: Array
    lines: Array

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Array | slice) -> "Rows":
        return Rows(self.features[index], self.labels[index], self.lines[index])

    def __add__(self, other: "Rows") -> "Rows":
        return Rows(
            np.concatenate([self.features, other.features]),
            np.concatenate([self.labels, other.labels]),
            np.concatenate([self.lines, other.lines]),
        )


@dataclass(frozen=True, eq=False)
class Task:
    """Classes are numbered known first. `knowledge` has a vector per class, in that order."""

    name: str
    classes: list[str]
    knowledge: Array
    weights: Array
    bias: Array
    train: Rows
    test_known: Rows
    test_new: Rows
    shared_space: bool

    @property
    def n_known(self) -> int:
        return len(self.weights)

    @property
    def known(self) -> dict[str, Array]:
        return dict(zip(self.classes[: self.n_known], self.knowledge, strict=False))

    @property
    def new(self) -> dict[str, Array]:
        return dict(zip(self.classes[self.n_known :], self.knowledge[self.n_known :], strict=True))

    @property
    def test(self) -> Rows:
        return self.test_known + self.test_new

    def names(self, rows: Rows) -> list[str]:
        return [self.classes[label] for label in rows.labels]

    def with_new_classes_of(self, donor: "Task") -> "Task":
        labels = donor.test_new.labels - donor.n_known + self.n_known
        return replace(
            self,
            classes=[*self.known, *donor.new],
            knowledge=np.stack([*self.known.values(), *donor.new.values()]),
            test_new=replace(donor.test_new, labels=labels),
        )


def load_task(data: Path | str, name: str) -> Task:
    """Load `set/backbone/knowledge`, such as `imagenet+cub/resnet50/names_siglip2`."""
    sets, backbone, kind = name.split("/")
    base, _, other = sets.partition("+")
    task = _load_set(Path(data) / base, backbone, kind)
    if other:
        task = task.with_new_classes_of(_load_set(Path(data) / other, backbone, kind))
    return replace(task, name=name)


def _load_set(folder: Path, backbone: str, kind: str) -> Task:
    with (folder / "classes.csv").open(encoding="utf-8", newline="") as file:
        table = list(csv.DictReader(file))
    order = np.argsort([line["role"] != "known" for line in table], kind="stable")
    stored = np.load(folder / f"{backbone.removesuffix('-adam')}.npz")
    head = np.load(folder / f"{backbone}.npz")
    split = stored["split"]
    rows = Rows(
        stored["features"].astype(np.float32),
        np.argsort(order)[stored["labels"]],
        stored["rows"] if "rows" in stored else np.arange(len(split)),
    )
    return Task(
        name=folder.name,
        classes=[table[line]["name"] for line in order],
        knowledge=np.load(folder / "knowledge.npz")[kind].astype(np.float32)[order],
        weights=head["head_weights"].astype(np.float32),
        bias=head["head_bias"].astype(np.float32),
        train=rows[split == TRAIN],
        test_known=rows[split == TEST_KNOWN],
        test_new=rows[split == TEST_NEW],
        shared_space=kind.endswith(f"_{backbone}"),
    )


def few_shot(rows: Rows, shots: int, draw: int, aside: int = 4) -> tuple[Rows, Rows]:
    """Set `aside` rows of each class apart. Return the first `shots` of them, and the rest."""
    random = np.random.default_rng(draw)
    orders = [random.permutation(np.flatnonzero(rows.labels == c)) for c in np.unique(rows.labels)]
    examples = np.concatenate([order[:shots] for order in orders])
    return rows[examples], rows[np.concatenate([order[aside:] for order in orders])]


def halves(rows: Rows, draw: int = 0) -> tuple[Rows, Rows]:
    """Split at random into an unlabelled pool and the rows to score."""
    order = np.random.default_rng(draw).permutation(len(rows))
    return rows[order[: len(rows) // 2]], rows[order[len(rows) // 2 :]]


def accuracy(predicted: Array, labels: Array) -> float:
    """Accuracy averaged over classes, in percent."""
    counts = np.bincount(labels)
    right = np.bincount(labels, predicted == labels)
    return float(100 * np.mean(right[counts > 0] / counts[counts > 0]))


def figures(scores: Array, labels: Array, n_known: int) -> dict[str, float]:
    """Score logits (inputs, classes) whose first `n_known` columns are the known classes."""
    is_new = labels >= n_known
    predicted = scores.argmax(axis=1)
    new = accuracy(predicted[is_new], labels[is_new])
    known = accuracy(predicted[~is_new], labels[~is_new])
    return {
        "new_only": accuracy(n_known + scores[is_new, n_known:].argmax(axis=1), labels[is_new]),
        "new": new,
        "known": known,
        "harmonic": 2 * new * known / max(new + known, 1e-9),
        "all": accuracy(predicted, labels),
        "all_before": accuracy(scores[:, :n_known].argmax(axis=1), labels),
    }

"""The owners' models, each with the inputs of its known classes and of ten that it lacks."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import classgraft as cg
from benchmarks.owners import training
from benchmarks.tasks import TEST_KNOWN, TEST_NEW, TRAIN
from classgraft.features.crops import crop_features
from classgraft.readers.inputs import read_inputs

NEW_CLASSES = 10


@dataclass(frozen=True)
class Recipe:
    """`seed` draws `n_known` of the known classes of a data set, and the new ones."""

    data_set: str
    n_known: int
    seed: int
    backbone: str

    @property
    def name(self) -> str:
        return f"{self.data_set}-{self.n_known}-{self.backbone.split('/')[-1]}-{self.seed}"


IMAGE_MODELS = tuple(Recipe("grocery", n, n, training.RESNET) for n in (3, 5, 8, 12, 20))
TEXT_MODELS = tuple(Recipe("banking77", 12, seed, training.MINILM) for seed in (12, 13, 14))
#: These played no part in choosing the method or its constants.
UNSEEN_MODELS = (
    Recipe("aircraft", 8, 100, training.RESNET),
    Recipe("cub", 15, 101, training.RESNET),
    Recipe("grocery", 6, 102, "resnet50.a1_in1k"),
    Recipe("banking77", 12, 103, training.MINILM),
    Recipe("banking77", 10, 104, "distilbert/distilbert-base-uncased"),
)


@dataclass(frozen=True, eq=False)
class Owned:
    """A saved model. `inputs` are texts or paths, with `labels` that number `classes`."""

    recipe: Recipe
    folder: Path
    classes: list[str]
    inputs: np.ndarray
    labels: np.ndarray
    is_train: np.ndarray

    def task(self, model: cg.Classifier) -> dict[str, np.ndarray]:
        """The same in the form of the stored fine-tuned tasks."""
        tested = np.where(self.labels < self.recipe.n_known, TEST_KNOWN, TEST_NEW)
        return {
            "features": model.embed(self.inputs.tolist()).features,
            "labels": self.labels,
            "split": np.where(self.is_train, TRAIN, tested),
            "head_weights": model.weights,
            "head_bias": model.bias,
        }

    def store(self) -> None:
        """Keep that beside the model, with what it supplies, for `benchmarks.constants`."""
        model = cg.load(self.folder)
        task, grown = self.task(model), model.add(self.classes[self.recipe.n_known :])
        task["knowledge"], state = np.array([e.words for e in grown.catalog.entries]), grown.state
        if state.sentences:
            task["sentences"] = np.array(np.split(state.sentences.features, len(self.classes)))
        else:
            task["crops"] = crop_features(
                model.embedder, read_inputs(self.inputs.tolist(), "image")
            )
            task["drawn"], task["drawn_labels"] = state.drawings.features, state.drawings.labels
        np.savez(f"{self.folder}.npz", **task)


def owned(recipe: Recipe, data: Path, work: Path) -> Owned:
    """Fine-tune the model, unless `work` holds it already."""
    with (data / recipe.data_set / "rows.csv").open(encoding="utf-8", newline="") as file:
        lines = [line for line in csv.DictReader(file) if line.get("text") or line["image"]]
    random, classes = np.random.default_rng(recipe.seed), []
    for split, count in ("train", recipe.n_known), ("test-new", NEW_CLASSES):
        names = sorted({line["name"] for line in lines if line["split"] == split})
        classes += random.permutation(names)[:count].tolist()
    lines = [line for line in lines if line["name"] in classes]
    inputs = np.array(
        [line.get("text") or data / recipe.data_set / line["image"] for line in lines], object
    )
    labels = np.array([classes.index(line["name"]) for line in lines])
    is_train = np.array([line["split"] == "train" for line in lines])

    folder = work / recipe.name
    if not (folder / "config.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        train = training.fine_tune_text if "text" in lines[0] else training.fine_tune_images
        known = classes[: recipe.n_known]
        train(inputs[is_train].tolist(), labels[is_train], known, folder, recipe.backbone)
    return Owned(recipe, folder, classes, inputs, labels, is_train)

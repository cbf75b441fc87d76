"""Folders that released versions saved. Every later version must open them, whole.

`python -m tests.storage.test_fixtures` adds the folders of a new format. Old ones never change.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import classgraft as cg
from classgraft.features.words import TEXT_ENCODER
from classgraft.storage.format import VERSION
from tests import models

FIXTURES = Path(__file__).with_name("fixtures")
INPUTS = {
    "image": models.images,
    "text": lambda: models.TEXTS,
    None: lambda: models.features()[0][::15],
}


def tiny_timm():
    return models.timm_model(architecture="test_vit", embed_dim=8, depth=1, patch_size=8)


def fitted():
    return cg.fit(*models.features())


KINDS = {
    "head": lambda _: cg.from_head(fitted().weights, fitted().bias, models.CLASSES),
    "fit": lambda _: fitted(),
    "fit-texts": lambda scratch: cg.fit(
        models.TEXTS, list("aabbc"), backbone=models.encoder_folder(scratch)
    ),
    "timm": lambda _: cg.load(tiny_timm()),
    "transformers-image": lambda scratch: cg.load(models.vit_folder(scratch)),
    "transformers-text": lambda scratch: cg.load(models.bert_folder(scratch, multi_label=True)),
    "zero-shot": lambda scratch: cg.load(models.clip_folder(scratch), classes=models.CLASSES),
    "torch": lambda _: cg.load(
        models.torch_module(), classes=models.CLASSES, preprocess=models.transform()
    ),
    "sklearn": lambda _: cg.load(models.sklearn_model()),
    "onnx": lambda scratch: cg.load(
        models.onnx_file(scratch / "a.onnx"), classes=models.CLASSES, preprocess=models.transform()
    ),
}


def build(kind, scratch, folder):
    """Save a model that holds every sort of evidence, with what it answered beside it."""
    model = KINDS[kind](scratch)
    inputs, rng = INPUTS[model.modality](), np.random.default_rng(0)
    model = model.add({name: rng.random(4) for name in [*model.classes, "tuned"]})
    model = model.refine(inputs[:1], ["tuned"], method="paper")
    model = model.add({"zèbre": rng.random(4)})
    if kind == "head":
        model.save(scratch / "so-far")
        model = cg.load(scratch / "so-far", encoder=TEXT_ENCODER).add(
            {"okapi": "a striped giraffe"}
        )
    model = model.refine(inputs[1:3], ["zèbre"] * 2, negatives={"zèbre": inputs[3:4]})
    teacher = cg.Teacher(rng.random((len(inputs), 3)), {c: rng.random(3) for c in model.classes})
    model = model.refine(unlabelled=inputs, teacher=teacher).balance(0.5)
    model = model.add({"lasso": rng.random(4)}, method="paper")
    first, second, *others = model.classes
    model = model.rename({first: "renamed"}).merge(["renamed", others[0]], into="merged")
    model = model.remove(second).split("merged", {name: rng.random(4) for name in ("ash", "elm")})
    if not model.head.multi_label:
        model = model.add_unknown(inputs)
    model.save(folder / "model")
    answers = {"classes": model.classes, "scores": model.scores(inputs).tolist()}
    (folder / "answers.json").write_text(json.dumps(answers) + "\n")


def check(folder, scratch):
    answers = json.loads((folder / "answers.json").read_text())
    model = cg.load(folder / "model", cache=False)
    inputs = INPUTS[model.modality]()
    assert (model.classes, model.shift) == (answers["classes"], 0.5)
    assert_allclose(model.scores(inputs), answers["scores"], rtol=1e-2, atol=1e-2)
    assert (model.explain("zèbre").examples, model.explain("zèbre").negatives) == (2, 1)
    assert model.explain("tuned").method == "fine-tuned"

    model.add({"later": [1, 2, 3, 4]}).refine(inputs[4:5], ["later"]).save(scratch / "again")
    assert cg.load(scratch / "again").classes == [*answers["classes"], "later"]


@pytest.mark.parametrize(
    "folder", sorted(FIXTURES.glob("*/*")), ids=lambda path: f"{path.parent.name}-{path.name}"
)
def test_a_released_folder_opens_and_goes_on_learning(folder, tmp_path):
    check(folder, tmp_path)


def test_format_1_keeps_what_its_pool_taught(tmp_path):
    from safetensors.numpy import load_file

    from classgraft.storage.format import decode

    folder = FIXTURES / "format-1" / "head" / "model"
    arrays = load_file(folder / "classgraft.safetensors")
    guess = arrays["pool.background"][:1] + 1
    arrays |= {"pool.guesses": guess, "pool.labels": np.array([8]), "pool.weights": np.array([2.5])}
    state = decode(json.loads((folder / "classgraft.json").read_text()), arrays).state
    assert (state.guesses.labels.tolist(), state.guesses.worth.tolist()) == ([8], [2.5])
    assert sorted(map(bytes, state.pool.features)) == sorted(map(bytes, arrays["pool.background"]))

    # Its examples and unlabelled inputs are still known by their content.
    cg.load(folder).save(tmp_path)
    assert json.loads((tmp_path / "classgraft.json").read_text())["format"] == VERSION
    model = cg.load(tmp_path).forget(INPUTS[None]())
    assert not model.state.holds_inputs


@pytest.mark.parametrize("kind", KINDS)
def test_what_is_saved_today_has_a_fixture(kind, tmp_path):
    """A change to what is saved needs a new format version, and new fixtures beside the old."""
    from safetensors.numpy import load_file

    def layout(folder):
        manifest = json.loads((folder / "model" / "classgraft.json").read_text())
        return set(manifest), set(load_file(folder / "model" / "classgraft.safetensors"))

    (tmp_path / "scratch").mkdir()
    build(kind, tmp_path / "scratch", tmp_path / "built")
    assert layout(tmp_path / "built") == layout(FIXTURES / f"format-{VERSION}" / kind)


if __name__ == "__main__":
    for kind in KINDS:
        if not (target := FIXTURES / f"format-{VERSION}" / kind).exists():
            with tempfile.TemporaryDirectory() as scratch:
                (Path(scratch) / "tiny").mkdir()
                build(kind, Path(scratch) / "tiny", target)

"""A saved model is saved again without its library, into the files that the library would write."""

import json

import pytest
import torch

import classgraft as cg
from classgraft.backends.rewriting import LibraryFiles
from classgraft.backends.saved import SavedBackbone, SavedBackend
from classgraft.errors import ModelError
from tests import models
from tests.backends.families import NEW, extended, vectors

MANY = [f"{letter}-like" for letter in "qwertyuiopas"]  # As text, row 10 sorts before row 2.
SOURCES = {
    "timm": lambda: (models.timm_model(MANY), None),
    "image": lambda: (models.vit_model(MANY), models.image_processor()),
    "text": lambda: (models.bert_model(MANY), models.tokenizer()),
    "multi-label": lambda: (models.bert_model(MANY, multi_label=True), models.tokenizer()),
}


def contents(folder):
    files = filter(lambda path: path.is_file(), folder.rglob("*"))
    return {path.relative_to(folder): path.read_bytes() for path in files}


def saved_both_ways(model, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(SavedBackend, "loaded", None)
        patch.setattr(SavedBackbone, "_open", None)
        model.save(tmp_path / "quick" / "model")
    with monkeypatch.context() as patch:
        patch.setattr(LibraryFiles, "are_intact", lambda self: False)
        model.save(tmp_path / "library" / "model")
    return contents(tmp_path / "quick" / "model"), contents(tmp_path / "library" / "model")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("kind", SOURCES)
def test_the_files_are_the_librarys_own(kind, dtype, tmp_path, monkeypatch):
    native, preprocess = SOURCES[kind]()
    first = cg.load(native.to(dtype), preprocess=preprocess, knowledge=vectors(MANY))
    first.add(vectors([NEW]), method="paper").remove(MANY[1]).save(tmp_path / "first")
    (tmp_path / "first" / "notes.txt").write_text("The user's own file stays behind.")
    model = cg.load(tmp_path / "first").add(vectors(["é", "b", "c"]), method="paper")
    model = model.remove([MANY[3], "b"]).merge([MANY[0], MANY[9]], into="z").rename({"c": "a"})
    quick, library = saved_both_ways(model.balance(0.3), tmp_path, monkeypatch)
    assert quick.keys() == library.keys()
    for name in quick:
        assert quick[name] == library[name], name


def test_a_backbone_under_a_fitted_head_is_copied(tmp_path, monkeypatch):
    encoder = models.encoder_folder(tmp_path / "encoder")
    cg.fit(models.TEXTS[:4], list("aabb"), backbone=encoder).save(tmp_path / "first")
    model = cg.load(tmp_path / "first").rename({"a": "c"})
    quick, library = saved_both_ways(model, tmp_path, monkeypatch)
    assert quick == library


def test_files_that_were_saved_over_are_not_copied(tmp_path):
    extended(models.timm_model()).save(tmp_path / "model")
    model = cg.load(tmp_path / "model")
    extended(models.timm_model(seed=1)).save(tmp_path / "model")
    with pytest.raises(ModelError, match="not the one that this model was saved with"):
        model.save(tmp_path / "copy")


def test_saving_in_place_leaves_the_earlier_classifier_whole(tmp_path):
    extended(models.timm_model()).save(tmp_path / "model")
    model, images = cg.load(tmp_path / "model", cache=False), models.images()
    expected = cg.load(tmp_path / "model", cache=False).scores(images)
    model.remove(models.CLASSES[:2]).save(tmp_path / "model")
    model.save(tmp_path / "copy")
    assert cg.load(tmp_path / "copy", cache=False).scores(images) == pytest.approx(expected)


def test_no_file_from_outside_the_folder_is_copied(tmp_path):
    extended(models.timm_model()).save(tmp_path / "model")
    (tmp_path / "private.txt").write_text("private")
    (tmp_path / "model" / "link.txt").symlink_to(tmp_path / "private.txt")
    manifest = json.loads((tmp_path / "model" / "classgraft.json").read_text())
    manifest["backend"]["files"].append("link.txt")
    (tmp_path / "model" / "classgraft.json").write_text(json.dumps(manifest))
    cg.load(tmp_path / "model").save(tmp_path / "copy")
    assert not (tmp_path / "copy" / "link.txt").exists()

"""Edits in a model's own library, second writers, and what a save leaves behind or gives away."""

import json
import os
import shutil
import stat
import subprocess
import sys
import warnings

import numpy as np
import onnx
import pytest
import timm
import torch
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.torch import load_file, save_file
from timm.models._hub import save_for_hf
from transformers import AutoModelForSequenceClassification

import classgraft as cg
from tests import models
from tests.storage.test_fixtures import FIXTURES
from tests.storage.test_saving import KILLED_AT_EVERY_STEP, run
from tests.world import World

IMAGES, TEXTS = models.images(), models.TEXTS


def grafted(model, examples=None):
    rng = np.random.default_rng(0)
    model = model.add({name: rng.random(4) for name in [*model.classes, "new"]})
    return (model.refine(examples, "new") if examples else model).balance(0.5)


def later(folder):
    cg.load(folder).add({"later": [1, 2, 3, 4]}).save(folder)
    return cg.load(folder)


def edit_bert(folder, change):
    model = AutoModelForSequenceClassification.from_pretrained(folder)
    with torch.no_grad():
        change(model)
        model.save_pretrained(folder)
        return model(**models.tokenizer()(TEXTS, padding=True, return_tensors="pt")).logits.numpy()


def edit_tensor(path, name):
    state = {key: tensor.clone() for key, tensor in load_file(path).items()}
    state[next(key for key in state if name in key)] *= 1.5
    save_file(state, path, {"format": "pt"})


@pytest.fixture
def bert(tmp_path):
    grafted(cg.load(models.bert_folder(tmp_path / "base")), TEXTS[:2]).save(tmp_path / "m")
    return tmp_path / "m"


@pytest.fixture
def graph(tmp_path):
    source = models.onnx_file(tmp_path / "base.onnx")
    model = cg.load(source, classes=models.CLASSES, image_size=models.SIZE)
    grafted(model, IMAGES[:2]).save(tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


@pytest.mark.parametrize("rows", [slice(None), slice(1)])
def test_a_head_tuned_in_its_own_library_is_kept(bert, rows):
    logits = edit_bert(bert, lambda model: model.classifier.weight[rows].mul_(1.5))
    with pytest.warns(cg.ClassgraftWarning, match="edited"):
        assert_allclose(cg.load(bert).scores(TEXTS), logits, atol=1e-5)
    model = later(bert)
    kept = 4 if rows.stop else 5
    assert_allclose(model.scores(TEXTS)[:, :kept], logits[:, :kept], atol=1e-5)
    assert model.explain("new").examples == 2
    assert model.explain("new").method == ("auto" if rows.stop else "fine-tuned")


def test_a_label_renamed_in_its_own_library_is_kept(tmp_path):
    model = grafted(cg.load(models.timm_model()), IMAGES[:2])
    model.save(tmp_path)
    names = ["pony", *model.classes[1:-1], "newer"]
    own = timm.create_model(f"local-dir:{tmp_path}", pretrained=True)
    save_for_hf(own, tmp_path, {"label_names": names}, safe_serialization=True)
    assert_array_equal(cg.load(tmp_path).weights, model.weights)
    model = later(tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["label_names"] == [*names, "later"]
    assert (model.explain("newer").examples, model.explain("newer").method) == (2, "auto")


def test_a_rerun_replaces_its_own_onnx_output(graph):
    for shift in (1, 2):
        cg.load(graph).balance(shift).save(graph.with_name("out.onnx"))
    assert cg.load(graph.with_name("out.onnx")).shift == 2


def test_an_edited_onnx_file_keeps_its_evidence(graph):
    edited = onnx.load(graph)
    [classes] = (entry for entry in edited.metadata_props if entry.key == "classes")
    classes.value = classes.value.replace("horse", "pony")
    onnx.save(edited, graph)
    with pytest.raises(cg.SaveError):
        grafted(cg.load(graph.with_name("base.onnx"), classes=models.CLASSES)).save(graph)
    model = later(graph)
    assert (model.classes[0], model.explain("new").examples) == ("pony", 2)
    assert len(list(graph.parent.glob("m.onnx.classgraft/[!.]*"))) == 1


def test_cached_features_do_not_hide_a_changed_backbone(bert, tmp_path):
    cg.load(bert).forget(TEXTS[:2]).save(tmp_path / "no-examples")
    cg.load(bert).scores(TEXTS)
    for folder in (bert, tmp_path / "no-examples"):
        logits = edit_bert(folder, lambda model: model.bert.pooler.dense.weight.mul_(3))
    assert_allclose(later(tmp_path / "no-examples").scores(TEXTS)[:, :5], logits, atol=1e-5)
    with pytest.raises(cg.ModelError, match=r"backbone.*classgraft\.safetensors"):
        cg.load(bert)
    for file in bert.glob("classgraft.*"):
        file.unlink()
    assert cg.load(bert).classes[-1] == "new"


def test_a_changed_tokenizer_is_a_changed_backbone(bert):
    tokenizer = models.tokenizer()
    tokenizer.model_max_length = 4
    tokenizer.save_pretrained(bert)
    with pytest.raises(cg.ModelError, match="backbone"):
        cg.load(bert)


def test_classes_in_another_order_are_refused(bert):
    def swap(model):
        model.config.id2label |= {0: "card arrival", 1: "card lost"}

    edit_bert(bert, swap)
    with pytest.raises(cg.ModelError, match="same order"):
        cg.load(bert)


def test_files_written_again_unchanged_are_no_edit(bert):
    edit_bert(bert, lambda model: None)
    (bert / "config.json").write_text(json.dumps(json.loads((bert / "config.json").read_text())))
    with warnings.catch_warnings(action="error", category=cg.ClassgraftWarning):
        assert cg.load(bert).shift == 0.5


def test_an_edited_backbone_under_our_own_head_is_refused(tmp_path):
    model = cg.fit(TEXTS, list("aabbc"), backbone=models.encoder_folder(tmp_path / "base"))
    model.save(tmp_path / "m")
    edit_tensor(tmp_path / "m/backbone/model.safetensors", "word_embeddings")
    with pytest.raises(cg.ModelError, match=r"backbone/model\.safetensors"):
        cg.load(tmp_path / "m")


@pytest.mark.parametrize("then_copied", [False, True])
def test_an_edit_to_a_folder_of_the_first_release_is_kept(tmp_path, then_copied):
    folder = shutil.copytree(FIXTURES / "format-1/timm/model", tmp_path / "m")
    os.utime(folder / "classgraft.json", (1e9, 1e9))
    edit_tensor(folder / "model.safetensors", "head.weight")
    rows = load_file(folder / "model.safetensors")["head.weight"].numpy().copy()
    if then_copied:
        (folder / "classgraft.json").touch()
        with pytest.raises(cg.SaveError, match="Load it again"):
            later(folder)
    assert_array_equal(later(folder).weights[:-1], rows)


def test_a_copy_with_other_line_ends_opens_without_a_framework(bert, tmp_path):
    folder = shutil.copytree(bert, tmp_path / "copy", copy_function=shutil.copyfile)
    for file in folder.glob("*.json"):
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    script = "import sys, classgraft as cg; cg.load(sys.argv[1]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, folder], check=True)


@pytest.mark.parametrize("kind", ["bert", "graph"])
def test_the_second_of_two_loads_cannot_save_over_the_first(request, kind):
    path, inputs = request.getfixturevalue(kind), TEXTS if kind == "bert" else IMAGES
    examples = [cg.load(path).embed([one]) for one in inputs[2:4]]
    first, second = (cg.load(path).refine(one, "new") for one in examples)
    first.save(path)
    with pytest.raises(cg.SaveError, match="Load it again"):
        second.save(path)
    assert_array_equal(cg.load(path).weights, first.weights)
    second.save(path.with_stem("elsewhere"))


def test_an_edit_after_loading_is_not_saved_over(bert):
    model = cg.load(bert)
    edit_bert(bert, lambda model: model.classifier.weight.mul_(2))
    with pytest.raises(cg.SaveError, match="edited"):
        model.save(bert)


def test_one_program_saves_again_and_again_until_another_goes_on(tmp_path):
    model = World().extended()
    for saved in (model, model, model.balance(1), World(1).extended(), model.balance(2)):
        saved.save(tmp_path)
    loaded = cg.load(tmp_path)
    for saved in (loaded, loaded.balance(3), loaded.balance(3).remove("new 0")):
        saved.save(tmp_path)
    with pytest.raises(cg.SaveError):
        model.save(tmp_path)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_the_next_save_clears_what_a_killed_first_save_left(tmp_path):
    assert run(KILLED_AT_EVERY_STEP, "none", tmp_path).wait() == 0
    model = World().extended()
    assert list(tmp_path.glob("*/.classgraft-staging*"))
    for attempt in tmp_path.iterdir():
        model.save(attempt / "model")
    assert not list(tmp_path.rglob(".classgraft-staging*"))


def test_a_fresh_repository_takes_a_model(tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / ".gitattributes").write_text("mine")
    World().extended().save(tmp_path)
    assert (tmp_path / ".git").is_dir() and len(cg.load(tmp_path).added) == 4


@pytest.mark.parametrize("kind", ["bert", "graph"])
def test_a_save_names_the_private_files_and_keeps_them_private(request, kind):
    path = request.getfixturevalue(kind)
    next(path.parent.rglob("classgraft.safetensors")).chmod(0o400)
    with pytest.warns(cg.ClassgraftWarning, match=r"classgraft.* To publish"):
        later(path)
    [state] = path.parent.rglob("classgraft.safetensors")
    assert stat.S_IMODE(state.stat().st_mode) == 0o400


def test_a_graph_keeps_its_encoder_through_saves_in_place(tmp_path):
    how = {"classes": models.CLASSES, "encoder": models.encoder_folder(tmp_path / "words")}
    path = tmp_path / "m.onnx"
    cg.load(models.onnx_file(tmp_path / "base.onnx"), **how).add(["zebra"]).save(path)
    shutil.rmtree(how["encoder"])
    model = cg.load(path, cache=False)
    for shift in (1, 2):
        model.balance(shift).save(path)
    model.add(["pagoda"]).save(path)
    assert cg.load(path, cache=False).add(["dahlia"]).added == ["zebra", "pagoda", "dahlia"]


def test_a_local_encoder_moves_with_the_model_and_its_path_does_not(tmp_path):
    encoder = models.encoder_folder(tmp_path / "secret-project")
    model = cg.load(models.timm_model(), encoder=encoder).add(["zebra"])
    model.save(tmp_path / "m")
    expected = model.add(["pagoda"]).weights
    shutil.rmtree(encoder)
    moved = (tmp_path / "m").rename(tmp_path / "moved")
    cg.load(moved).save(moved)
    for file in filter(os.path.isfile, moved.rglob("*")):
        assert str(tmp_path).encode() not in file.read_bytes()
    assert_allclose(cg.load(moved, cache=False).add(["pagoda"]).weights, expected, atol=1e-5)

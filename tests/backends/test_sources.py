"""Names, checkpoints, and folders that are damaged, saved over or not to be trusted."""

import argparse
import json
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from numpy.testing import assert_allclose
from safetensors.torch import save_file

import classgraft as cg
from classgraft.backends.options import Options
from classgraft.backends.registry import open_model
from tests import models
from tests.backends.families import IMAGES, NEW, extended, timm_logits, timm_reload, vectors
from tests.models import CLASSES, SIZE


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_two_rows_with_one_name_both_survive(tmp_path):
    extended(models.vit_folder(tmp_path / "source", ["crane", "crane", "rose"])).save(
        tmp_path / "a"
    )
    config = json.loads((tmp_path / "a" / "config.json").read_text())
    assert sorted(config["label2id"].values()) == [0, 1, 2, 3]


def test_placeholders_are_not_names():
    model = models.bert_model(["LABEL_0", "LABEL_1", "LABEL_2"])
    with pytest.raises(cg.ClassgraftError, match=r"Give 3 names.*--names"):
        cg.load(model, preprocess=models.tokenizer())


def test_a_wrong_number_of_names_gives_both_counts():
    with pytest.raises(cg.ClassgraftError, match="2 class names for the 6 rows"):
        cg.load(models.timm_model(), classes=["a", "b"])


def test_only_timms_own_weights_get_imagenets_names():
    assert "stupa, tope" in cg.load("resnet18.a1_in1k").classes
    live = timm.create_model("resnet18.a1_in1k", pretrained=True)
    assert "stupa, tope" in cg.load(live).classes
    torch.nn.init.normal_(live.fc.weight, std=0.01)
    with pytest.raises(cg.ClassgraftError, match="Give 1000 names"):
        cg.load(live)


def test_every_count_in_a_saved_timm_config_agrees(tmp_path):
    source = models.timm_folder(tmp_path / "source")
    edit(source / "config.json", label_descriptions={name: f"a {name}" for name in CLASSES})
    extended(source).save(tmp_path / "saved")
    counts = []
    text = (tmp_path / "saved" / "config.json").read_text()
    json.loads(text, object_hook=lambda fields: counts.append(fields.get("num_classes", 7)))
    assert set(counts) == {7}
    assert list(json.loads(text)["label_descriptions"]) == [*CLASSES, NEW]


def test_a_timm_config_describes_its_classes(tmp_path):
    ids = [f"/m/0{row}x" for row in range(len(CLASSES))]
    plain, source = (models.timm_folder(tmp_path / name, ids) for name in ("plain", "source"))
    descriptions = dict(zip(ids, CLASSES, strict=True))
    edit(source / "config.json", label_descriptions=descriptions)
    encoder = models.encoder_folder(tmp_path / "encoder")
    found = cg.load(source, encoder=encoder).add(["zebra"])
    told = cg.load(plain, encoder=encoder, knowledge=descriptions).add(["zebra"])
    assert_allclose(found.weights, told.weights)
    assert found.classes[:-1] == ids
    own = cg.load(source, knowledge={ids[0]: "a pony"}).catalog.entries
    assert [entry.description for entry in own[:2]] == ["a pony", "tiger"]


def test_a_stale_count_in_the_source_never_gives_a_random_head(tmp_path):
    edit(models.timm_folder(tmp_path / "timm") / "config.json", model_args={"num_classes": 5})
    labels = {"id2label": dict(enumerate("abc")), "label2id": {}}
    edit(models.vit_folder(tmp_path / "vit") / "config.json", **labels)
    for source in tmp_path.iterdir():
        with pytest.raises(cg.ClassgraftError, match=r"is \(6,.* in the weights"):
            cg.load(source, classes=CLASSES)


def test_a_backbone_is_not_a_classifier(tmp_path):
    headless = timm.create_model("test_resnet", num_classes=0)
    for source in (models.encoder_folder(tmp_path), headless):
        with pytest.raises(cg.ClassgraftError, match="classgraft train"):
            cg.load(source, classes=CLASSES)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state, other: {"state_dict": state, "epoch": 3, "metric": np.float64(0.9)},
        lambda state, other: {"state_dict": other, "state_dict_ema": state},
        lambda state, other: {"model": {f"module.{key}": value for key, value in state.items()}},
        lambda state, other: {"state_dict": {f"model._orig_mod.{k}": v for k, v in state.items()}},
    ],
    ids=["wrapped", "averaged", "parallel", "compiled in Lightning"],
)
def test_checkpoints(wrap, tmp_path):
    original = models.timm_model()
    torch.save(
        wrap(original.state_dict(), models.timm_model(seed=1).state_dict()), tmp_path / "a.pt"
    )
    model = cg.load(tmp_path / "a.pt", arch="test_resnet", image_size=SIZE, classes=CLASSES)
    assert_allclose(model.scores(IMAGES), timm_logits(original), atol=1e-5)


def test_a_checkpoint_from_timms_training_script_brings_its_own_settings(tmp_path):
    original = models.timm_model(architecture="test_vit", img_size=48)
    arguments = argparse.Namespace(model="test_vit", img_size=48, crop_pct=0.5, mean=[0.1] * 3)
    torch.save({"state_dict": original.state_dict(), "args": arguments}, tmp_path / "best.pth.tar")
    model = extended(tmp_path / "best.pth.tar", classes=CLASSES)
    assert "to 96 (bicubic), centre crop 48x48, mean 0.1 0.1 0.1" in model.preprocessing
    model.save(tmp_path / "saved")
    assert_allclose(
        timm_logits(timm_reload(tmp_path / "saved")[0]), model.scores(IMAGES), atol=1e-5
    )


def test_a_size_that_the_model_is_not_built_for_is_refused():
    with pytest.raises(cg.ClassgraftError, match=r"\(64, 64\).*\(32, 32\)"):
        cg.load(models.timm_model(architecture="deit_tiny_patch16_224", depth=1), image_size=64)


def test_mistakes_about_a_checkpoint_name_the_cause(tmp_path):
    path = tmp_path / "weights.safetensors"
    save_file(models.timm_model().state_dict(), path)
    for arch, cause in [(None, "--arch"), ("resnot", "'resnot'"), ("test_vit", "does not fit")]:
        with pytest.raises(cg.ClassgraftError, match=cause):
            cg.load(path, arch=arch, classes=CLASSES)
    with pytest.raises(cg.ClassgraftError, match="no model at"):
        cg.load(tmp_path / "missing.pth")


class MakesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_pickle_is_not_run(tmp_path):
    torch.save({"state_dict": MakesAFile(tmp_path / "ran")}, tmp_path / "a.pth")
    source = models.timm_folder(tmp_path / "folder")
    (source / "model.safetensors").unlink()
    (source / "pytorch_model.bin").write_bytes((tmp_path / "a.pth").read_bytes())
    for path, arch in [(tmp_path / "a.pth", "test_resnet"), (source, None)]:
        with pytest.raises(cg.ClassgraftError):
            cg.load(path, arch=arch, classes=CLASSES)
    assert not (tmp_path / "ran").exists()


def test_code_in_a_folder_is_not_run(tmp_path):
    source = models.bert_folder(tmp_path / "source")
    (source / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit(source / "config.json", model_type="own", auto_map={"AutoConfig": "own.Config"})
    with pytest.raises(cg.ClassgraftError, match="custom code"):
        cg.load(source)
    assert not (tmp_path / "ran").exists()


def test_no_config_leads_out_of_its_folder(tmp_path):
    outside = "../other/model.safetensors"
    models.timm_folder(tmp_path / "other")
    edit(
        models.timm_folder(tmp_path / "a") / "config.json", model_args={"checkpoint_path": outside}
    )
    index = models.bert_folder(tmp_path / "b") / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"classifier.weight": outside}}))
    for name in "ab":
        with pytest.raises(cg.ClassgraftError, match=r"other files|outside"):
            cg.load(tmp_path / name)


def test_a_folder_that_is_saved_over_before_its_weights_are_read(tmp_path):
    first = extended(models.timm_model())
    first.save(tmp_path)
    same, different = (cg.load(tmp_path, cache=False) for _ in range(2))

    other_head = models.timm_model()
    other_head.reset_classifier(3)
    extended(other_head, classes=CLASSES[:3]).save(tmp_path)
    assert_allclose(timm_logits(same.native()), first.scores(IMAGES), atol=1e-5)

    extended(models.timm_model(seed=1)).save(tmp_path)
    with pytest.raises(cg.ClassgraftError, match="saved over"):
        different.scores(IMAGES)


def test_a_saved_model_opens_without_a_framework(tmp_path):
    extended(models.timm_model()).save(tmp_path)
    script = (
        "import sys, classgraft as cg; model = cg.load(sys.argv[1]);"
        "print(model.explain(model.added[0]), model.preprocessing);"
        "assert not {'torch', 'timm', 'transformers', 'onnx'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-X", "utf8", "-c", script, tmp_path], check=True)


def test_the_fingerprint_follows_the_backbone_and_its_preprocessing():
    def fingerprint(model, **options):
        return open_model(model, Options(**options)).backbone.fingerprint

    usual = fingerprint(models.timm_model())
    assert fingerprint(extended(models.timm_model()).native()) == usual
    assert fingerprint(models.timm_model(seed=1)) != usual
    assert fingerprint(models.timm_model(), crop=0.5) != usual
    assert fingerprint(models.timm_model(global_pool="max")) != usual


@pytest.mark.parametrize("make", [models.timm_folder, models.vit_folder])
def test_a_tuned_backbone_reaches_the_saved_files(make, tmp_path):
    model = extended(make(tmp_path / "source")).add(vectors(["zebra"]))
    tuned = model.refine(IMAGES[:2], [NEW, "zebra"], method="paper", tune_backbone=True, lr=0.01)
    tuned.save(tmp_path / "saved")
    assert not np.allclose(tuned.scores(IMAGES)[:, :6], model.scores(IMAGES)[:, :6])
    reloaded = cg.load(tmp_path / "saved", cache=False)
    assert_allclose(reloaded.scores(IMAGES), tuned.scores(IMAGES), atol=1e-5)

"""Which arguments are files, which files are never written over, and which paths are shown."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import classgraft as cg
from tests import models
from tests.cli.test_commands import run
from tests.storage.test_lost_work import grafted
from tests.storage.test_saving import contents


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("made")
    grafted(cg.load(models.bert_folder(root / "bert"))).save(root / "texts")
    source = models.onnx_file(root / "base.onnx")
    images = grafted(cg.load(source, classes=models.CLASSES, image_size=models.SIZE))
    for name in ("m", "m.onnx"):
        images.save(root / name)
    images.export(root / "plain.onnx")
    (root / "clients/acme/horse").mkdir(parents=True)
    models.images()[0].save(root / "clients/acme/horse/a.png")
    (root / "t.csv").write_text("text,class\nmy card is lost,card lost\nyes/no,top up\n")
    (root / "notes.txt").write_text("first secret\nsecond secret\n")
    (root / "names.csv").write_text("\n".join(["name", *models.INTENTS]))
    (root / "link.csv").symlink_to("t.csv")
    return root


@pytest.fixture(autouse=True)
def here(made, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(made, tmp_path / "here", symlinks=True))
    return Path()


@pytest.mark.parametrize(
    "command",
    [
        "evaluate texts t.csv --html t.csv",
        "evaluate texts t.csv --html link.csv",
        "evaluate m clients/acme --html clients/acme/horse/a.png",
        "explain m --html m/classgraft.safetensors",
        "export m -o m/model.onnx",
        "export m -o m.onnx",
        "export m -o m.tflite",
        "export plain.onnx -o plain.onnx",
        "predict texts t.csv -o link.csv",
        "predict texts hello -o m/classgraft.json",
        "predict bert hello -o bert/tokenizer.json",
        "predict bert hello --names names.csv -o names.csv",
    ],
)
def test_no_command_writes_over_an_input_or_a_model(here, command):
    before = contents(here)
    run(*command.split(), status=1)
    assert contents(here) == before


@pytest.mark.parametrize(
    ("source", "target"),
    [("m", "m/model.onnx"), ("m.onnx", "m.onnx"), ("plain.onnx", "plain.onnx"), ("m", "x.tflite")],
)
def test_export_writes_over_no_model_and_only_onnx(here, source, target):
    before = contents(here)
    with pytest.raises(cg.SaveError):
        cg.load(source).balance(1).export(target) if source == "m" else cg.load(source).export(
            target
        )
    assert contents(here) == before


def test_an_output_replaces_an_earlier_one_anywhere():
    for _ in range(2):
        run("predict", "bert", "hello", "-o", "bert/answers.json")
        run("evaluate", "m", "clients/acme", "--html", "clients/acme/report")
        run("export", "m", "-o", "m/exported.onnx")


def test_a_string_is_a_text_and_a_path_is_a_file():
    model = cg.load("texts")
    np.save("x.npy", np.ones((3, 16)))
    for texts in (["hello", "notes.txt"], ["notes.txt"], ["clients/"], ["-"], ["x.npy"]):
        assert [p.input for p in model.predict(texts)] == texts
    with pytest.warns(cg.ClassgraftWarning, match="Path"):
        assert [m.input for m in model.search("new", "notes.txt")] == ["notes.txt"]
    assert model.refine(["notes.txt"], "new").explain("new").examples == 1
    assert [len(model.predict(Path(name))) for name in ("notes.txt", "x.npy")] == [2, 3]
    assert len(model.evaluate("t.csv").inputs) == 2


def test_a_command_reads_the_files_that_it_names():
    run("embed", "texts", "t.csv", "-o", "t.parquet")
    run("embed", "texts", "t.parquet", "-o", "t.parquet", status=1)
    for file in ("t.csv", "t.parquet"):
        assert "my card is lost" in run("predict", "texts", file).stdout
        assert "2 inputs" in run("evaluate", "texts", file).stdout
    assert "secret" in run("search", "texts", "new", "hello", "notes.txt").stdout
    run("refine", "texts", "--negatives", "new=notes.txt", "--unlabelled", "t.csv", "-o", "texts")
    assert cg.load("texts").explain("new").negatives == 2
    run("refine", "texts", "--forget", "notes.txt", "-o", "texts")
    assert cg.load("texts").explain("new").negatives == 0


def test_a_report_shows_no_folders_and_whole_texts():
    for model, examples, shown in [("m", "clients/acme", "a.png"), ("texts", "t.csv", "yes/no")]:
        for name, shift in [("old", -99), ("new", 99)]:
            cg.load(model).balance(shift).save(name)
        run("evaluate", "new", examples, "--against", "old", "--html", "r.html")
        notebook = cg.load("new").evaluate(examples, against=cg.load("old"))._repr_html_()
        for page in (Path("r.html").read_text(encoding="utf-8"), notebook):
            assert f">{shown}</p>" in page and "clients" not in page and "acme/" not in page
        for name in ("old", "new"):
            shutil.rmtree(name)


@pytest.mark.parametrize(
    "option",
    [
        {"image_size": 64},
        {"crop": 0.5},
        {"arch": "vgg11"},
        {"multi_label": True},
        {"preprocess": id},
    ],
)
def test_an_option_that_a_model_cannot_follow_is_refused(option):
    with pytest.raises(cg.InputError, match=next(iter(option))):
        cg.load("m", **option)
    with pytest.raises(cg.InputError, match=next(iter(option))):
        cg.load(models.clip_folder(Path("clip")), classes=models.CLASSES, **option)


def test_options_may_repeat_what_was_saved_or_serve_the_older_model():
    timm_folder = models.timm_folder(Path("timm"))
    how = {"arch": "test_resnet", "image_size": 48, "crop": 0.8, "classes": models.CLASSES}
    grafted(cg.load(timm_folder / "model.safetensors", **how)).save("from-checkpoint")
    assert cg.load("from-checkpoint", **how).added == ["new"]
    run("evaluate", "m", "clients/acme", "--against", "timm", "--image-size", 64)

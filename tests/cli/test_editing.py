"""The commands that edit the class list, and every edit on every family."""

import csv
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import classgraft as cg
from tests import models
from tests.backends.families import FAMILIES, NEW, extended, vectors
from tests.cli.test_commands import run
from tests.world import World


@pytest.fixture
def world(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    world = World(n_known=5)
    world.head().save("model")
    world.table(tmp_path / "children.csv", world.new[:2])
    np.save("inputs.npy", world.draw(world.known, 8)[0])
    return world


def test_a_month_of_edits(world, tmp_path):
    run("rename", "model", "known 00=first | <b>", "-o", "model")
    run("merge", "model", "known 03", "known 04", "--into", "last", "-o", "model")
    printed = run("remove", "model", "known 01", "-o", "model").stdout
    lines = [line.split() for line in printed.splitlines()]
    assert lines[3:7] == [
        ["known", "01", "1", "none"],
        ["known", "02", "2", "1"],
        ["last", "3", "2"],
        ["last", "4", "3"],
    ]
    assert "| known 02 | known | 2 | 2 | 1 |" in (tmp_path / "model" / "README.md").read_text()

    result = run("split", "model", "known 02", "--classes", "children.csv", "-o", "model", "--json")
    assert json.loads(result.stdout)["moves"][-1] == {"name": "new 1", "old": None, "new": 4}
    run(
        "add",
        "model",
        "--unknown",
        "inputs.npy",
        "inputs.npy",
        "--max-known-loss",
        2,
        "-o",
        "model",
    )
    assert "cost the other classes 2 points" in run("explain", "model", "unknown").stdout
    run("explain", "model", "--html", "report.html")

    run("classes", "model", "-o", "classes.csv")
    with (tmp_path / "classes.csv").open(encoding="utf-8-sig", newline="") as file:
        assert {row["name"]: row["origin"] for row in csv.DictReader(file)} == {
            "first | <b>": "known, renamed from known 00",
            "last": "merged from known 03 + known 04",
            "new 0": "split from known 02",
            "new 1": "split from known 02",
            "unknown": "added for unknown inputs",
        }
    run("classes", "model", "-o", "classes.csv")
    assert "<b>" not in (tmp_path / "model" / "README.md").read_text()


def test_a_table_of_every_class_reads_back_after_edits(world, tmp_path):
    run("merge", "model", "known 03", "known 04", "--into", "last", "-o", "model")
    run("remove", "model", "known 01", "-o", "model")
    run("classes", "model", "-o", "classes.csv")
    table = tmp_path / "classes.csv"
    table.write_text(table.read_text(encoding="utf-8").replace("last,,", "last,the end,"), "utf-8")
    run("add", "model", "--classes", table, "-o", "model")
    described = json.loads(run("classes", "model", "--json").stdout)
    assert [row["description"] for row in described] == [None, None, "the end"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["rename", "model", "known 00=known 01"], "already a class"),
        (["rename", "model", "known 00"], "OLD=NEW"),
        (["merge", "model", "known 00", "--into", "x"], "two classes"),
        (["remove", "model", *(f"known 0{n}" for n in range(4))], "needs two classes"),
        (["split", "model", "okapi", "--classes", "children.csv"], "no class 'okapi'"),
        (["split", "model", "known 00"], "--class"),
        (["add", "model", "--class", "a", "b"], "extra argument 'b'"),
        (["add", "model", "--class", "a", "--max-known-loss", "1"], "--unknown"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(world, tmp_path, arguments, cause):
    error = run(*arguments, "-o", "out", status=1).stderr
    assert cause in error
    assert error.count("\n") == 1
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("family", FAMILIES)
def test_every_edit_works_on_every_family(family, tmp_path):
    (tmp_path / "source").mkdir()
    case = FAMILIES[family](tmp_path / "source")
    model = extended(case.source, **case.options)
    first, second, third, *_ = model.classes
    model.remove(first).merge([second, NEW], into="both").save(tmp_path / "model")
    model = cg.load(tmp_path / "model").split(third, vectors(["u", "v"])).rename({"u": "w"})
    if not model.head.multi_label:
        model = model.add_unknown(case.inputs, name="zzz")
    model.save(tmp_path / "model")

    scores = model.scores(case.inputs)
    assert_allclose(cg.load(tmp_path / "model").scores(case.inputs), scores, atol=1e-3)
    if case.reload:
        native, names = case.reload(tmp_path / "model")
        assert_allclose(case.logits(native), scores, atol=1e-3)
        assert names in (None, model.classes)


def test_an_edit_in_the_models_own_library_keeps_retired_rows_and_merges(tmp_path):
    case = FAMILIES["timm live"](tmp_path)
    model = extended(case.source, **case.options)
    first, second, third, *_ = model.classes
    model = model.remove(first).merge([second, third], into="both")
    model.save(folder := tmp_path / "model")
    config = folder / "config.json"
    config.write_text(config.read_text().replace('"both"', '"either"'))

    with pytest.warns(cg.ClassgraftWarning, match="edited"):
        edited = cg.load(folder)
    assert edited.classes == ["either", "either", *model.classes[2:]]
    later = vectors(["later"])
    edited.add(later).save(folder)
    assert_allclose(cg.load(folder).weights, model.add(later).weights, atol=1e-5)


def test_a_name_with_an_equals_sign_can_be_renamed(world):
    run("rename", "model", "known 00=size=1, small", "-o", "model")
    run("rename", "model", "size=1, small=size=2", "-o", "model")
    assert cg.load("model").classes[0] == "size=2"


def test_a_report_prints_each_notice_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, image in enumerate(models.images(2)):
        image.save(f"{number}.png")
    (tmp_path / "_classes.csv").write_text("filename,horse,tiger\n0.png,1,0\n1.png,0,0\n")
    model = str(models.timm_folder(tmp_path / "model"))
    assert run("evaluate", model, "_classes.csv", "--html", "a.html").stderr.count("Note:") == 1

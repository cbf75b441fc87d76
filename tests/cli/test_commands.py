"""The commands, on a bare head whose inputs are .npy files, and on a real ResNet."""

import csv
import json
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import classgraft as cg
from classgraft.cli import main
from tests.world import World, assert_same_model

RESNET = "timm/resnet18.a1_in1k"


def run(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def picture(path, colour, seed):
    pixels = np.random.default_rng(seed).normal(colour, 30, (6, 8, 3)).clip(0, 255)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype(np.uint8)).resize((128, 96), Image.BICUBIC).save(path)


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    root = tmp_path_factory.mktemp("real")
    for seed in range(3):
        picture(root / "examples" / "Pagoda" / f"{seed}.png", (200, 40, 40), seed)
        picture(root / "examples" / "dahlia" / f"{seed}.png", (40, 200, 40), seed)
        picture(root / "test" / "stupa" / f"{seed}.png", (40, 40, 200), seed)
    run(
        "add", RESNET, "--class", "pagoda", "--class", "dahlia=a round flower", "-o", root / "model"
    )
    return root


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_table_gives_the_same_model_as_python(tmp_path):
    world = World()
    cg.from_head(world.weights, world.bias, world.known).save("base")
    table = world.table(tmp_path / "all.csv", world.known + world.new)
    answer = json.loads(run("add", "base", "--classes", table, "-o", "out", "--json").stdout)
    assert [added["class"] for added in answer["added"]] == world.new
    assert_same_model(cg.load("out"), world.extended())

    run("classes", "out", "-o", "classes.xlsx")
    run("add", "base", "--classes", "classes.xlsx", "-o", "again")
    assert_same_model(cg.load("again"), world.extended())

    run("remove", "out", "new 0", "-o", "out")
    assert [row["name"] for row in json.loads(run("classes", "out", "--json").stdout)][
        24:
    ] == world.new[1:]


def test_predict_prints_a_line_per_input_or_writes_a_table(tmp_path):
    world = World()
    world.head().add({"=1+1": world.vectors["new 0"]}).balance(50).save("model")
    np.save("features.npy", world.draw(world.new, 1)[0])
    lines = run("predict", "model", "features.npy", "--top", 2, "--json").stdout.splitlines()
    assert [json.loads(line)["predictions"][0]["class"] for line in lines] == ["=1+1"] * 4
    run("predict", "model", "features.npy", "-o", "answers.csv")
    with (tmp_path / "answers.csv").open() as file:
        assert [row["class"] for row in csv.DictReader(file)] == ["'=1+1"] * 4


def test_a_name_cannot_drive_the_terminal():
    world = World()
    world.head().add({"a\x1b]0;b\x07": world.vectors["new 0"]}).save("model")
    assert r"a\x1b]0;b\x07" in run("explain", "model").stdout


def test_refine_learns_and_forget_takes_it_back(real):
    run("refine", real / "model", real / "examples", "-o", "refined")
    result = json.loads(run("evaluate", "refined", real / "examples", "--json").stdout)
    assert result["new"] > 60
    best = run("search", "refined", "pagoda", real / "examples", "--top", 3, "--json").stdout
    assert all("Pagoda" in json.loads(line)["input"] for line in best.splitlines())
    run("refine", "refined", "--forget", real / "examples", "-o", "refined")
    assert_same_model(cg.load("refined"), cg.load(real / "model"))


def test_a_saved_model_holds_no_path_of_an_example(real, tmp_path):
    run(
        "refine",
        real / "model",
        real / "examples",
        "--negatives",
        f"pagoda={real / 'test'}",
        "-o",
        "refined",
    )
    assert cg.load("refined").explain("pagoda").negatives == 3
    for path in (tmp_path / "refined").iterdir():
        assert real.name.encode() + b"/" not in path.read_bytes()


def test_one_picture_is_one_example_as_a_file_or_in_memory(real):
    path = real / "examples" / "dahlia" / "0.png"
    model = cg.load(real / "model").refine(real / "examples")
    assert model.refine([Image.open(path)], ["dahlia"]).explain("dahlia").examples == 3
    assert model.forget([Image.open(path)]).explain("dahlia").examples == 2


def test_max_drop_guards_a_release(real, tmp_path):
    top = cg.load(RESNET).predict(real / "test" / "stupa" / "0.png")[0].name
    with (tmp_path / "test.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["path", "class"], [real / "test" / "stupa" / "0.png", top]])
    run("balance", real / "model", "--shift", 40, "-o", "bold")
    guard = ["test.csv", "--against", RESNET, "--max-drop", 1]
    assert "lose 100.00 points" in run("evaluate", "bold", *guard, status=1).stderr
    alone = run("evaluate", "bold", "test.csv", "--max-class-drop", 99, status=1)
    assert f"loses most is {top}: 100.00 points" in alone.stdout and top in alone.stderr
    assert "Untested" in alone.stdout
    run("balance", "bold", "test.csv", "--max-known-loss", 0, "-o", "bold")
    run("evaluate", "bold", *guard)


def test_a_broken_file_is_refused_skipped_or_named(real, tmp_path):
    picture(tmp_path / "mixed" / "pagoda" / "good.jpg", (9, 9, 9), 0)
    (tmp_path / "mixed" / "pagoda" / "bad.jpg").touch()
    assert "bad.jpg" in run("refine", real / "model", "mixed", "-o", "out", status=1).stderr
    assert not (tmp_path / "out").exists()
    assert "bad.jpg" in run("refine", real / "model", "--unlabelled", "mixed", "-o", "out").stderr
    result = run("predict", real / "model", "mixed", "--json", status=1)
    assert "good.jpg" in json.loads(result.stdout)["input"]
    assert "bad.jpg" in result.stderr


def test_train_then_add(real):
    run("train", real / "examples", "--backbone", RESNET, "-o", "trained")
    assert "needs examples" in run("add", "trained", "--class", "stupa", "-o", "trained").output
    run("refine", "trained", real / "test", "-o", "trained")
    result = run("evaluate", "trained", real / "examples", real / "test", "--json")
    assert json.loads(result.stdout)["all"] == 100


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["add", "no-such-folder/x/y", "--class", "okapi"], "no-such-folder"),
        (["add", "MODEL", "--class", "Stupa"], "stupa, tope"),
        (["add", "MODEL", "--classes", "missing.csv"], "missing.csv"),
        (["add", "MODEL"], "--class"),
        (["remove", "MODEL", "pagodda"], "pagoda"),
        (["refine", "MODEL", "empty"], "empty"),
        (["refine", "MODEL", "typo"], "pagoda"),
    ],
)
def test_a_mistake_is_a_short_message_and_leaves_nothing(real, tmp_path, arguments, cause):
    (tmp_path / "empty").mkdir()
    picture(tmp_path / "typo" / "pagodda" / "a.png", (0, 0, 0), 0)
    arguments = [real / "model" if word == "MODEL" else word for word in arguments]
    result = run(*arguments, "-o", "out", status=1)
    assert cause in result.stderr
    assert len(result.stderr.splitlines()) <= 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["empty", "typo"]


@pytest.mark.parametrize("command", main.commands)
def test_help_gives_an_example(command):
    assert f"  classgraft {command}" in run(command, "--help").stdout


@pytest.mark.parametrize("arguments", [["--help"], ["explain", "MODEL"], ["classes", "MODEL"]])
def test_light_commands_import_no_framework(real, arguments):
    arguments = [str(real / "model") if word == "MODEL" else word for word in arguments]
    command = [sys.executable, "-X", "importtime", "-m", "classgraft", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "click" in imported
    assert not imported & {"torch", "timm", "transformers", "scipy", "sklearn", "pyarrow"}


def test_classes_does_not_wipe_a_table_that_was_filled_in(tmp_path):
    World().extended().save("model")
    for _ in range(2):
        run("classes", "model", "-o", "classes.csv")
    table = tmp_path / "classes.csv"
    table.write_text(table.read_text().replace("new 0,,", "new 0,my own words,"))
    assert "holds something" in run("classes", "model", "-o", table, status=1).stderr
    assert "my own words" in table.read_text()

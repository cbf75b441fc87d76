"""A detector's promises, through Python and the commands."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import classgraft as cg
from classgraft.cli import main
from classgraft.core.detection import grafting
from classgraft.core.detection.positions import (
    Layout,
    Positions,
    detections,
    flattened,
    overlaps,
    stacked,
)
from classgraft.core.head import Head
from tests.detectors.scenes import KNOWN, coco, detector, scene, scenes, vectors, yolox, yolox_file

FIXTURE = Path(__file__).with_name("format-3") / "squares.onnx"


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("squares")
    coco(folder / "orange", scenes(["orange"]))
    coco(folder / "teal", scenes(["teal"], start=10))
    coco(folder / "test", scenes([*KNOWN, "orange", "teal"], start=20))
    return folder


@pytest.fixture(scope="module")
def taught(sets):
    return detector("orange", "teal").refine([sets / "orange", sets / "teal"])


def run(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def test_examples_teach_new_classes_and_the_known_ones_stay(taught, sets):
    image, boxes = scene([*KNOWN, "orange", "teal"], 99)
    [answer] = taught.predict(image)
    assert sorted((d.name, tuple(map(round, d.box))) for d in answer) == sorted(boxes)
    evaluation = taught.evaluate(sets / "test")
    assert (evaluation.new, evaluation.known) == (pytest.approx(100), pytest.approx(100))
    assert evaluation.per_class["orange"][2:] == (3, 0, 0)
    assert_array_equal(taught.weights[:3], detector().weights)


def test_the_order_of_calls_does_not_matter_and_forgetting_is_exact(taught, sets, tmp_path):
    detector("orange").refine(sets / "orange").save(tmp_path / "a.onnx")
    later = cg.load(tmp_path / "a.onnx").add(vectors("teal")).refine(sets / "teal")
    assert_allclose(later.refine(sets / "orange").weights, taught.weights, atol=1e-4)
    alone = detector("orange", "teal").refine(sets / "orange")
    assert_allclose(taught.forget(sets / "teal").weights, alone.weights, atol=1e-4)
    assert_allclose(
        taught.remove("teal").weights, detector("orange").refine(sets / "orange").weights, atol=1e-4
    )
    assert not taught.remove(["orange", "teal"]).state.holds_inputs


def test_the_explanation_rebuilds_the_row(taught):
    explanation = taught.explain("orange")
    mixed = sum(w * taught.weights[KNOWN.index(name)] for name, w in explanation.terms)
    assert_allclose(mixed + explanation.remainder, taught.weights[3], atol=1e-5)


def test_unlabelled_objects_do_not_make_it_forget_their_classes(sets, tmp_path):
    mixed = [(image, boxes[:1]) for image, boxes in scenes(["teal", "orange", "red"], 8, 40)]
    model = detector("orange", "teal").refine([sets / "orange", coco(tmp_path, mixed)])
    scores = model.evaluate(sets / "test").per_class
    assert [scores[name].found for name in ("orange", "red", "teal")] == [3, 3, 3]


def test_objects_without_a_box_near_them_are_reported(tmp_path):
    labelled = [(image, [*boxes, ("orange", (1, 1, 5, 5))]) for image, boxes in scenes(["orange"])]
    with pytest.warns(cg.ClassgraftWarning, match=r"no box near 3 of the 6 .*'orange' \(50%\)"):
        model = detector("orange").refine(coco(tmp_path, labelled))
    assert model.evaluate(tmp_path).out_of_reach == {"orange": 0.5}


def test_images_without_boxes_only_lower_a_class(tmp_path):
    model = detector("orange").balance(12)
    image, _ = scene(["red"])
    lowered = model.refine(coco(tmp_path, [(image, [])]))
    assert (
        lowered.search("orange", image)[0].probability
        < model.search("orange", image)[0].probability
    )


def test_images_of_a_new_class_alone_do_not_hide_what_known_ones_lose(taught, sets, tmp_path):
    # Their known squares have no labels, and so would count as false boxes.
    unlabelled = [(image, boxes[:1]) for image, boxes in scenes(["orange", *KNOWN], start=40)]
    greedy = taught.balance(30)
    both = greedy.evaluate([sets / "test", coco(tmp_path, unlabelled)])
    assert both.known_loss == pytest.approx(greedy.evaluate(sets / "test").known_loss)


def test_balance_finds_a_shift_that_gives_the_known_classes_back(taught, sets):
    greedy = taught.balance(30)
    assert greedy.evaluate(sets / "test").known_loss > 20
    balanced = greedy.balance(sets / "test", max_known_loss=0).evaluate(sets / "test")
    assert (balanced.known_loss, balanced.new) == (pytest.approx(0), pytest.approx(100))


def test_a_saved_detector_of_format_3_opens_and_goes_on_learning(sets):
    model = cg.load(FIXTURE)
    assert (model.classes, model.explain("orange").examples) == ([*KNOWN, "orange"], 3)
    model = model.add(vectors("teal")).refine(sets / "teal")
    assert model.evaluate(sets / "test").new == pytest.approx(100)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, sets: m.split("red", ["a", "b"]), "is a detector"),
        (lambda m, sets: m.scores(sets / "test"), "is a detector"),
        (lambda m, sets: m.remove("red"), "own classes"),
        (lambda m, sets: m.refine(unlabelled=sets / "test"), "unlabelled does not apply"),
        (lambda m, sets: m.refine(sets / "test", method="paper"), "method does not apply"),
        (lambda m, sets: m.remove("teal").refine(sets / "teal"), r"labels\.json.*'teal'"),
    ],
)
def test_what_it_cannot_do_gets_a_plain_error(call, message, taught, sets):
    with pytest.raises(cg.ClassgraftError, match=message):
        call(taught, sets)


@pytest.mark.parametrize("count", [1, 2])
def test_a_detector_with_one_or_two_classes_learns_another(count, tmp_path):
    known = vectors(*KNOWN[:count])
    model = cg.load(yolox(count), classes=list(known), knowledge=known).add(vectors("teal"))
    model = model.refine(coco(tmp_path / "teal", scenes(["teal"], 5)))
    evaluation = model.evaluate(coco(tmp_path / "test", scenes([*known, "teal"], start=9)))
    assert evaluation.known == pytest.approx(100) and evaluation.new > 50


def test_the_commands(sets, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("names.txt").write_text("\n".join(KNOWN))
    rows = (
        f"{name},{r},{g},{b}\n" for name, (r, g, b) in vectors(*KNOWN, "orange", "teal").items()
    )
    Path("colours.csv").write_text("name,r,g,b\n" + "".join(rows))
    old = yolox_file(tmp_path)
    run("add", old, "--names", "names.txt", "--classes", "colours.csv", "-o", "new.onnx")
    run("refine", "new.onnx", sets / "orange", sets / "teal", "-o", "new.onnx")
    assert "Examples: 3" in run("explain", "new.onnx", "orange")

    shutil.copytree(sets / "orange", "photos")
    Path("photos/broken.png").write_bytes(b"")
    printed = run("predict", "new.onnx", "photos", "--draw", "photos", status=1)
    assert printed.count("orange") == 3 and "broken.png" in printed
    assert Image.open("photos/0.boxes.jpg").size == (64, 48)
    run("predict", "new.onnx", sets / "orange", "-o", "found.json")
    found = json.loads(Path("found.json").read_text())
    assert [box["category_id"] for box in found["annotations"]] == [3, 3, 3]
    assert "teal" in run("search", "new.onnx", "teal", sets / "orange", sets / "teal", "--top", 1)

    compared = sets / "test", "--against", old, "--names", "names.txt", "--max-drop", 1
    assert "Passed" in run("evaluate", "new.onnx", *compared, "--html", "report.html")
    assert "3 found" in Path("report.html").read_text()
    run("balance", "new.onnx", "--shift", 30, "-o", "new.onnx")
    assert "points of AP50" in run("evaluate", "new.onnx", *compared, status=1)
    assert "is a detector" in run("studio", "new.onnx", "photos", status=1)


@given(st.integers(0, 999), st.integers(1, 3))
def test_stacking_undoes_flattening(seed, levels):
    rows = np.random.default_rng(seed).normal(size=(4, levels, 6))
    assert_allclose(stacked(Head(*flattened(rows)), levels), rows, atol=1e-12)


@given(st.integers(0, 999))
def test_suppression_agrees_with_torchvision(seed):
    import torch
    from torchvision.ops import batched_nms, box_iou

    random = np.random.default_rng(seed)
    boxes = np.sort(random.uniform(0, 50, (40, 2, 2)), axis=1).reshape(-1, 4)
    positions = Positions.of([random.normal(size=(40, 3))], boxes)
    head, layout = Head(np.eye(3), np.zeros(3), multi_label=True), Layout(0, 0.3)
    chances, tensor = torch.tensor(positions.probabilities(head, layout)), torch.tensor(boxes)
    assert_allclose(overlaps(boxes, boxes), box_iou(tensor, tensor), atol=1e-9)
    kept = batched_nms(tensor, *chances.max(dim=1), 0.3)
    assert_allclose(detections(positions, head, layout, (50, 50), 0)[2], tensor[kept])


@given(st.integers(0, 999), st.integers(2, 15))
def test_beside_few_classes_a_row_from_words_rises_slower_than_any_known_one(seed, count):
    random = np.random.default_rng(seed)
    known = random.normal(size=(count, 1, 33))
    centred = (known - known.mean(axis=0))[:, 0, :-1]
    mix = random.normal(size=(2, count))
    mix /= np.linalg.norm(mix @ centred, axis=1, keepdims=True) / np.linalg.norm(centred[0])
    rows = grafting.from_words(known, Layout(0.3, 0.5), mix)[0] - known.mean(axis=0)
    assert (rows[:, 0, :-1] @ centred.T / np.square(centred).sum(axis=1)).max() < 0.7

"""Classifiers that Ultralytics itself trains, exports and runs."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import classgraft as cg
from classgraft.backends.ultralytics.checkpoints import library
from tests.backends import families
from tests.backends.families import COLOURS, IMAGES, NEW, extended, python, yolo
from tests.models import CLASSES

CONFIG = """
nc: 3
backbone: [[-1, 1, Conv, [16, 9, 8]], [-1, 1, C2f, [16, True]], [-1, 1, Conv, [32, 3, 4]]]
head: [[-1, 1, Classify, [nc]]]
"""
TRAIN = """
import json, os
from ultralytics import YOLO
model = YOLO("tiny-cls.yaml")
model.train(
    data=os.path.abspath("data"), project=os.getcwd(), name="run", imgsz=32, epochs=8, batch=6,
    nbs=6, workers=0, amp=False, plots=False, device="cpu", auto_augment=None, hsv_h=0,
)
print(json.dumps(model.export(format="onnx", simplify=False)))
"""
COMPARE = """
import glob, json, sys, torch
from ultralytics import YOLO
old, new = YOLO("run/weights/best.pt"), YOLO("grown.pt")
before, after = old.model.state_dict(), new.model.state_dict()
images = torch.rand(4, 3, 32, 32)
yellow = sorted(glob.glob("examples/yellow/*"))
assert "classgraft" not in sys.modules
print(json.dumps({
    "same": all(torch.equal(after[k][: len(v)] if v.ndim else v, v) for k, v in before.items()),
    "gap": (new.model(images)[1][:, :3] - old.model(images)[1]).abs().max().item(),
    "names": list(new.names.values()),
    "pt": [result.probs.data.tolist() for result in new(yellow, verbose=False)],
    "onnx": [result.names[3] for result in YOLO("grown.onnx", task="classify")(yellow[0])],
}))
"""


def test_a_trained_classifier_grows_and_runs_in_ultralytics_alone(tmp_path):
    offline = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "YOLO_CONFIG_DIR": str(tmp_path)}
    for split in ("train", "val"):
        families.coloured_folders(tmp_path / "data" / split, COLOURS)
    (tmp_path / "tiny-cls.yaml").write_text(CONFIG)
    exported = python(TRAIN, tmp_path, **offline)
    best = tmp_path / "run/weights/best.pt"
    assert_allclose(cg.load(exported).scores(IMAGES), cg.load(best).scores(IMAGES), atol=1e-4)
    extended(exported).save(tmp_path / "grown.onnx")

    yellow = families.add_and_refine(best, tmp_path / "grown.pt", tmp_path)
    seen = python(COMPARE, tmp_path, **offline)
    assert seen["same"]
    assert seen["gap"] < 1e-5
    assert seen["names"] == [*COLOURS, "yellow"]
    assert seen["onnx"] == [NEW]
    assert_array_equal(np.argmax(seen["pt"], axis=1), 3)
    ours = [answer.probability for answer in cg.load(tmp_path / "grown.pt").predict(yellow)]
    assert_allclose(np.max(seen["pt"], axis=1), ours, atol=1e-3)


@pytest.fixture
def live(tmp_path):
    return yolo(tmp_path / "best.pt")


def test_half_precision_stays_half(live, tmp_path):
    extended(tmp_path / "best.pt").save(tmp_path / "grown.pt")
    model = torch.load(tmp_path / "grown.pt", weights_only=False)["model"]
    assert {parameter.dtype for parameter in model.parameters()} == {torch.float16}
    assert model.yaml["nc"] == len(CLASSES) + 1


def test_a_model_that_has_predicted_and_the_module_inside_it(live):
    expected = np.stack([result.probs.data for result in live(IMAGES, verbose=False)])
    for source in (live, live.model):
        model = extended(source)
        assert_allclose(torch.tensor(model.scores(IMAGES)[:, :-1]).softmax(1), expected, atol=1e-4)
        assert type(model.native()) is type(source)


def test_another_size_is_saved_for_ultralytics_too(live):
    model = extended(live, image_size=64)
    expected = np.stack([result.probs.data for result in model.native()(IMAGES, verbose=False)])
    assert_allclose(torch.tensor(model.scores(IMAGES)).softmax(1), expected, atol=1e-4)
    with pytest.raises(cg.ClassgraftError, match="own preprocessing"):
        cg.load(live, mean=0.5)


def test_a_damaged_file_and_another_task_are_named(live, tmp_path):
    (tmp_path / "cut.pt").write_bytes((tmp_path / "best.pt").read_bytes()[:20_000])
    with pytest.raises(cg.ClassgraftError, match=r"cut\.pt .*damaged"):
        cg.load(tmp_path / "cut.pt")
    with pytest.raises(cg.ClassgraftError, match="for the task 'segment'"):
        cg.load(library().YOLO("yolo11n-seg.yaml"))

"""Reading labelled boxes."""

import json
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from classgraft import ClassgraftWarning, InputError
from classgraft.readers.boxes import read_boxes
from tests.detectors.scenes import coco, scenes, voc, yolo

LABELLED = [*scenes(["orange", "red"], 2), *scenes([], 1)]
FORMATS = [coco, partial(coco, images="val2017", file="annotations/val.json"), yolo, voc]


def same(read, labelled):
    assert len(read) == len(labelled)
    for image, (_, boxes) in zip(read, labelled, strict=True):
        assert image.names == [name for name, _ in boxes]
        assert_allclose(image.boxes, np.reshape([box for _, box in boxes], (-1, 4)), atol=1e-3)


def edit(folder, change):
    content = json.loads((folder / "labels.json").read_text())
    change(content)
    (folder / "labels.json").write_text(json.dumps(content))


@pytest.mark.parametrize("write", FORMATS)
def test_every_format_gives_the_same_boxes_among_junk(write, tmp_path):
    write(tmp_path, LABELLED)
    (tmp_path / "._labels.json").write_bytes(b"\0\5")
    (tmp_path / "README.txt").write_text("Squares")
    (tmp_path / "settings.json").write_text("[]")
    same(read_boxes(tmp_path), LABELLED)


def test_yolo_splits_with_the_same_file_names_keep_their_own_labels(tmp_path):
    others = scenes(["teal"], 3, 5)
    yolo(yolo(tmp_path, LABELLED), others, "val")
    same(read_boxes(tmp_path), LABELLED + others)
    same(read_boxes(tmp_path / "data.yaml"), LABELLED + others)
    same(read_boxes(tmp_path / "images" / "val"), others)


def test_a_coco_file_picks_its_split_and_two_files_for_one_image_are_refused(tmp_path):
    others = scenes(["teal"], 3, 5)
    coco(tmp_path, LABELLED, "train", "annotations/instances_train.json")
    coco(tmp_path, others, "val", "annotations/instances_val.json")
    same(read_boxes(tmp_path / "annotations/instances_val.json"), others)
    coco(tmp_path, others, "val", "annotations/old_val.json")
    with pytest.raises(InputError, match=r"instances_val\.json and .*old_val\.json both"):
        read_boxes(tmp_path)


def test_a_yolo_class_called_no_stays_a_word(tmp_path):
    (yolo(tmp_path, scenes(["red"], 1)) / "data.yaml").write_text("names: [no, yes]")
    assert read_boxes(tmp_path)[0].names == ["no"]


def test_yolo_names_keep_their_numbers_across_a_gap(tmp_path):
    (yolo(tmp_path, scenes(["orange"], 1)) / "data.yaml").write_text("names: {1: a, 3: b, 4: c}")
    assert read_boxes(tmp_path)[0].names == ["b"]


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("tool_turns", [True, False])
def test_boxes_come_out_in_the_upright_image(orientation, tool_turns, tmp_path):
    [(image, [(_, box)])] = labelled = scenes(["red"], 1)
    turns = {5: "TRANSPOSE", 6: "ROTATE_90", 7: "TRANSVERSE", 8: "ROTATE_270"}
    stored, exif = image.transpose(Image.Transpose[turns[orientation]]), Image.Exif()
    exif[0x112] = orientation
    stored.save(coco(tmp_path, labelled) / "0.png", exif=exif)
    if not tool_turns:
        top, left = np.argwhere(np.asarray(stored)[:, :, 0] > 200)[0].tolist()
        edit(tmp_path, lambda c: c["annotations"][0].update(bbox=[left, top, 16, 16]))
        edit(tmp_path, lambda c: c["images"][0].update(width=48, height=64))
    assert_allclose(read_boxes(tmp_path)[0].boxes, [box])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c["annotations"][0].update(bbox=[60, 0, 30, 9]), "labels.json.*outside.*0.png"),
        (lambda c: c["annotations"][0].update(bbox=[9, 9, -5, 9]), "labels.json"),
        (lambda c: c["annotations"][0].update(category_id=99), "labels.json.*class 99"),
        (lambda c: c["annotations"][0].update(image_id=99), "labels.json.*image 99"),
        (lambda c: c["images"][0].update(file_name="gone.png"), "labels.json.*gone.png.*missing"),
        (lambda c: c["images"][0].update(width=640, height=480), "labels.json.*640x480"),
        (lambda c: c.pop("categories"), "labels.json.*lacks 'categories'"),
    ],
)
def test_a_faulty_label_is_named(change, message, tmp_path):
    edit(coco(tmp_path, LABELLED), change)
    with pytest.raises(InputError, match=message):
        read_boxes(tmp_path)


@pytest.mark.parametrize("write", [yolo, voc])
def test_a_missing_image_is_named(write, tmp_path):
    next(write(tmp_path, LABELLED).rglob("1.png")).unlink()
    with pytest.raises(InputError, match=r"1\.(txt|xml).*missing"):
        read_boxes(tmp_path)


def test_an_image_without_a_label_file_is_no_background(tmp_path):
    (yolo(tmp_path, LABELLED) / "labels/train/0.txt").unlink()
    with pytest.warns(ClassgraftWarning, match="Left out.*0.png"):
        same(read_boxes(tmp_path), LABELLED[1:])


def test_a_classifiers_examples_are_refused(tmp_path):
    (tmp_path / "red").mkdir()
    LABELLED[0][0].save(tmp_path / "red" / "a.png")
    with pytest.raises(InputError, match=f"{tmp_path.name} has no boxes.*classifiers"):
        read_boxes(tmp_path)

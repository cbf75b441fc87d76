"""The sets of boxes, the draws of examples, and scoring by pycocotools. No classgraft here."""

import contextlib
import io
import json
import shutil
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


@dataclass(frozen=True)
class Photo:
    path: Path
    #: Each is (name, (x, y, width, height), is a crowd).
    objects: tuple

    def shows(self, name):
        return any(own == name for own, *_ in self.objects)

    def only(self, names):
        return Photo(self.path, tuple(each for each in self.objects if each[0] in names))

    def open(self):
        return Image.open(self.path).convert("RGB")


def photos(folder):
    content = json.loads((folder / "annotations.json").read_text())
    names, objects = {c["id"]: c["name"] for c in content["categories"]}, defaultdict(list)
    for box in content["annotations"]:
        entry = names[box["category_id"]], tuple(box["bbox"]), box["iscrowd"]
        objects[box["image_id"]].append(entry)
    return [Photo(folder / i["file_name"], tuple(objects[i["id"]])) for i in content["images"]]


def draw(pool, names, count, seed):
    """Photos in which each of `names` appears `count` times, with only those classes labelled."""
    shuffled, chosen = [pool[i] for i in np.random.default_rng(seed).permutation(len(pool))], []
    for name in names:
        lacking = count - sum(photo.shows(name) for photo in chosen)
        chosen += [p for p in shuffled if p.shows(name) and p not in chosen][: max(lacking, 0)]
    return [photo.only(names) for photo in chosen]


def as_coco(given, names):
    boxes = [
        {"image_id": i, "category_id": names.index(name), "bbox": list(box), "iscrowd": crowd}
        | {"area": box[2] * box[3]}
        for i, photo in enumerate(given)
        for name, box, crowd in photo.only(names).objects
    ]
    return {
        "images": [{"id": i, "file_name": f"{i}.jpg"} for i in range(len(given))],
        "categories": [{"id": i, "name": name} for i, name in enumerate(names)],
        "annotations": [box | {"id": i} for i, box in enumerate(boxes, 1)],
    }


def write_examples(folder, given, names):
    folder.mkdir(exist_ok=True)
    for number, photo in enumerate(given):
        shutil.copyfile(photo.path, folder / f"{number}.jpg")
    (folder / "boxes.json").write_text(json.dumps(as_coco(given, names)))
    return folder


def scores(found, given, names, threshold):
    """AP50, and F1 at `threshold`, in percent, for each of `names` that appears.

    `found` maps a photo's path to its detections, each (name, score, (x0, y0, x1, y1)).
    """
    results = [
        {"image_id": i, "category_id": names.index(name), "score": score}
        | {"bbox": [x0, y0, x1 - x0, y1 - y0]}
        for i, photo in enumerate(given)
        for name, score, (x0, y0, x1, y1) in found[photo.path]
        if name in names
    ]
    if not results:
        return np.zeros((2, len(names)))
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = as_coco(given, names)
        truth.createIndex()
        judge = COCOeval(truth, truth.loadRes(results), "bbox")
        judge.params.iouThrs, judge.params.maxDets = np.array([0.5]), [100]
        judge.params.areaRng, judge.params.areaRngLbl = [[0, 1e10]], ["all"]
        judge.evaluate()
        judge.accumulate()
    counts = np.zeros((len(names), 3))
    for each in filter(None, judge.evalImgs):
        shown = (np.array(each["dtScores"]) > threshold) & (each["dtIgnore"][0] == 0)
        right = shown & (each["dtMatches"][0] > 0)
        counts[each["category_id"]] += right.sum(), shown.sum(), (each["gtIgnore"] == 0).sum()
    right, shown, wanted = counts[counts[:, 2] > 0].T
    precision = judge.eval["precision"][0, :, :, 0, 0].mean(axis=0)
    return 100 * np.array([precision[precision >= 0], 2 * right / (shown + wanted)])

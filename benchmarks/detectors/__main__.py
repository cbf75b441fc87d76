"""Add classes to DETR or YOLOX-Nano, and score the saved models without classgraft.

python -m benchmarks.detectors DATA [--yolox yolox_nano.onnx] [--tasks raccoon hidden]
"""

import argparse
import hashlib
import tempfile
import warnings
from pathlib import Path

import numpy as np
from transformers.utils import logging

import classgraft as cg
from benchmarks.detectors.running import Detr, Yolox
from benchmarks.detectors.tasks import draw, photos, scores, write_examples

AQUARIUM = ["fish", "jellyfish", "shark", "puffin", "penguin", "stingray", "starfish"]
#: The new classes, the sets that show them, and the numbers of images.
TASKS = {
    "raccoon": (["raccoon"], ["raccoon"], (0, 1, 5, 10)),
    "wordless": (["raccoon"], ["raccoon"], (1, 5, 10)),
    "three": (["raccoon", "penguin", "shark"], ["raccoon", "aquarium"], (0, 5)),
    "aquarium": (AQUARIUM, ["aquarium"], (0, 5)),
    # These are taken out of the head first. No constant was chosen on them.
    "hidden": (["bottle", "clock", "surfboard"], [], (0, 1)),
}


def remembering(locate):
    """The draws share photos, and the backbone never changes."""
    seen = {}

    def remembered(model, item):
        key = hashlib.sha256(item.value.read_bytes()).digest()
        return seen[key] if key in seen else seen.setdefault(key, locate(model, item))

    return remembered


def run(task, family, boxes, scratch):
    new, sets, counts = TASKS[task]
    coco, source, options = photos(boxes / "coco/test"), family.source, family.options
    known = [
        name for name in (boxes / "coco/names.txt").read_text().splitlines() if name not in new
    ]
    pool = [photo for name in sets for photo in photos(boxes / name / "examples")] or coco
    test = [photo for name in sets for photo in photos(boxes / name / "test")]
    if task == "hidden":
        source, options = family.without(new, scratch / f"without{family.suffix}")
    original, before = cg.load(source, **options), family.detect(source, coco)
    if task == "wordless":
        # A class that is equally far from all known ones starts from their mean row.
        count = len(original.classes)
        model = cg.load(source, knowledge=np.eye(count), **options).add({new[0]: np.ones(count)})
    else:
        model = original.add(new)
    for count in counts:
        figures = []
        for seed in range(3 if count else 1):
            examples = draw(pool, new, count, seed)
            rest = [photo for photo in coco if photo.path not in {each.path for each in examples}]
            with tempfile.TemporaryDirectory() as folder:
                saved = Path(folder) / f"model{family.suffix}"
                given = write_examples(Path(folder) / "examples", examples, new)
                (model.refine(given) if count else model).save(saved)
                found = family.detect(saved, test + rest)
            was, now = (scores(each, rest, known, family.threshold)[0] for each in (before, found))
            means = scores(found, test + rest, new, family.threshold).mean(axis=1)
            figures.append([*means, (was - now).mean(), (was - now).max()])
        line = "AP50 {:5.1f}  F1 {:5.1f}  known lose {:z4.1f}  worst {:3.0f}"
        line = line.format(*np.mean(figures, axis=0))
        print(f"{task:9} {count:2} images  {line}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--yolox", type=Path, help="Run this YOLOX-Nano in place of DETR.")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--cache", type=Path, help="A folder that keeps DETR's queries.")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    cg.Detector.locate, boxes = remembering(cg.Detector.locate), arguments.data / "boxes"
    with tempfile.TemporaryDirectory() as scratch:
        names = (boxes / "coco/names.txt").read_text().splitlines()
        cache = arguments.cache or Path(scratch)
        family = Yolox(arguments.yolox, names) if arguments.yolox else Detr(cache)
        for task in arguments.tasks:
            run(task, family, boxes, Path(scratch))


if __name__ == "__main__":
    main()

"""The usual way to add a class: train all of DETR on ten photos of it.

    python -m benchmarks.detectors.fine_tuning DATA [--time]

The settings are those of transformers' guide to object detection: 480 pixels, 30 epochs, AdamW at
5e-5 on a cosine schedule, weight decay 1e-4, gradients clipped to 0.01, and flips. A batch is two
photos, where the guide's eight would leave only 60 steps. The head keeps its rows and gains one.
`--time` runs three of the epochs, and times `refine` on the same photos.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import ImageOps
from transformers import AutoImageProcessor, AutoModelForObjectDetection

from benchmarks.detectors.tasks import draw, photos, scores, write_examples

DETR, EPOCHS, BATCH = "facebook/detr-resnet-50", 30, 2


def with_raccoon(model):
    old, row = model.class_labels_classifier, model.config.num_labels
    new = torch.nn.Linear(old.in_features, row + 2)
    with torch.no_grad():
        for before, after in ((old.weight, new.weight), (old.bias, new.bias)):
            after[:row], after[-1] = before[:row], before[-1]
    model.class_labels_classifier = new
    model.config.id2label = model.config.id2label | {row: "raccoon"}


def example(photo, row, flip):
    image = photo.open()
    boxes = [[image.width - x - w if flip else x, y, w, h] for _, (x, y, w, h), _ in photo.objects]
    labels = [{"category_id": row, "bbox": box, "area": box[2] * box[3]} for box in boxes]
    return ImageOps.mirror(image) if flip else image, {"image_id": 0, "annotations": labels}


def train(model, processor, examples, epochs=EPOCHS):
    random, row = np.random.default_rng(0), model.config.num_labels - 1
    optimiser = torch.optim.AdamW(model.parameters(), 5e-5, weight_decay=1e-4)
    steps = len(examples) // BATCH
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, EPOCHS * steps)
    model.train()
    for _ in range(epochs):
        for batch in random.permutation(len(examples)).reshape(steps, BATCH):
            for i in batch:  # One at a time, so that no time goes into padding.
                image, labels = example(examples[i], row, random.random() < 1 / 2)
                model(**processor(image, labels, return_tensors="pt")).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.01)
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
    model.eval()


@torch.inference_mode()
def detect(model, processor, given):
    found = {}
    for photo in given:
        image = photo.open()
        outputs = model(**processor(image, return_tensors="pt"))
        [result] = processor.post_process_object_detection(outputs, 0, [image.size[::-1]])
        names = [model.config.id2label[row] for row in result["labels"].tolist()]
        found[photo.path] = list(
            zip(names, result["scores"].tolist(), result["boxes"].tolist(), strict=True)
        )
    return found


def times(model, processor, examples):
    import classgraft as cg

    with tempfile.TemporaryDirectory() as scratch:
        folder = write_examples(Path(scratch), examples, ["raccoon"])
        for size, own in (("480", processor), ("800", None)):
            detector, start = cg.load(DETR, preprocess=own).add("raccoon"), time.perf_counter()
            detector.refine(folder)
            print(f"refine at {size} pixels: {time.perf_counter() - start:.1f} s")
    with_raccoon(model)
    start = time.perf_counter()
    train(model, processor, examples, 3)
    print(f"{EPOCHS} epochs at 480 pixels: {(time.perf_counter() - start) * EPOCHS / 3:.0f} s")


def main(data, is_timed):
    torch.manual_seed(0)
    coco, test = photos(data / "boxes/coco/test"), photos(data / "boxes/raccoon/test")
    known = (data / "boxes/coco/names.txt").read_text().splitlines()
    size = {"max_height": 480, "max_width": 480}
    processor = AutoImageProcessor.from_pretrained(DETR, size=size)
    model = AutoModelForObjectDetection.from_pretrained(DETR).eval()
    examples = draw(photos(data / "boxes/raccoon/examples"), ["raccoon"], 10, 0)
    if is_timed:
        times(model, processor, examples)
        return
    before, _ = scores(detect(model, processor, coco), coco, known, 0.5)
    print(f"Known classes before, at 480 pixels: AP50 {before.mean():.1f}", flush=True)

    with_raccoon(model)
    train(model, processor, examples)
    found = detect(model, processor, test + coco)
    print(
        "raccoon: AP50 {:.1f}, F1 {:.1f}".format(
            *scores(found, test + coco, ["raccoon"], 0.5)[:, 0]
        )
    )
    print(f"Known classes lose {(before - scores(found, coco, known, 0.5)[0]).mean():.1f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), "--time" in sys.argv)

"""From image files and texts to scores. The feature cache is off throughout."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

import classgraft as cg
from benchmarks.speed import peers
from benchmarks.speed.measuring import RESNET, Bench, table, timed
from benchmarks.tasks import load_task

DINOV2, SIGLIP = "facebook/dinov2-small", "google/siglip2-base-patch16-224"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def resnet(bench: Bench) -> None:
    model = cg.load(RESNET, cache=False, device="cpu")
    jobs = {"small images": bench.small_images(128), "12-megapixel JPEGs": bench.large_images(40)}
    race("ResNet-50", model, peers.resnet_peers(bench.scratch), bench.small_images(200), jobs)


def dinov2(bench: Bench) -> None:
    model = fitted(bench, DINOV2, "cub/dinov2s/attributes")
    jobs = {"small images": bench.small_images(80), "12-megapixel JPEGs": bench.large_images(24)}
    loop = {"transformers' loop": peers.transformers_loop(DINOV2)}
    race("DINOv2-S", model, loop, bench.small_images(200), jobs)


def siglip(bench: Bench) -> None:
    model = fitted(bench, SIGLIP, "cub/siglip2/attributes")
    jobs = {"small images": bench.small_images(40), "12-megapixel JPEGs": bench.large_images(16)}
    loop = {"transformers' loop": peers.transformers_loop(SIGLIP)}
    race("SigLIP 2", model, loop, bench.small_images(144), jobs)


def minilm(bench: Bench) -> None:
    model = fitted(bench, MINILM, "banking77/minilm/names_minilm")
    texts = [row["text"] for row in bench.rows("banking77", 6000)]
    loop = {"sentence-transformers": peers.sentence_encoder(MINILM)}
    race("MiniLM", model, loop, texts, {"texts": texts[: bench.count(3000)]})


def fitted(bench: Bench, backbone: str, task_name: str) -> cg.Classifier:
    task = load_task(bench.data, task_name)
    labels = task.names(task.train)
    return cg.fit(task.train.features, labels, backbone=backbone, cache=False, device="cpu")


def race(
    title: str,
    model: cg.Classifier,
    rivals: Mapping[str, peers.Peer],
    first_job: Sequence[Any],
    jobs: Mapping[str, Sequence[Any]],
) -> None:
    """The first job pays for any conversion, and is shown apart. Every runner is warm after it."""
    first, _ = timed(partial(model.scores, first_job))
    rows = [[f"{len(first_job):,}, the first job", "classgraft", _each(first, first_job), "", ""]]
    for kind, inputs in jobs.items():
        ours, scores = timed(partial(model.scores, inputs))
        rows.append([f"{len(inputs):,} {kind}", "classgraft", _each(ours, inputs), "", ""])
        for name, rival in rivals.items():
            rival(first_job[:4])
            seconds, found = timed(partial(rival, inputs))
            theirs = found if found.shape == scores.shape else model.scores(found)
            same = np.mean(theirs.argmax(axis=1) == scores.argmax(axis=1))
            rows.append(["", name, _each(seconds, inputs), f"{seconds / ours:.2f}x", f"{same:.1%}"])
    header = ["Inputs", "Runner", "ms each", "classgraft is faster by", "Same top class"]
    table(f"{title}, inputs to scores", header, rows)


def _each(seconds: float, inputs: Sequence[Any]) -> str:
    return f"{1000 * seconds / len(inputs):.1f}"


def agreement(bench: Bench) -> None:
    """Birds are enlarged to where the decode is reduced most, and the web photos saved as JPEG."""
    rows = bench.rows("cub", 300, "test-known")
    birds = [_as_jpeg(bench, bench.data / "cub" / row["image"], 1901) for row in rows]
    web = sorted((bench.data / "photos").iterdir())[: bench.count(52)]
    inputs = birds + [_as_jpeg(bench, path, None) for path in web]
    exact = cg.load(RESNET, cache=False, device="cpu", precision="exact").embed(inputs).features
    # The two heads share a backbone, so the cache spares the second most of its work.
    task = load_task(bench.data, "cub/resnet50/attributes")
    own = cg.fit(task.train.features, task.names(task.train), backbone=RESNET, device="cpu")
    labels = [own.classes.index(row["name"]) for row in rows]
    stock, lines = cg.load(RESNET, device="cpu"), []
    for title, head, model, part in [
        ("large birds", "CUB, from `fit`", own, slice(len(birds))),
        ("large birds", "ImageNet", stock, slice(len(birds))),
        ("web photos", "ImageNet", stock, slice(len(birds), None)),
    ]:
        answers = [model.scores(given[part]).argmax(axis=1) for given in (inputs, exact)]
        accuracies = [f"{np.mean(a == labels):.2%}" if model is own else "" for a in answers]
        same = np.mean(answers[0] == answers[1])
        lines.append([f"{len(answers[0])} {title}", head, f"{same:.1%}", *accuracies])
    header = ["Inputs", "Head", "Same top class", "Accuracy, fast", "Accuracy, exact"]
    table("The fast path beside exact float32, ResNet-50", header, lines)


def _as_jpeg(bench: Bench, path: Any, shorter_side: int | None) -> Any:
    image = Image.open(path).convert("RGB")
    if shorter_side:
        size = (round(side * shorter_side / min(image.size)) for side in image.size)
        image = image.resize(tuple(size), Image.Resampling.BICUBIC)
    image.save(bench.scratch / f"{path.stem}.jpg", quality=92)
    return bench.scratch / f"{path.stem}.jpg"

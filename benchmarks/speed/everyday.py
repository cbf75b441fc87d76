"""An owner's day: small commands on saved models, and each edit through Python and the command."""

import compileall
import csv
import json
import shutil
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from statistics import median
from typing import Any

import classgraft as cg
from benchmarks.speed.measuring import CLASSGRAFT, RESNET, Bench, launched, table, timed

DISTILBERT = "distilbert/distilbert-base-uncased"


@dataclass(frozen=True)
class Subject:
    """A saved model with an added class, and inputs that it has not seen."""

    title: str
    path: Path
    inputs: list[str]

    def unseen(self, count: int, label: str) -> Path:
        rows = [(self.inputs.pop(), label) for _ in range(count)]
        return self.listed(rows, "unseen")

    def listed(self, rows: Iterable[tuple[str, str]], name: str) -> Path:
        path = self.path.with_name(f"{name}.csv")
        with path.open("w", newline="", encoding="utf-8") as file:
            column = "text" if self.title == "DistilBERT" else "image"
            csv.writer(file).writerows([(column, "label"), *rows])
        return path

    def predict(self) -> float:
        return command("predict", self.path, self.inputs.pop())

    def edit(self, verb: str, *arguments: object) -> float:
        return command(verb, self.path, *arguments, "-o", self.path)


def command(*arguments: object) -> float:
    return launched(*CLASSGRAFT, *arguments).seconds


@cache
def subjects(bench: Bench) -> tuple[Subject, Subject, Subject]:
    """DistilBERT's head of ten classes is untrained, since only the time matters."""
    import transformers

    # pip compiles what it installs, timm included, and a checkout may never have been compiled.
    compileall.compile_dir(Path(cg.__file__).parent, quiet=1)
    photos = sorted(map(str, (bench.data / "photos").iterdir()))
    rows = bench.rows("banking77", 6000)
    names = sorted({row["name"] for row in rows})[:10]
    texts = sorted({row["text"] for row in rows if row["name"] not in names})
    resnet = Subject("ResNet-50", bench.scratch / "resnet", photos)
    text = Subject("DistilBERT", bench.scratch / "text", texts)
    graph = Subject("ResNet-50 in ONNX", bench.scratch / "resnet.onnx", photos.copy())

    stock = cg.load(RESNET)
    stock.export(bench.scratch / "stock.onnx")
    stock.add(["pagoda"]).save(resnet.path)
    cg.load(bench.scratch / "stock.onnx").add(["pagoda"]).save(graph.path)
    kind = transformers.AutoModelForSequenceClassification
    cg.load(kind.from_pretrained(DISTILBERT, num_labels=10), classes=names).add(["loans"]).save(
        text.path
    )

    uses = []
    for subject in (resnet, text):
        predictions = [subject.predict() for _ in range(2)]
        additions = [subject.edit("add", "--class", name) for name in ("kiosk", "pension")]
        for verb, times in [("predict", predictions), ("add", additions)]:
            uses.append([subject.title, f"`{verb}`", *(f"{seconds:.1f}" for seconds in times)])
    table("Earning a graph, in seconds", ["Model", "Command", "First use", "Second use"], uses)
    return resnet, text, graph


def everyday(bench: Bench) -> None:
    """Each round runs every command once, in place, and leaves the classes as it found them."""
    models, baseline = subjects(bench), []
    times: dict[str, dict[str, list[float]]] = defaultdict(partial(defaultdict, list))
    for turn in range(bench.runs):
        baseline.append(launched(sys.executable, "-c", "import timm").seconds)
        for model in models:
            name = f"{model.title} gazebo {turn}"
            found = {
                "`add` of one new name": model.edit("add", "--class", name),
                "`refine` with four new inputs": model.edit("refine", model.unseen(4, name)),
                "`predict` on one new input": model.predict(),
                "`balance`": model.edit("balance", "--shift", (turn + 1) / 10),
                "`rename`": model.edit("rename", f"{name}=renamed"),
                "`remove`": model.edit("remove", "renamed"),
            }
            for job, seconds in found.items():
                times[job][model.title].append(seconds)
    base = median(baseline)
    rows = [[job, *(f"{median(s) / base:.2f}" for s in of.values())] for job, of in times.items()]
    title = f"Everyday commands, as a share of `import timm`, which took {base:.2f} s"
    table(title, ["Command", *(model.title for model in models)], rows)


def edits(bench: Bench) -> None:
    """The labels are the model's own answers, so every input's features are in the cache."""
    resnet, text, _ = subjects(bench)
    sizes = [(text, text.inputs[: bench.count(50)]), (resnet, bench.small_images(300))]
    columns = []
    for subject, inputs in sizes:
        model = cg.load(subject.path)
        answers = [found.name for found in model.predict(model.embed(inputs))]
        labelled = subject.listed(zip(map(str, inputs), answers, strict=True), "labelled")
        columns.append(_edit_times(bench, subject.path, model, labelled))
    header = [
        f"{subject.title}, {len(inputs)} inputs: {way}"
        for subject, inputs in sizes
        for way in ("Python", "command")
    ]
    rows = [[job, *columns[0][job], *columns[1][job]] for job in columns[0]]
    table("Edits and evaluation, in seconds", ["Job", *header], rows)


def _edit_times(bench: Bench, path: Path, model: Any, labelled: Path) -> dict[str, list[str]]:
    a, b = model.classes[:2]
    both = partial(_both, bench, path)
    return {
        "`rename`": both(lambda: model.rename({a: "other"}), "rename", f"{a}=other"),
        "`merge`": both(lambda: model.merge([a, b], into="c"), "merge", a, b, "--into", "c"),
        "`split`": both(
            lambda: model.split(a, ["early", "late"]), "split", a, "--class=early", "--class=late"
        ),
        "`remove`": both(lambda: model.remove(a), "remove", a),
        "`add --unknown`": both(lambda: model.add_unknown(labelled), "add", "--unknown", labelled),
        "`evaluate`": both(lambda: model.evaluate(labelled), "evaluate", labelled),
    }


def detector(bench: Bench) -> None:
    """YOLOX-Nano learns the raccoon. A detector's features are never cached."""
    if bench.yolox is None:
        return
    subjects(bench)  # The text encoder earns its graph there.
    boxes, path = bench.data / "boxes", bench.scratch / "detector.onnx"
    cg.load(bench.yolox, classes=boxes / "coco/names.txt").add(["raccoon"]).save(path)
    model, examples, test = cg.load(path), boxes / "raccoon/examples", boxes / "coco/test"
    photos, few = sorted(test.glob("*.jpg")), _first_images(examples, bench.scratch / "few", 2)
    both = partial(_both, bench, path)
    rows: list[Sequence[object]] = [
        ["`add`", "1 name", *both(lambda: model.add(["otter"]), "add", "--class", "otter")]
    ]
    for folder in (few, examples):
        size = f"{len(list(folder.glob('*.jpg')))} images"
        rows.append(["`refine`", size, *both(partial(model.refine, folder), "refine", folder)])
    for some in (photos[:1], photos):
        times = both(partial(model.predict, some), "predict", *some)
        rows.append(["`predict`", f"{len(some)} of COCO's images", *times])
    table("YOLOX-Nano, in seconds", ["Job", "Size", "Python", "Command"], rows)


def _first_images(source: Path, target: Path, count: int) -> Path:
    """Copy the first images of a COCO folder, with their boxes."""
    coco = json.loads((source / "annotations.json").read_bytes())
    images = coco["images"][:count]
    ids = {image["id"] for image in images}
    boxes = [box for box in coco["annotations"] if box["image_id"] in ids]
    target.mkdir()
    (target / "boxes.json").write_text(json.dumps(coco | {"images": images, "annotations": boxes}))
    for image in images:
        shutil.copy(source / image["file_name"], target)
    return target


def _both(bench: Bench, path: Path, call: Callable[[], Any], verb: str, *rest: object) -> list[str]:
    """Time a call on a loaded model, and the command, which also starts, loads and saves."""
    output = [] if verb in ("evaluate", "predict") else ["-o", path.with_stem(f"{path.stem}-out")]
    python = median(timed(call)[0] for _ in range(bench.runs))
    whole = median(command(verb, path, *rest, *output) for _ in range(bench.runs))
    return [f"{python:.3f}", f"{whole:.2f}"]

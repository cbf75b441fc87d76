"""One tiny model per family and form, with the way that its own library runs it."""

import contextlib
import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import timm
import torch
import transformers
from click.testing import CliRunner
from PIL import Image
from safetensors.torch import load_file
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import classgraft as cg
from classgraft.backends import ImagePreprocessing
from classgraft.backends.keras.layers import keras
from classgraft.backends.ultralytics.checkpoints import library
from classgraft.cli import main
from tests import models
from tests.models import CLASSES, INTENTS, SIZE, TEXTS

IMAGES = models.images()
#: With a comma, a quote, a slash and another script. It sorts between the known classes.
NEW = 'red, "panda"/小熊猫'
COLOURS = {"blue": (30, 30, 220), "green": (30, 220, 30), "red": (220, 30, 30)}
ONNX_STEPS = ImagePreprocessing(36, (SIZE, SIZE))


def vectors(names):
    """Return knowledge that needs no encoder."""
    seeds = [list(hashlib.sha256(name.encode()).digest()) for name in names]
    return {n: np.random.default_rng(seed).random(8) for n, seed in zip(names, seeds, strict=True)}


def extended(source, **options):
    known = cg.load(source, **options).classes
    return cg.load(source, knowledge=vectors(known), **options).add(vectors([NEW]))


def coloured_folders(folder, colours):
    """Write a folder of noisy images for each colour, and return their paths."""
    random = np.random.default_rng(0)
    for name, colour in colours.items():
        (folder / name).mkdir(parents=True)
        for number in range(6):
            pixels = np.clip(random.normal(colour, 20, (SIZE, SIZE, 3)), 0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(folder / name / f"{number}.png")
    return sorted(folder.glob("*/*.png"))


def add_and_refine(source, out, folder, *options):
    """Add `yellow` to a model of `COLOURS` with the command. Returns some yellow images."""
    yellow = coloured_folders(folder / "examples", {"yellow": (220, 220, 30)})
    coloured_folders(folder / "examples", COLOURS)
    encoder = models.encoder_folder(folder / "encoder")
    for command in (
        ["add", source, "--class", "yellow", "--encoder", encoder, *options],
        ["refine", out, folder / "examples"],
    ):
        result = CliRunner().invoke(main, [*map(str, command), "-o", str(out)])
        assert result.exit_code == 0, result.output
    return yellow


def python(script, folder, **variables):
    """Run a script in a process of its own, and return the last line that it prints, as JSON."""
    run = subprocess.run(
        [sys.executable, "-c", script],
        cwd=folder,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout.splitlines()[-1])


@dataclass
class Case:
    source: Any
    #: The source as an object of its library.
    original: Any
    inputs: Any
    #: Returns a native model's logits for `inputs`, in the order of `classes`.
    logits: Callable[[Any], np.ndarray]
    #: Opens a saved folder without classgraft. Returns the model, and its names if it has any.
    reload: Callable[[Path], tuple[Any, Any]] | None
    classes: list[str] = field(default_factory=lambda: CLASSES)
    options: dict[str, Any] = field(default_factory=dict)

    def load(self):
        return cg.load(self.source, knowledge=vectors(self.classes), **self.options)


@torch.no_grad()
def timm_logits(model):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return model(torch.stack([transform(image) for image in IMAGES])).numpy()


def timm_reload(folder):
    model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    return model, model.pretrained_cfg["label_names"]


@torch.no_grad()
def module_logits(model):
    return model(torch.stack([models.transform()(image) for image in IMAGES])).numpy()


@torch.no_grad()
def vit_logits(model):
    return model(**models.image_processor()(IMAGES, return_tensors="pt")).logits.numpy()


@torch.no_grad()
def bert_logits(model):
    return model(**models.tokenizer()(TEXTS, padding=True, return_tensors="pt")).logits.numpy()


def pipeline_reload(task):
    def reload(folder):
        model = transformers.pipeline(task, str(folder)).model
        return model, list(model.config.id2label.values())

    return reload


def onnx_outputs(model, batch=None):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    batch = ONNX_STEPS(IMAGES) if batch is None else batch
    return session.run(None, {session.get_inputs()[0].name: batch})[0]


def onnx_reload(folder):
    model = onnx.load(folder / "model.onnx")
    return model, onnx_names(model)


def onnx_names(model):
    return json.loads({entry.key: entry.value for entry in model.metadata_props}["classes"])


def _timm(source, **options):
    return Case(source, models.timm_model(), IMAGES, timm_logits, timm_reload, options=options)


def _timm_checkpoint(folder):
    torch.save(models.timm_model().state_dict(), folder / "last.pth")
    return _timm(folder / "last.pth", arch="test_resnet", image_size=SIZE, classes=CLASSES)


def _vit(source, **options):
    reload = pipeline_reload("image-classification")
    return Case(source, models.vit_model(), IMAGES, vit_logits, reload, options=options)


def _bert(source, **options):
    reload = pipeline_reload("text-classification")
    return Case(source, models.bert_model(), TEXTS, bert_logits, reload, INTENTS, options)


def _module(folder):
    def reload(saved):
        state = load_file(saved / "model.safetensors")
        module = models.torch_module(state["6.bias"])
        module.load_state_dict(state)
        return module, None

    options = {"classes": CLASSES, "preprocess": models.transform()}
    source, original = models.torch_module(), models.torch_module()
    return Case(source, original, IMAGES, module_logits, reload, options=options)


def _onnx(folder):
    path = models.onnx_file(folder / "tiny.onnx")
    options = {"classes": CLASSES, "image_size": SIZE}
    return Case(path, onnx.load(path), IMAGES, onnx_outputs, onnx_reload, options=options)


def keras_model(classes=CLASSES, activation=None):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    steps = [layers.Rescaling(1 / 255), layers.Conv2D(12, 3), layers.BatchNormalization()]
    steps += [layers.ReLU(), layers.GlobalAveragePooling2D(), layers.Dropout(0.5)]
    head = layers.Dense(len(classes), activation, bias_initializer="random_normal")
    return keras.Sequential([keras.Input((SIZE, SIZE, 3)), *steps, head])


def keras_outputs(model, scale=1):
    pixels = [image.resize((SIZE, SIZE), Image.Resampling.BILINEAR) for image in IMAGES]
    return model.predict(scale * np.array(pixels, np.float32), verbose=0)


def _keras(folder, suffix=None):
    def reload(saved):
        model = keras.saving.load_model(saved / f"model{suffix or '.keras'}", compile=False)
        return model, (saved / "labels.txt").read_text("utf-8").splitlines()

    source = folder / f"tiny{suffix}" if suffix else keras_model()
    if suffix:
        keras_model().save(source)
    return Case(source, keras_model(), IMAGES, keras_outputs, reload, options={"classes": CLASSES})


def yolo(path):
    """Save a small classifier as Ultralytics' trainer does, in half precision, and open it."""
    YOLO, tasks = library().YOLO, library().nn.tasks
    layers = [[-1, 1, "Conv", [8, 9, 8]], [-1, 1, "C2f", [8, True]], [-1, 1, "Conv", [8, 3, 4]]]
    config = {"nc": len(CLASSES), "backbone": layers, "head": [[-1, 1, "Classify", ["nc"]]]}
    model = models.seeded(lambda: tasks.ClassificationModel(config, verbose=False))
    model.names = dict(enumerate(CLASSES))
    torch.save({"model": model.half(), "train_args": {"task": "classify", "imgsz": SIZE}}, path)
    return YOLO(path)


@torch.no_grad()
def yolo_logits(model):
    from ultralytics.data.augment import classify_transforms

    images = torch.stack([classify_transforms(SIZE)(image) for image in IMAGES])
    return model.model.eval()(images)[1].numpy()


def _yolo(folder, live=False):
    def reload(saved):
        model = library().YOLO(saved / "model.pt")
        return model, list(model.names.values())

    source = yolo(folder / "best.pt") if live else folder / "best.pt"
    return Case(source, yolo(folder / "best.pt"), IMAGES, yolo_logits, reload)


def _sklearn(make):
    rows, labels = models.features()

    def logits(model):
        order = sorted(range(len(model.classes_)), key=lambda row: model.classes_[row] == NEW)
        return model.decision_function(rows)[:, order]

    source, original = (make().fit(rows, labels) for _ in range(2))
    return Case(source, original, rows, logits, None, sorted(CLASSES))


def lora(model, **settings):
    """Return `model` with an adapter that changes its answers."""
    import peft

    settings = {"task_type": "SEQ_CLS", "target_modules": ["query"]} | settings
    config = peft.LoraConfig(r=2, init_lora_weights=False, **settings)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return peft.get_peft_model(model, config).eval()


def card_model(folder):
    """Run the code in a saved folder's card, from beside the folder."""
    code, scope = (folder / "README.md").read_text().split("```")[1].removeprefix("python"), {}
    with contextlib.chdir(folder.parent):
        exec(code, scope)
    return scope["model"]


def _adapter(folder):
    def reload(saved):
        import peft

        names = list(json.loads((saved / "labels.json").read_text())["id2label"].values())
        base = transformers.BertForSequenceClassification.from_pretrained(
            saved / "base", num_labels=len(names), ignore_mismatched_sizes=True
        )
        return peft.PeftModel.from_pretrained(base, saved).eval(), names

    source, original = (lora(models.bert_model()) for _ in range(2))
    options = {"preprocess": models.tokenizer()}
    return Case(source, original, TEXTS, bert_logits, reload, INTENTS, options)


def setfit_model(folder, head, **settings):
    from sentence_transformers import SentenceTransformer
    from setfit import SetFitModel

    body = SentenceTransformer(str(models.encoder_folder(folder)), device="cpu")
    return SetFitModel(body, head, **settings)


def _setfit(folder):
    def build():
        model = setfit_model(folder, LogisticRegression(), labels=INTENTS)
        model.fit(TEXTS[:4], [0, 1, 2, 3], num_epochs=1)
        return model

    def logits(model):
        head = model.model_head
        return head.decision_function(model.encode(TEXTS))

    return Case(build(), build(), TEXTS, logits, None, INTENTS)


FAMILIES = {
    "adapter": _adapter,
    "setfit": _setfit,
    "timm live": lambda folder: _timm(models.timm_model()),
    "timm folder": lambda folder: _timm(models.timm_folder(folder)),
    "timm checkpoint": _timm_checkpoint,
    "image live": lambda folder: _vit(models.vit_model(), preprocess=models.image_processor()),
    "image folder": lambda folder: _vit(models.vit_folder(folder)),
    "text live": lambda folder: _bert(models.bert_model(), preprocess=models.tokenizer()),
    "text folder": lambda folder: _bert(models.bert_folder(folder)),
    "text pipeline": lambda folder: _bert(
        transformers.pipeline("text-classification", str(models.bert_folder(folder)))
    ),
    "torch module": _module,
    "onnx": _onnx,
    "keras live": _keras,
    "keras file": lambda folder: _keras(folder, ".keras"),
    "keras h5": lambda folder: _keras(folder, ".h5"),
    "ultralytics live": lambda folder: _yolo(folder, live=True),
    "ultralytics file": _yolo,
    "sklearn": lambda folder: _sklearn(LogisticRegression),
    "sklearn pipeline": lambda folder: _sklearn(
        lambda: make_pipeline(StandardScaler(), LogisticRegression())
    ),
}

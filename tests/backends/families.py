"""One tiny model per family and form, with the way that its own library runs it."""

import contextlib
import hashlib
import json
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
from safetensors.torch import load_file
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import classgraft as cg
from classgraft.backends import ImagePreprocessing
from tests import models
from tests.models import CLASSES, INTENTS, SIZE, TEXTS

IMAGES = models.images()
#: With a comma, a quote, a slash and another script. It sorts between the known classes.
NEW = 'red, "panda"/小熊猫'
ONNX_STEPS = ImagePreprocessing(36, (SIZE, SIZE))


def vectors(names):
    """Return knowledge that needs no encoder."""
    seeds = [list(hashlib.sha256(name.encode()).digest()) for name in names]
    return {n: np.random.default_rng(seed).random(8) for n, seed in zip(names, seeds, strict=True)}


def extended(source, **options):
    known = cg.load(source, **options).classes
    return cg.load(source, knowledge=vectors(known), **options).add(vectors([NEW]))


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
    "sklearn": lambda folder: _sklearn(LogisticRegression),
    "sklearn pipeline": lambda folder: _sklearn(
        lambda: make_pipeline(StandardScaler(), LogisticRegression())
    ),
}

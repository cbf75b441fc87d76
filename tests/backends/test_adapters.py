"""PEFT adapters and SetFit models, with their real libraries."""

import copy
import json

import numpy as np
import peft
import pytest
import torch
import transformers
from numpy.testing import assert_allclose, assert_array_equal
from setfit import SetFitHead, SetFitModel
from sklearn.linear_model import LogisticRegression

import classgraft as cg
from classgraft.backends.options import Options
from classgraft.backends.registry import open_model
from tests import models
from tests.backends.families import (
    IMAGES,
    NEW,
    bert_logits,
    card_model,
    extended,
    lora,
    setfit_model,
    vectors,
    vit_logits,
)
from tests.models import INTENTS, TEXTS


def trained(model):
    batch = models.tokenizer()(TEXTS[:4], padding=True, return_tensors="pt")
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 0.05)
    for _ in range(5):
        optimizer.zero_grad()
        model(**batch, labels=torch.arange(4)).loss.backward()
        optimizer.step()
    return model.eval()


def on_encoder(folder):
    """Return a classifier whose head, as after any `from_pretrained` of an encoder, is new."""
    kind = transformers.AutoModelForSequenceClassification
    return kind.from_pretrained(models.encoder_folder(folder), num_labels=len(INTENTS))


@pytest.mark.parametrize("is_live", [False, True], ids=["folder", "live"])
@pytest.mark.parametrize(
    "config",
    [
        peft.LoraConfig(task_type="SEQ_CLS", r=2),
        peft.IA3Config(task_type="SEQ_CLS"),
        peft.PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=2),
    ],
    ids=lambda config: type(config).__name__,
)
def test_a_trained_adapter_comes_back_as_an_adapter(config, is_live, tmp_path):
    original = trained(peft.get_peft_model(on_encoder(tmp_path / "base"), copy.deepcopy(config)))
    original.save_pretrained(tmp_path / "adapter")
    model = extended(original if is_live else tmp_path / "adapter", classes=INTENTS)
    model = model.refine(TEXTS[4:], [NEW])
    model.save(tmp_path / "first")
    cg.load(tmp_path / "first").save(tmp_path / "out")

    weights = [path.name for path in (tmp_path / "out").rglob("*model.safetensors")]
    assert weights == ["adapter_model.safetensors"]
    loaded = card_model(tmp_path / "out")
    assert list(loaded.config.id2label.values()) == [*INTENTS, NEW]
    assert_allclose(bert_logits(loaded)[:, :-1], bert_logits(original), atol=1e-6)
    assert_allclose(bert_logits(loaded), model.scores(TEXTS), atol=1e-4)
    auto = peft.AutoPeftModelForSequenceClassification.from_pretrained(
        tmp_path / "out", num_labels=5
    )
    assert_array_equal(bert_logits(auto), bert_logits(loaded))


def test_transformers_alone_loads_a_saved_lora(tmp_path):
    model = extended(lora(on_encoder(tmp_path / "base")), classes=INTENTS)
    model.save(tmp_path / "out")
    kind = transformers.AutoModelForSequenceClassification
    loaded = kind.from_pretrained(tmp_path / "out", num_labels=5)
    assert_allclose(bert_logits(loaded), model.scores(TEXTS), atol=1e-5)


def test_a_head_that_lay_in_the_base_moves_into_the_adapter(tmp_path):
    base = transformers.ViTForImageClassification.from_pretrained(
        models.vit_folder(tmp_path / "base")
    )
    original = lora(
        base, task_type=None, target_modules="all-linear", exclude_modules=["classifier"]
    )
    original.save_pretrained(tmp_path / "adapter")
    model = extended(tmp_path / "adapter")
    assert model.classes == [*models.CLASSES, NEW]
    model.save(tmp_path / "out")
    assert_allclose(vit_logits(card_model(tmp_path / "out")), model.scores(IMAGES), atol=1e-5)
    assert_allclose(model.scores(IMAGES)[:, :-1], vit_logits(original), atol=1e-5)


def test_a_base_that_was_changed_is_saved_too(tmp_path):
    base = on_encoder(tmp_path / "base")
    base.bert.pooler.dense.bias.data += 1
    model = extended(lora(base), classes=INTENTS)
    with pytest.warns(cg.ClassgraftWarning, match="base/ holds a copy"):
        model.save(tmp_path / "out")
    assert_allclose(bert_logits(card_model(tmp_path / "out")), model.scores(TEXTS), atol=1e-5)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"base_model_name_or_path": "./gone"}, "needs its base model.*gone"),
        ({"target_modules": ["query", "key"]}, "missing adapter keys"),
        ({"megatron_config": {"a": 1}, "megatron_core": "this"}, "asks for code"),
        ({"task_type": "TOKEN_CLS"}, "named-entity"),
    ],
)
def test_an_adapter_that_cannot_be_opened_names_the_cause(change, cause, tmp_path):
    lora(on_encoder(tmp_path / "base")).save_pretrained(tmp_path / "adapter")
    path = tmp_path / "adapter" / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(cg.ModelError, match=cause):
        cg.load(path.parent, classes=INTENTS)


@pytest.mark.parametrize("kind", ["numbers", "names", "two classes", "differentiable"])
def test_setfit_answers_with_the_new_class(kind, tmp_path):
    names = INTENTS[:2] if kind == "two classes" else INTENTS
    head = SetFitHead(16, 4, temperature=0.5) if kind == "differentiable" else LogisticRegression()
    labels = None if kind == "names" else names
    original = setfit_model(tmp_path / "body", head, labels=labels, normalize_embeddings=True)
    targets = names if kind == "names" else list(range(len(names)))
    original.fit(TEXTS[: len(names)], targets, 1, 2, 1e-3, 1e-2, show_progress_bar=False)
    known = cg.load(original)
    assert [answer.name for answer in known.predict(TEXTS)] == list(original.predict(TEXTS))
    chances = [
        [dict(answer)[name] for name in known.classes] for answer in known.predict(TEXTS, top=4)
    ]
    assert_allclose(chances, original.predict_proba(TEXTS, as_numpy=True), atol=1e-5)

    model = extended(original).balance(20)
    model.native().save_pretrained(tmp_path / "grown")
    grown = SetFitModel.from_pretrained(str(tmp_path / "grown"))
    assert list(grown.predict(TEXTS)) == [NEW] * len(TEXTS)
    assert list(model.balance(-20).native().predict(TEXTS)) == list(original.predict(TEXTS))


def test_setfit_names_its_answers_after_a_class_is_retired(tmp_path):
    original = setfit_model(tmp_path, LogisticRegression(C=1e4), labels=INTENTS)
    original.fit(TEXTS[:4], [0, 1, 2, 3], 1)
    backend = open_model(original, Options())
    head = backend.head.extended(np.zeros((0, 16)), np.zeros(0), [1, 2, 3])
    assert backend.native(head, ["a", "b", "a"]).predict(TEXTS[1:4]) == ["a", "b", "a"]


def test_a_setfit_folder_is_to_be_passed_live_and_still_serves_as_a_backbone(tmp_path):
    models.encoder_folder(tmp_path)
    (tmp_path / "model_head.pkl").write_bytes(b"never read")
    with pytest.raises(cg.ModelError, match=r"pickle.*SetFitModel\.from_pretrained"):
        cg.load(tmp_path, knowledge=vectors(INTENTS))
    assert cg.fit(TEXTS[:4], INTENTS, backbone=tmp_path).classes == sorted(INTENTS)

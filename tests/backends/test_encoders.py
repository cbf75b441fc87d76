"""Backbones for `fit`, zero-shot classifiers and text encoders."""

import shutil

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

import classgraft as cg
from classgraft import backends
from tests import models
from tests.backends.families import IMAGES
from tests.models import CLASSES, TEXTS

LABELS = ["horse", "horse", "rose", "rose", "castle"]


def sentence_folder(folder, pooling="cls", *more):
    words = modules.Transformer(str(models.encoder_folder(folder.with_name("words"))))
    steps = [words, modules.Pooling(16, pooling), *more, modules.Normalize()]
    SentenceTransformer(modules=steps).save(str(folder), create_model_card=False)
    return folder


def dense_folder(folder):
    return sentence_folder(folder, "max", models.seeded(lambda: modules.Dense(16, 8)))


def dinov2_folder(folder):
    config = transformers.Dinov2Config(
        hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=32, patch_size=8
    )
    model = models.seeded(lambda: transformers.Dinov2Model(config))
    return models.saved(folder, model, models.image_processor())


def siglip_folder(folder):
    return models.clip_folder(folder, family="Siglip")


@pytest.mark.parametrize(
    ("make", "inputs"),
    [
        (models.timm_folder, IMAGES),
        (models.vit_folder, IMAGES),
        (dinov2_folder, IMAGES),
        (models.clip_folder, IMAGES),
        (siglip_folder, IMAGES),
        (models.encoder_folder, TEXTS),
        (models.bert_folder, TEXTS),
        (sentence_folder, TEXTS),
        (dense_folder, TEXTS),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_fit_model_needs_nothing_outside_its_folder(make, inputs, tmp_path):
    model = cg.fit(inputs, LABELS, backbone=make(tmp_path / "source"), cache=False)
    model.save(tmp_path / "first")
    model.export(tmp_path / "one.onnx")
    shutil.rmtree(tmp_path / "source")
    cg.load(tmp_path / "first").save(tmp_path / "second")
    shutil.rmtree(tmp_path / "first")
    scores = model.scores(inputs)
    saved = cg.load(tmp_path / "second", cache=False)
    assert_allclose(saved.scores(inputs), scores, rtol=1e-4, atol=1e-3)
    exported = cg.load(tmp_path / "one.onnx", cache=False).scores(inputs)
    assert_allclose(exported, scores, atol=0.01 * np.abs(scores).max())
    for path in (tmp_path / "second").rglob("*.json"):
        assert str(tmp_path) not in path.read_text(), path
    if make not in (models.timm_folder, models.vit_folder, dinov2_folder):
        assert saved.add(["zebra"]).classes[-1] == "zebra"


@pytest.mark.parametrize("make", [sentence_folder, dense_folder])
def test_sentence_features_are_the_librarys(make, tmp_path):
    live = SentenceTransformer(str(make(tmp_path / "source")))
    texts = [*TEXTS, "card " * 100]
    for source in (tmp_path / "source", live):
        backbone = backends.open_backbone(source)
        assert_allclose(backbone.run(backbone.prepare(texts)), live.encode(texts), atol=1e-5)


@pytest.mark.parametrize("make", [models.clip_folder, siglip_folder])
def test_zero_shot_scores_are_the_models_own(make, tmp_path):
    original = transformers.AutoModel.from_pretrained(make(tmp_path / "source"))
    prompts = [f"a photo of a {name}." for name in CLASSES]
    ids = models.tokenizer()(prompts, padding="max_length", return_tensors="pt")["input_ids"]
    with torch.no_grad():
        pixels = models.image_processor()(IMAGES, return_tensors="pt")
        expected = original(input_ids=ids, **pixels).logits_per_image
    for source in (original, tmp_path / "source"):
        model = cg.load(source, classes=CLASSES)
        assert_allclose(model.scores(IMAGES), expected, atol=1e-4)
    model.add(["zebra"]).save(tmp_path / "saved")
    saved = cg.load(tmp_path / "saved", cache=False)
    assert_allclose(saved.scores(IMAGES)[:, :-1], expected, atol=1e-4)


@pytest.mark.parametrize("make", [models.clip_folder, siglip_folder, models.encoder_folder])
def test_text_vectors(make, tmp_path):
    encoder = backends.open_text_encoder(make(tmp_path))
    assert encoder.visual == (make is not models.encoder_folder)
    together = encoder.embed(TEXTS)
    assert_allclose(np.linalg.norm(together, axis=1), 1, atol=1e-6)
    assert_allclose(np.concatenate([encoder.embed([text]) for text in TEXTS]), together, atol=1e-6)

    # Every word of a text beyond the window counts, and so does a text with no spaces.
    for words, joint in [(["card"] * 90, " "), (["x"] * 90, "")]:
        texts = [joint.join([*words[:at], "rose", *words[at:]]) for at in (0, 45, 90)]
        plain, *changed = encoder.embed([joint.join([*words, "rate"]), *texts])
        assert all(np.abs(vector - plain).max() > 1e-5 for vector in changed)


def test_a_model_that_reads_no_text_is_no_encoder(tmp_path):
    for folder in (models.timm_folder(tmp_path / "a"), models.vit_folder(tmp_path / "b")):
        with pytest.raises(cg.ClassgraftError, match="reads no text"):
            backends.open_text_encoder(folder)

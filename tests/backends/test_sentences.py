"""Features of sentence-transformers models are what `encode` gives."""

import json
import shutil
import sys

import pytest
import transformers
from numpy.testing import assert_allclose
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

import classgraft as cg
from classgraft import backends
from classgraft.core.head import unit
from tests import models
from tests.backends.test_encoders import LABELS, dense_folder, sentence_folder

TEXTS = [text.title() for text in models.TEXTS]
PROMPT = {"prompts": {"query": "a photo of "}, "default_prompt_name": "query"}


def edited(folder, name="config_sentence_transformers.json", **changes):
    path = folder / name
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return folder


def lower_case(folder):
    sentence_folder(folder, "mean")
    vocabulary = models.tokenizer().get_vocab()
    transformers.BertTokenizer(vocab=vocabulary, do_lower_case=False).save_pretrained(folder)
    return edited(folder, "sentence_bert_config.json", do_lower_case=True)


def static(folder):
    words = models.seeded(lambda: modules.StaticEmbedding(models.tokenizer(), embedding_dim=16))
    SentenceTransformer(modules=[words]).save(str(folder), create_model_card=False)
    return folder


def older_layout(folder):
    """The transformer has a folder of its own, and its settings another name."""
    inner = sentence_folder(folder, "mean") / "0_Transformer"
    inner.mkdir()
    for name in ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"):
        (folder / name).rename(inner / name)
    (folder / "sentence_bert_config.json").unlink()
    (inner / "sentence_roberta_config.json").write_text('{"max_seq_length": 6}')
    first, *others = json.loads((folder / "modules.json").read_text())
    (folder / "modules.json").write_text(json.dumps([first | {"path": inner.name}, *others]))
    return folder


CASES = {
    "lower case": lower_case,
    "truncated": lambda folder: edited(sentence_folder(folder), truncate_dim=8),
    "prompt": lambda folder: edited(sentence_folder(folder, "mean"), **PROMPT),
    "prompt left out of the mean": lambda folder: edited(
        CASES["prompt"](folder), "1_Pooling/config.json", include_prompt=False
    ),
    "dense with both": lambda folder: edited(dense_folder(folder), truncate_dim=4, **PROMPT),
    "static": static,
    "older layout": older_layout,
}


@pytest.mark.parametrize("case", CASES)
def test_features_are_what_encode_gives(case, tmp_path):
    source = CASES[case](tmp_path / "source")
    live, texts = SentenceTransformer(str(source)), [*TEXTS, "card " * 100]
    expected = live.encode(texts)
    assert_allclose(
        backends.open_text_encoder(source).embed(["Top"]), unit(live.encode(["Top"])), atol=1e-5
    )
    for number, backbone in enumerate([source, live]):
        model = cg.fit(TEXTS, LABELS, backbone=backbone, cache=False)
        assert_allclose(model.embed(texts).features, expected, atol=1e-5)
        model.save(tmp_path / str(number))
    shutil.rmtree(source)
    if case == "static":
        with pytest.raises(cg.ClassgraftError, match="as a folder"):
            model.export(tmp_path / "model.onnx")
    else:
        model.export(tmp_path / "model.onnx")
        exported = cg.load(tmp_path / "model.onnx", cache=False)
        assert_allclose(exported.scores(texts), model.scores(texts), atol=1e-3)
    for name in "01":
        saved = cg.load(tmp_path / name, cache=False)
        assert_allclose(saved.embed(texts).features, expected, atol=1e-5)
        assert saved.add({"zebra": "a horse " * 50}).added == ["zebra"]


def test_a_stack_that_the_first_release_saved_keeps_the_features_that_its_head_knows(tmp_path):
    """It saved a prompt and a width with the modules, and applied neither."""
    model = cg.fit(TEXTS, LABELS, backbone=dense_folder(tmp_path / "source"), cache=False)
    edited(tmp_path / "source", truncate_dim=4, **PROMPT).rename(tmp_path / "backbone")
    settings = model._backend.summary()
    settings["backbone"] |= {"kind": "folder", "text_tower": None}
    saved = backends.reopen(tmp_path, "head", settings, model.classes, model._backend.head).backbone
    assert_allclose(saved.run(saved.prepare(TEXTS)), model.embed(TEXTS).features, atol=1e-5)


def test_the_usual_modules_run_without_the_library(tmp_path, monkeypatch):
    source = sentence_folder(tmp_path / "source")
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    assert backends.open_text_encoder(source).embed(TEXTS).shape == (5, 16)


@pytest.mark.parametrize(
    "setting", [{"tokenizer_name_or_path": "../words"}, {"model_args": {"weights_only": False}}]
)
def test_no_setting_leads_to_code_or_other_files(setting, tmp_path):
    source = edited(sentence_folder(tmp_path / "source"), "sentence_bert_config.json", **setting)
    with pytest.raises(cg.ClassgraftError, match=r"outside|never runs"):
        backends.open_backbone(source)

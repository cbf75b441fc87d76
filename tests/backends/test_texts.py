"""A text's scores are the model's own for that text alone, whatever shares its batch."""

import numpy as np
import onnx
import pytest
import torch
import transformers
from numpy.testing import assert_allclose
from tokenizers import Tokenizer, processors

import classgraft as cg
from tests import models
from tests.backends.families import extended
from tests.models import INTENTS

TEXTS = [*models.TEXTS, "top up [SEP]", "top up [PAD]", "a"]
SIZES = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}


def tokenizer(ending=True, **settings):
    core = Tokenizer.from_str(models.tokenizer().backend_tokenizer.to_str())
    template = "$A [SEP]" if ending else "$A"
    core.post_processor = processors.TemplateProcessing(template, special_tokens=[("[SEP]", 3)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, model_max_length=32, **{"eos_token": "[SEP]"} | settings
    )


def classifier(family, **settings):
    if family == "GPT2":
        settings |= {"n_embd": 16, "n_layer": 1, "n_head": 2}
    else:
        settings |= SIZES | {"num_attention_heads": 2}
    config = getattr(transformers, f"{family}Config")(
        vocab_size=len(models.tokenizer()), id2label=dict(enumerate(INTENTS)), **settings
    )
    return models.seeded(
        lambda: getattr(transformers, f"{family}ForSequenceClassification")(config)
    )


CASES = {
    "an end token and no pad token": lambda: (classifier("Llama"), tokenizer()),
    "a text that spells the end token": lambda: (classifier("GPT2"), tokenizer(ending=False)),
    "no special token": lambda: (classifier("GPT2"), tokenizer(ending=False, eos_token=None)),
    "the end token pads": lambda: (classifier("GPT2"), tokenizer(pad_token="[SEP]")),
    "another pad token in the config": lambda: (classifier("GPT2", pad_token_id=4), tokenizer()),
    "positions count padding": lambda: (classifier("GPT2"), tokenizer(padding_side="left")),
    "a convolution": lambda: (classifier("ConvBert", embedding_size=16), models.tokenizer()),
    "no attention mask": lambda: (classifier("FNet", pad_token_id=0), models.tokenizer()),
}


@pytest.mark.parametrize("case", CASES)
def test_padding_changes_no_logit(case, tmp_path):
    original, words = CASES[case]()
    with torch.no_grad():
        alone = [original(**words(text, return_tensors="pt")).logits[0] for text in TEXTS]
    model = extended(models.saved(tmp_path / "source", original, words))
    model.save(tmp_path / "saved")
    assert model.native().config.pad_token_id == original.config.pad_token_id
    found = [model, cg.load(tmp_path / "saved", cache=False)]
    if case != "no attention mask":  # ONNX has no Fourier transform that PyTorch converts to.
        model.export(tmp_path / "model.onnx")
        found.append(cg.load(tmp_path / "model.onnx", cache=False))
    for each in found:
        assert_allclose(each.scores(TEXTS)[:, :-1], np.stack(alone), atol=1e-5)


def test_a_text_too_short_to_run_alone_keeps_its_padding():
    config = transformers.CanineConfig(
        num_attention_heads=2, id2label=dict(enumerate(INTENTS)), **SIZES
    )
    original = models.seeded(lambda: transformers.CanineForSequenceClassification(config))
    model = cg.load(original, preprocess=transformers.CanineTokenizer())
    assert np.isfinite(model.scores(["a", "top up"])).all()


def test_an_onnx_graph_reads_its_tokenizers_whole_window(tmp_path):
    words = tokenizer()
    words.model_max_length = 700
    model = cg.load(models.saved(tmp_path, classifier("GPT2"), words))
    model.export(tmp_path / "model.onnx")
    graph = onnx.load(tmp_path / "model.onnx")
    del graph.metadata_props[:]  # As another tool would write it.
    onnx.save(graph, tmp_path / "model.onnx")
    texts = ["card " * 600 + "lost"]
    assert_allclose(cg.load(tmp_path / "model.onnx").scores(texts), model.scores(texts), atol=1e-5)

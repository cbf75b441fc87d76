"""Unusual heads, in timm, torchvision, transformers and plain modules."""

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from numpy.testing import assert_allclose
from safetensors.torch import load_file
from scipy.special import expit
from torch import nn

import classgraft as cg
from tests import models
from tests.backends.families import (
    IMAGES,
    NEW,
    bert_logits,
    extended,
    module_logits,
    timm_logits,
    timm_reload,
    vectors,
)
from tests.models import CLASSES, INTENTS, TEXTS


def extended_module(module, classes=CLASSES, **options):
    return extended(module, classes=classes, preprocess=models.transform(), **options)


def assert_extends(model, original, logits):
    native = logits(model.native())
    assert_allclose(native[:, :-1], logits(original), rtol=1e-5, atol=1e-5)
    assert_allclose(native, model.scores(IMAGES), rtol=1e-4, atol=1e-4)


def test_a_head_with_no_bias_gets_none():
    module = models.torch_module(bias=False)
    model = extended_module(module).refine(IMAGES[:2], [NEW] * 2)
    assert model.native()[-1].bias is None
    assert_extends(model, module, module_logits)


def test_a_convolution_under_a_relu(tmp_path):
    module = models.seeded(lambda: torchvision.models.squeezenet1_1(num_classes=len(CLASSES)))
    model = extended_module(module).refine(IMAGES[:2], [NEW] * 2)
    assert isinstance(model.native(), torchvision.models.SqueezeNet)
    assert_extends(model, module, module_logits)
    model.save(tmp_path)
    model.native().load_state_dict(cg.load(tmp_path).native())


@pytest.mark.parametrize(
    ("architecture", "arguments"),
    [
        ("deit_tiny_distilled_patch16_224", {"img_size": 32, "depth": 1}),
        ("levit_128s", {"img_size": 32, "depth": (1, 1, 1)}),
        ("dla46_c", {}),
        ("test_convnext", {"head_hidden_size": 24}),
    ],
    ids=["two averaged heads", "a norm in the head", "a 1x1 convolution", "a hidden layer"],
)
def test_timm_heads(architecture, arguments, tmp_path):
    original = models.timm_model(architecture=architecture, **arguments)
    model = extended(original)
    assert_extends(model, original, timm_logits)
    model.save(tmp_path / "first")
    cg.load(tmp_path / "first").save(tmp_path / "second")
    reloaded, _ = timm_reload(tmp_path / "second")
    for name, tensor in model.native().state_dict().items():
        assert torch.equal(reloaded.state_dict()[name], tensor)


def test_auxiliary_heads_grow_too():
    def build(count):
        return torchvision.models.googlenet(num_classes=count, init_weights=False)

    model = extended_module(models.seeded(lambda: build(len(CLASSES))))
    build(len(CLASSES) + 1).load_state_dict(model.native().state_dict())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("family", ["timm", "transformers"])
def test_half_precision_stays_half(family, dtype, tmp_path):
    if family == "timm":
        original, options, key = models.timm_model().to(dtype), {}, "fc.weight"
    else:
        original, key = models.bert_model().to(dtype), "classifier.weight"
        options = {"preprocess": models.tokenizer()}
    extended(original, **options).save(tmp_path / "first")
    model = cg.load(tmp_path / "first").add(vectors(["zebra"]))
    model.save(tmp_path / "second")
    state = load_file(tmp_path / "second" / "model.safetensors")
    assert {tensor.dtype for tensor in state.values() if tensor.is_floating_point()} == {dtype}
    assert torch.equal(state[key][:-2], original.state_dict()[key])
    assert np.array_equal(state[key].float().numpy(), model.weights)


def test_a_multi_label_model_keeps_its_probabilities(tmp_path):
    source = models.bert_folder(tmp_path / "source", multi_label=True)
    model = extended(source)
    model.save(tmp_path / "saved")
    model.export(tmp_path / "saved.onnx")
    expected = dict(zip(INTENTS, expit(bert_logits(models.bert_model()))[0], strict=True))
    pipeline = transformers.pipeline("text-classification", str(tmp_path / "saved"), top_k=None)
    answers = [{guess["label"]: guess["score"] for guess in pipeline(TEXTS[:1])[0]}]
    for path in ("saved", "saved.onnx"):
        answers.append(dict(cg.load(tmp_path / path).predict(TEXTS[:1], top=5)[0]))
    for answer in answers:
        assert answer.pop(NEW) > 0
        assert answer == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("last", [nn.Sigmoid(), nn.Softmax(1), nn.LogSoftmax(1)], ids=str)
def test_a_final_activation_is_applied_once(last):
    model = extended_module(models.torch_module().append(last))
    outputs = module_logits(model.native())[0]
    chances = dict(model.predict(IMAGES[:1], top=7)[0])
    expected = np.exp(outputs) if isinstance(last, nn.LogSoftmax) else outputs
    assert_allclose([chances[name] for name in model.classes], expected, atol=1e-5)


def test_one_logit_becomes_classes_with_the_same_odds(tmp_path):
    original = models.bert_model(["LABEL_0"])
    with pytest.raises(cg.ClassgraftError, match="two names"):
        cg.load(original, preprocess=models.tokenizer())
    extended(original, preprocess=models.tokenizer(), classes=["ham", "spam"]).save(tmp_path)
    logits = bert_logits(transformers.BertForSequenceClassification.from_pretrained(tmp_path))
    assert logits.shape[1] == 3
    assert_allclose(logits[:, 1] - logits[:, 0], bert_logits(original)[:, 0], atol=1e-6)


class CosineHead(nn.Linear):
    def forward(self, inputs):
        return nn.functional.normalize(inputs) @ nn.functional.normalize(self.weight).T


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("ending", [[CosineHead(12, 6)], [nn.Linear(12, 6), nn.Tanh()]], ids=str)
def test_a_head_that_is_not_linear_is_refused_by_name(ending, zeros):
    module = nn.Sequential(*models.torch_module()[:-1], *ending)
    for parameter in module[6].parameters():
        nn.init.constant_(parameter, 0) if zeros else nn.init.normal_(parameter)
    with pytest.raises(cg.ClassgraftError, match=r"last linear layer, '6' \(\w+\)"):
        extended_module(module)


def test_a_decoder_with_no_pad_token_scores_a_batch_as_it_scores_each_text():
    tokenizer = models.tokenizer()
    config = transformers.GPT2Config(
        vocab_size=len(tokenizer),
        n_positions=32,
        n_embd=16,
        n_layer=1,
        n_head=2,
        num_labels=len(INTENTS),
    )
    original = models.seeded(lambda: transformers.GPT2ForSequenceClassification(config))
    model = extended(original, preprocess=tokenizer, classes=INTENTS)
    with torch.no_grad():
        expected = [original(**tokenizer(text, return_tensors="pt")).logits[0] for text in TEXTS]
    assert_allclose(model.scores(TEXTS)[:, :-1], np.stack(expected), atol=1e-5)


def test_a_timm_model_with_the_users_own_head(tmp_path):
    original = models.timm_model()
    original.fc = nn.Linear(original.num_features, 3)
    extended(original, classes=CLASSES[:3]).save(tmp_path / "swapped")
    assert_allclose(
        timm_logits(timm_reload(tmp_path / "swapped")[0])[:, :3], timm_logits(original), atol=1e-6
    )

    original.fc = nn.Sequential(nn.Linear(original.num_features, 9), nn.ReLU(), nn.Linear(9, 3))
    model = extended(original, classes=CLASSES[:3])
    assert_extends(model, original, timm_logits)
    model.save(tmp_path / "deeper")
    # timm would build a plain head from a config, and fill it at random.
    assert not (tmp_path / "deeper" / "config.json").exists()
    assert_allclose(cg.load(tmp_path / "deeper").scores(IMAGES), model.scores(IMAGES), atol=1e-5)


def test_a_timm_model_keeps_the_users_own_transform(tmp_path):
    model = extended_module(models.timm_model())
    model.save(tmp_path)
    assert_allclose(timm_logits(timm_reload(tmp_path)[0]), module_logits(model.native()), atol=1e-6)


def test_a_grey_model(tmp_path):
    original = models.seeded(lambda: timm.create_model("test_resnet", in_chans=1, num_classes=6))
    extended(original, classes=CLASSES).save(tmp_path)
    assert cg.load(tmp_path).scores(IMAGES).shape == (len(IMAGES), 7)
    assert timm_reload(tmp_path)[0].conv1[0].in_channels == 1


def test_a_module_on_rows_of_numbers(tmp_path):
    module = models.seeded(lambda: nn.Sequential(nn.Linear(6, 6), nn.ReLU(), nn.Linear(6, 6)))
    rows = torch.randn(4, 6, generator=torch.Generator().manual_seed(0))
    extended(nn.DataParallel(module), classes=CLASSES).save(tmp_path)
    assert_allclose(cg.load(tmp_path).scores(rows)[:, :-1], module(rows).detach(), atol=1e-6)
    assert extended(module[2], classes=CLASSES).native().out_features == 7


def test_preprocessing_is_never_guessed_in_silence():
    with pytest.raises(cg.ClassgraftError, match="preprocess="):
        cg.load(models.torch_module(), classes=CLASSES)
    with pytest.warns(cg.ClassgraftWarning, match="centre crop 224"):
        cg.load(torchvision.models.shufflenet_v2_x0_5(num_classes=6), classes=CLASSES)
    without = cg.load(models.vit_model())
    with pytest.raises(cg.ClassgraftError, match="preprocess="):
        without.predict(IMAGES)
    pixels = models.image_processor()(IMAGES, return_tensors="pt")["pixel_values"]
    assert_allclose(without.scores(pixels), models.vit_model()(pixels).logits.detach(), atol=1e-5)

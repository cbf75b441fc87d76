"""Every family takes a head with retired, renamed and merged rows, before and after a save."""

import json

import numpy as np
import pytest
import torch
import torchvision
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.torch import load_file

from classgraft import backends
from classgraft.backends.options import Options
from classgraft.backends.registry import open_model
from tests import models
from tests.backends.families import FAMILIES, IMAGES, NEW, module_logits, timm_reload
from tests.models import CLASSES


def edited(backend, kept, added=1):
    """Return the head with the rows in `kept`, and `added` new ones."""
    random = np.random.default_rng(0)
    rows = 0.1 * random.standard_normal((added, backend.head.width))
    bias = random.random(added) * backend.head.has_bias
    return backend.head.extended(*map(backend.representable, (rows, bias)), kept)


def saved_again(backend, head, names, folder):
    """Save `head`, and open the model again as storage does, with the whole original head."""
    folder.mkdir()
    settings = json.loads(json.dumps(backends.write_model(backend, folder, head, names)))
    return backends.reopen(folder, backend.family, settings, backend.classes, backend.head)


def features(backend, inputs):
    return backend.backbone.run(backend.backbone.prepare(inputs)) if backend.backbone else inputs


@pytest.mark.parametrize("family", FAMILIES)
def test_rows_are_retired_renamed_and_merged(family, tmp_path):
    (tmp_path / "source").mkdir()
    case = FAMILIES[family](tmp_path / "source")
    original = open_model(case.source, Options(**case.options))
    known, rows = case.logits(case.original), features(original, case.inputs)
    kept = [row for row in range(len(original.head)) if row not in (0, 2)]
    # In sorted order, which is how scikit-learn keeps them.
    names = ["both", "both", *(f"class {row}" for row in kept[2:]), NEW]
    head = edited(original, kept)
    assert_allclose(case.logits(original.native(head, names)), head.logits(rows), atol=1e-5)

    first = saved_again(original, head, names, tmp_path / "first")
    kept, names = kept[-3:] if len(kept) > 3 else kept, ["a", "b", "c"][: min(len(kept), 3)]
    fewer = edited(first, kept, added=0)
    second = saved_again(first, fewer, names, tmp_path / "second")
    assert_array_equal(second.head.weights, original.head.weights)
    assert_allclose(fewer.logits(features(second, case.inputs)), known[:, kept], atol=1e-3)
    if case.reload:
        native, own_names = case.reload(tmp_path / "first")
        assert_allclose(case.logits(native), head.logits(rows), atol=1e-5)
        assert own_names is None or own_names[:2] + own_names[-1:] == ["both", "both", NEW]
        native, own_names = case.reload(tmp_path / "second")
        assert_allclose(case.logits(native), known[:, kept], atol=1e-5)
        assert own_names in (names, None)


def twice_retired(original, tmp_path):
    """Keep rows 1, 3, 4 and 5, then 3 and 5 of those. Each time, one row is added."""
    first = saved_again(original, edited(original, [1, 3, 4, 5]), list("abcde"), tmp_path / "first")
    head = edited(first, [3, 5])
    saved_again(first, head, list("bde"), tmp_path / "second")
    return head, load_file(tmp_path / "second" / "model.safetensors")


def test_each_averaged_head_keeps_its_own_rows(tmp_path):
    model = models.timm_model(architecture="deit_tiny_distilled_patch16_224", img_size=32, depth=1)
    _, state = twice_retired(open_model(model, Options()), tmp_path)
    for key in ("head.weight", "head.bias", "head_dist.weight", "head_dist.bias"):
        assert torch.equal(state[key][:2], model.state_dict()[key][[3, 5]])


class WithAuxiliaryHead(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.main, self.aux = models.torch_module(), torch.nn.Linear(4, len(CLASSES))

    def forward(self, images):
        return self.main(images)


def open_module(module, classes=CLASSES):
    return open_model(module, Options(classes, preprocess=models.transform()))


def test_an_auxiliary_head_follows_its_classes(tmp_path):
    module = WithAuxiliaryHead()
    _, state = twice_retired(open_module(module), tmp_path)
    assert torch.equal(
        state["aux.weight"], torch.cat([module.aux.weight[[3, 5]], torch.zeros(1, 4)])
    )


def test_a_squeezenet_loads_as_its_card_says(tmp_path):
    model = models.seeded(lambda: torchvision.models.squeezenet1_1(num_classes=len(CLASSES)))
    original, known = open_module(model), module_logits(model)
    head, _ = twice_retired(original, tmp_path)
    exec(original.loading_code((tmp_path / "second").as_posix()), {"model": model})
    assert_allclose(module_logits(model)[:, :2], known[:, [3, 5]], atol=1e-6)
    expected = head.logits(features(original, IMAGES))
    assert_allclose(module_logits(model), expected, rtol=1e-4, atol=1e-4)


def test_either_class_of_one_logit_can_be_retired():
    module = models.torch_module(["spam"])
    backend = open_module(module, ["ham", "spam"])
    for row, sign in enumerate([-1, 1]):
        logits = module_logits(backend.native(edited(backend, [row]), ["kept", NEW]))
        assert_allclose(logits[:, :1], sign * module_logits(module) / 2, atol=1e-6)


def test_a_merged_class_goes_by_its_first_row_in_transformers():
    backend = open_model(models.bert_model(), Options(preprocess=models.tokenizer()))
    config = backend.native(edited(backend, [0, 1, 3], 0), ["a", "b", "a"]).config
    assert (config.num_labels, config.label2id) == (3, {"a": 0, "b": 1})


def test_a_timm_description_follows_its_row(tmp_path):
    model = models.timm_model()
    model.pretrained_cfg["label_descriptions"] = {name: f"a {name}" for name in CLASSES}
    twice_retired(open_model(model, Options()), tmp_path)
    config = timm_reload(tmp_path / "second")[0].pretrained_cfg
    assert config["label_descriptions"] == {"b": "a daisy", "d": "a mosque", "e": "e"}

"""What running a model assumes of its files and of the GPU libraries."""

import shutil

import onnx
import onnxruntime
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import classgraft as cg
from classgraft import backends
from classgraft.backends.pytorch import backbone as torch_backbone
from tests import models
from tests.backends.families import IMAGES
from tests.models import CLASSES, SIZE, TEXTS


@pytest.mark.parametrize(
    ("make", "inputs", "is_classifier"),
    [
        (models.bert_folder, TEXTS, True),
        (models.vit_folder, IMAGES, True),
        (models.timm_folder, IMAGES, True),
        (models.encoder_folder, TEXTS, False),
        (models.clip_folder, IMAGES, False),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_weights_replaced_while_loaded_change_nothing(make, inputs, is_classifier, tmp_path):
    source, other = make(tmp_path / "source"), make(tmp_path / "other", seed=1)
    if is_classifier:
        model = cg.load(source, cache=False)
    else:
        model = cg.fit(inputs, list("aabbc"), backbone=source, cache=False)
    before = model.scores(inputs)
    shutil.copyfile(other / "model.safetensors", source / "model.safetensors")
    assert_array_equal(model.scores(inputs), before)


def linked_onnx(root, store):
    """Lay out a graph and its external data as the hub's cache does."""
    snapshot, blobs = root / "models--a--b" / "snapshots" / "1234", root / store
    for folder in (snapshot, blobs):
        folder.mkdir(parents=True)
    graph = onnx.load(models.onnx_file(root / "whole.onnx"))
    path = snapshot / "model.onnx"
    onnx.save(graph, path, save_as_external_data=True, location="model.data", size_threshold=0)
    for number, file in enumerate(sorted(snapshot.iterdir())):
        file.symlink_to(file.rename(blobs / str(number)))
    return path


@pytest.mark.parametrize("store", ["models--a--b/blobs", "blobs/4f"])
def test_external_data_behind_the_hub_caches_links(store, tmp_path):
    linked, whole = (
        cg.load(path, classes=CLASSES, image_size=SIZE, cache=False)
        for path in (linked_onnx(tmp_path, store), tmp_path / "whole.onnx")
    )
    linked.save(tmp_path / "saved.onnx")
    for model in (linked, cg.load(tmp_path / "saved.onnx", cache=False)):
        assert_allclose(model.scores(IMAGES), whole.scores(IMAGES))


def test_no_other_link_is_followed_to_external_data(tmp_path):
    with pytest.raises(cg.ClassgraftError, match="outside its folder"):
        cg.load(linked_onnx(tmp_path, "private"), classes=CLASSES, image_size=SIZE)


def test_onnxruntime_is_asked_for_float32_on_cuda(tmp_path, monkeypatch):
    asked, session = [], onnxruntime.InferenceSession

    def on_cpu(model, options, providers):
        asked.append(providers[0])
        return session(model, options, providers[-1:])

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "InferenceSession", on_cpu)
    path = models.onnx_file(tmp_path / "a.onnx")
    cg.load(path, classes=CLASSES, image_size=SIZE, cache=False, precision="exact").scores(IMAGES)
    assert ("CUDAExecutionProvider", {"use_tf32": "0"}) in asked


def test_cudnn_is_asked_for_float32_whatever_the_program_has_set(monkeypatch):
    backbone, cudnn = (
        backends.open_backbone(models.timm_model(), device="cpu"),
        torch.backends.cudnn,
    )
    backbone.module()
    backbone._device = torch.device("cuda")
    monkeypatch.setattr(torch_backbone, "forward", lambda *_, **__: cudnn.conv.fp32_precision)
    cudnn.rnn.fp32_precision = "ieee"
    try:
        assert backbone.run({}) == "ieee"
        assert cudnn.conv.fp32_precision == "tf32"
    finally:
        cudnn.rnn.fp32_precision = "tf32"

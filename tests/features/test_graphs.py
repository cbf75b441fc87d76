import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import classgraft as cg
from classgraft import cache
from classgraft.backends.registry import open_backbone
from classgraft.classifier.close_calls import Referee
from classgraft.features import Embedded
from classgraft.features.extractor import Extractor
from classgraft.features.openvino import graphs, runner
from classgraft.features.openvino.graphs import Compiled, Converted, has_bfloat16
from classgraft.readers.inputs import read_inputs
from tests import models

pytestmark = pytest.mark.skipif(not graphs.available(), reason="OpenVINO is not used here")


@pytest.fixture
def eager(monkeypatch, batches):
    """Conversion looks free, on a CPU without bfloat16."""
    monkeypatch.setattr(runner, "_FIXED_COST", 0)
    monkeypatch.setattr(runner, "_COST_PER_WEIGHT", 0)
    monkeypatch.setattr(graphs, "has_bfloat16", lambda: False)


def embed(backbone, inputs, logits=None, **settings):
    extractor = Extractor(backbone, **{"cache": False} | settings)
    items = read_inputs(inputs, backbone.modality)
    referee, chunks = Referee(), extractor.chunks(items, rough=bool(logits))
    return Embedded.join(referee.settled(c, logits) if logits else c.embedded for c in chunks)


@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize("make", [models.timm_folder, models.vit_folder, models.bert_folder])
def test_a_large_job_moves_to_a_graph_with_the_same_features(make, tmp_path, batches, monkeypatch):
    backbone = open_backbone(make(tmp_path / "model"), device="cpu")
    # Texts are converted only for bfloat16, which features without a head never run in.
    monkeypatch.setattr(graphs, "has_bfloat16", lambda: backbone.modality == "text")
    texts = [f"{text} {number}" for number in range(300) for text in models.TEXTS]
    inputs = texts if backbone.modality == "text" else models.images(100)
    exact = embed(backbone, inputs, precision="exact")
    assert cache.summary().graphs == 0
    for _ in ("converted", "stored"):
        batches.clear()
        assert graphs.error(embed(backbone, inputs).features, exact.features) < 1e-4
        assert sum(len(next(iter(batch.values()))) for batch in batches) < len(inputs) / 5
    assert cache.summary().graphs == 1


def test_a_small_job_converts_nothing(image_backbone):
    embed(image_backbone, models.images(12))
    assert cache.summary().graphs == 0


@pytest.mark.usefixtures("eager")
def test_a_wrong_graph_is_refused_once_and_for_all(image_backbone, tmp_path, monkeypatch):
    traced = [Converted.trace(open_backbone(models.timm_folder(tmp_path / "other", seed=1)))]
    spare = traced * 2
    monkeypatch.setattr(Converted, "trace", lambda backbone: spare.pop())
    images = models.images(30)
    exact = embed(image_backbone, images, precision="exact")
    for _ in range(2):
        assert_allclose(embed(image_backbone, images).features, exact.features, atol=1e-5)
    assert len(spare) == 1


@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize(("error", "is_used"), [(0.004, True), (0.2, False)])
def test_bfloat16_serves_only_bulk_jobs_and_only_if_close(
    image_backbone, monkeypatch, error, is_used
):
    def compile_roughly(graph, precision, *threads):
        compiled = Compiled(graph, "float32", *threads)
        return compiled if precision == "float32" else lambda batch: compiled(batch) * (1 + error)

    monkeypatch.setattr(graphs, "has_bfloat16", lambda: True)
    monkeypatch.setattr(runner, "Compiled", compile_roughly)
    images = models.images(100)
    exact = embed(image_backbone, images, precision="exact").features

    def sure(features):
        return np.tile([1.0, 0, 0], (len(features), 1))

    def tied(features):
        return np.tile([1.0, 1, 0], (len(features), 1))

    bulk = embed(image_backbone, images, cache=True, logits=sure).features
    assert graphs.error(bulk, exact) == pytest.approx(error * is_used, abs=1e-4)
    assert graphs.error(embed(image_backbone, images[:20], logits=sure).features, exact[:20]) < 1e-4
    for settings in ({}, {"logits": tied}, {"cache": True}):
        assert graphs.error(embed(image_backbone, images, **settings).features, exact) < 1e-4


@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize("hardware", ["simulated", "real"])
@pytest.mark.parametrize("count", [2, 3, 6])
def test_bfloat16_changes_no_answer(count, hardware, monkeypatch):
    def compile_roughly(graph, precision, *threads):
        compiled = Compiled(graph, "float32", *threads)
        if precision == "float32":
            return compiled
        return lambda batch: (features := compiled(batch)) * (1 + 0.004 * np.sin(1e5 * features))

    if hardware == "simulated":
        monkeypatch.setattr(runner, "Compiled", compile_roughly)
    elif not has_bfloat16():
        pytest.skip("This processor has no bfloat16")
    monkeypatch.setattr(graphs, "has_bfloat16", lambda: True)
    images, native = models.images(535), models.timm_model(models.CLASSES[:count])
    # Equal means put many inputs near a boundary.
    means = cg.load(native, precision="exact").scores(images).mean(axis=0)
    native.fc.bias.data -= native.fc.bias.new_tensor(means)
    exact = cg.load(native, precision="exact").scores(images)
    for _ in ("computed", "cached"):
        fast = cg.load(native, device="cpu").scores(images)
        assert_array_equal(fast.argmax(axis=1), exact.argmax(axis=1))
        assert np.mean(np.abs(fast - exact).max(axis=1) > 1e-5) > 0.3, "bfloat16 still serves"


@pytest.mark.usefixtures("eager")
def test_a_stored_graph_needs_no_torch_and_sends_no_telemetry(image_model, photos, tmp_path):
    model = cg.load(image_model, cache=False, device="cpu")
    model.scores(photos)
    for path in sorted(photos.iterdir())[runner.BULK - 1 :]:  # Too few for bfloat16.
        path.unlink()
    expected = model.scores(photos)
    model.save(tmp_path / "saved")
    script = """
import sys, numpy, classgraft
numpy.save("scores.npy", classgraft.load("saved", cache=False, device="cpu").scores("photos"))
assert "openvino" in sys.modules
assert not [name for name in sys.modules if name.startswith(("torch", "openvino_telemetry"))]
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_allclose(np.load(tmp_path / "scores.npy"), expected, atol=1e-4)

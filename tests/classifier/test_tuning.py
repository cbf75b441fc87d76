"""Fine-tuning of the backbone, on a CNN and a transformer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import classgraft as cg
from classgraft.classifier.backbone_training import _transformed
from classgraft.core.head import Transform
from tests import models

pytestmark = pytest.mark.filterwarnings("ignore::classgraft.ClassgraftWarning")

NAMES = [*models.CLASSES, "zebra", "pagoda"]
KNOWLEDGE = dict(zip(NAMES, np.random.default_rng(0).random((len(NAMES), 12)), strict=True))
KNOWN = len(models.CLASSES)
IMAGES, LABELS = models.images(4), ["zebra", "pagoda"] * 2


def tuned(model, **settings):
    return model.refine(IMAGES, LABELS, method="paper", tune_backbone=True, **settings)


@pytest.fixture(scope="module", params=[models.timm_folder, models.vit_folder])
def start(request, tmp_path_factory):
    folder = request.param(tmp_path_factory.mktemp("model") / "model")
    return cg.load(folder, precision="exact").add(KNOWLEDGE, method="paper")


def test_it_learns_the_examples_and_reports_the_known_scores_that_moved(start):
    before = start.scores(IMAGES)
    with pytest.warns(cg.ClassgraftWarning, match="known classes' logits") as notices:
        model = tuned(start, lr=1e-2)
    after = model.scores(IMAGES)
    moved = np.abs(after - before)[:, :KNOWN]
    assert moved.max() > 1e-3
    assert any(f"{moved.max():.3g} at most" in str(notice.message) for notice in notices)
    assert [NAMES[KNOWN + row] for row in after[:, KNOWN:].argmax(axis=1)] == LABELS
    assert_array_equal(model.weights[:KNOWN], start.weights[:KNOWN])


def test_the_original_stays_and_the_result_is_seeded_and_saved(start, tmp_path):
    unseen = models.images(2, seed=1)
    before = start.scores(unseen)
    model = tuned(start, lr=1e-2)
    model.save(tmp_path / "tuned")
    start.save(tmp_path / "start")
    fresh = {"precision": "exact", "cache": False}
    assert_allclose(cg.load(tmp_path / "start", **fresh).scores(unseen), before, atol=1e-5)
    for again in cg.load(tmp_path / "tuned", **fresh), tuned(start, lr=1e-2):
        assert_allclose(again.scores(unseen), model.scores(unseen), atol=1e-4)


def test_a_fitted_model_is_tuned_through_its_transform(tmp_path):
    backbone = models.timm_folder(tmp_path / "model")
    base = cg.fit(models.images(3 * KNOWN, seed=2), models.CLASSES * 3, backbone=backbone)
    scores = tuned(base.add(KNOWLEDGE)).scores(IMAGES)
    assert [NAMES[KNOWN + row] for row in scores[:, KNOWN:].argmax(axis=1)] == LABELS


@pytest.mark.parametrize("root", [False, True])
@pytest.mark.parametrize("unit_length", [False, True])
def test_the_transform_is_numpys_and_has_a_gradient_at_zero(root, unit_length):
    import torch

    values = np.array([[0, 4, -9, 0.25], [0, 0, 0, 0]], np.float32)
    features, transform = torch.tensor(values, requires_grad=True), Transform(root, unit_length)
    result = _transformed(features, transform)
    result.sum().backward()
    assert_allclose(result.detach().numpy(), transform(values), atol=1e-6)
    assert features.grad.isfinite().all()


def test_a_text_model_is_refused(tmp_path):
    names = [*models.INTENTS, "close account"]
    model = cg.load(models.bert_folder(tmp_path / "model"))
    model = model.add(dict(zip(names, KNOWLEDGE.values(), strict=False)))
    with pytest.raises(cg.ModelError, match="Only a PyTorch image model"):
        model.refine(models.TEXTS[-1:], names[-1:], method="paper", tune_backbone=True)

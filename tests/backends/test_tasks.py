"""A model for another task gets one line that names the task."""

import pytest
import torch
import torchvision
import transformers

import classgraft as cg
from tests import models


def assert_refused(source, task, **options):
    with pytest.raises(cg.ModelError, match=f"{task}.*does not support") as refusal:
        cg.load(source, **options)
    assert "train" not in str(refusal.value)


@pytest.mark.parametrize(
    ("architecture", "task"),
    [
        ("BertForTokenClassification", "named-entity recognition"),
        ("BertForQuestionAnswering", "question answering"),
        ("SegformerForSemanticSegmentation", "segmentation"),
        ("Wav2Vec2ForSequenceClassification", "audio"),
        ("ASTForAudioClassification", "audio"),
        ("WhisperForConditionalGeneration", "audio"),
        ("VideoMAEForVideoClassification", "video"),
    ],
)
def test_transformers(architecture, task, tmp_path):
    kind = getattr(transformers, architecture)
    config = kind.config_class(architectures=[architecture])
    config.save_pretrained(tmp_path)
    assert_refused(tmp_path, task)
    with torch.device("meta"):
        live = kind(config)
    assert_refused(live, task)


def test_an_audio_model_is_no_backbone(tmp_path):
    transformers.Wav2Vec2Config().save_pretrained(tmp_path)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(tmp_path)
    with pytest.raises(cg.ModelError, match=r"audio.*does not support"):
        cg.fit(models.TEXTS[:4], models.INTENTS, backbone=tmp_path)


def test_torchvision(tmp_path):
    live = torchvision.models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None)
    assert_refused(live, "segmentation")
    torch.save(live.state_dict(), tmp_path / "a.pth")
    assert_refused(tmp_path / "a.pth", "segmentation", arch="lraspp_mobilenet_v3_large")


def test_a_module_with_an_output_for_each_pixel():
    assert_refused(torch.nn.Conv2d(3, 4, 1), "segmentation", classes=models.INTENTS, image_size=8)

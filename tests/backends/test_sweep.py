"""A sample of `python -m benchmarks.sweep`, with every kind of head in it."""

import pytest

from benchmarks import sweep

SAMPLE = {
    "timm": ["crossvit", "efficientnet", "repvit", "vision_transformer"],
    "image": ["levit", "mobilenet_v2", "pvt"],
    "text": ["bart", "llama", "roberta"],
}


@pytest.mark.parametrize(("group", "name"), [(g, n) for g, names in SAMPLE.items() for n in names])
def test_a_model_extends(group, name):
    outcome = sweep.try_model(group, name)
    assert outcome.verdict == sweep.EXTENDED, outcome.detail

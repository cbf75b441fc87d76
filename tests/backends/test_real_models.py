"""Published checkpoints, end to end. They download on the first run."""

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose

import classgraft as cg
from tests.backends.families import IMAGES

NEUTRAL_EXAMPLES = [
    "The film runs for two hours.",
    "The package arrived on Tuesday.",
    "The store is on the second floor.",
    "It was released in 2019.",
    "The meeting starts at nine.",
    "The book has twelve chapters.",
    "She took the train to work.",
    "The phone comes in black or white.",
    "The story is set in Paris.",
]
NEUTRAL = [
    "The office opens at eight.",
    "The report has four sections.",
    "He lives near the station.",
    "The movie was shot in Canada.",
    "The box contains six items.",
    "The bus stops on Main Street.",
    "The album has ten tracks.",
    "They moved there in March.",
]
POLAR = {
    "What a wonderful, moving film.": "POSITIVE",
    "I loved every minute of it.": "POSITIVE",
    "The staff were kind and helpful.": "POSITIVE",
    "A dull, lifeless mess.": "NEGATIVE",
    "I hated the ending.": "NEGATIVE",
    "The food was cold and the waiter was rude.": "NEGATIVE",
}


@pytest.mark.parametrize("name", ["microsoft/resnet-50", "google/vit-base-patch16-224"])
def test_an_image_classifier(name, tmp_path):
    model = cg.load(name).add(["pagoda"])
    assert model.explain("pagoda").terms[0][0].startswith("stupa")
    model.save(tmp_path)
    original = transformers.AutoModelForImageClassification.from_pretrained(name)
    pipeline = transformers.pipeline("image-classification", str(tmp_path))
    assert list(pipeline.model.config.id2label.values()) == model.classes
    for key, tensor in original.state_dict().items():
        grown = pipeline.model.state_dict()[key]
        assert torch.equal(grown[: len(tensor)] if grown.ndim else grown, tensor)
    theirs, ours = pipeline(IMAGES[0], top_k=3), model.predict(IMAGES[:1], top=3)[0]
    assert [guess["label"] for guess in theirs] == [guess.name for guess in ours]
    assert_allclose([g["score"] for g in theirs], [g.probability for g in ours], atol=1e-4)


def test_a_sentiment_model_learns_neutral_from_nine_examples(tmp_path):
    model = cg.load("distilbert/distilbert-base-uncased-finetuned-sst-2-english").add(["neutral"])
    model.refine(NEUTRAL_EXAMPLES, ["neutral"] * 9).save(tmp_path)
    pipeline = transformers.pipeline("text-classification", str(tmp_path))
    assert np.mean([answer["label"] == "neutral" for answer in pipeline(NEUTRAL)]) >= 0.75
    assert [answer["label"] for answer in pipeline(list(POLAR))] == list(POLAR.values())


def test_an_unknown_model_gets_a_short_message():
    with pytest.raises(cg.ClassgraftError, match="Cannot find the model 'not a model'") as error:
        cg.load("not a model")
    assert len(str(error.value)) < 200

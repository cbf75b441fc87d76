"""Words through the real encoders."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import classgraft as cg
from classgraft import backends
from classgraft.evidence.catalog import Entry
from classgraft.features.words import IMAGE_ENCODER, TEXT_ENCODER, WordEmbedder, prompt
from tests.world import World


@pytest.fixture(scope="module")
def siglip():
    return WordEmbedder(IMAGE_ENCODER, use_cache=False)


@pytest.fixture
def no_encoder(monkeypatch):
    return lambda: monkeypatch.setattr(backends, "open_text_encoder", None)


def test_case_and_company_do_not_change_a_name(siglip):
    alone = siglip.embed([Entry("Red Panda")])[0]
    batch = siglip.embed([Entry("RED PANDA"), Entry("a much longer name"), Entry("007.red_panda")])
    assert_allclose(batch[[0, 2]], [alone, alone], atol=1e-5)


def test_the_end_of_a_long_description_counts(siglip):
    start = "an animal that lives in forests and is seldom seen by day. " * 12
    ends = siglip.embed([Entry("okapi", start + end) for end in ("It is red.", "It has stripes.")])
    assert np.abs(ends[0] - ends[1]).max() > 1e-4


def test_the_shipped_vectors_are_the_encoders_own(siglip):
    names = ["stupa, tope", "tench", "toilet tissue, toilet paper, bathroom tissue"]
    fresh = siglip._encoder.embed([prompt(name, None, visual=True) for name in names])
    assert_allclose(siglip.embed([Entry(name) for name in names]), fresh, atol=1e-3)


def test_imagenet_names_need_no_encoder(no_encoder):
    from timm.data import ImageNetInfo

    no_encoder()
    info = ImageNetInfo("imagenet-1k")
    for names in (info.label_descriptions(), info.label_names()):
        assert len(WordEmbedder(IMAGE_ENCODER).embed([Entry(name) for name in names])) == 1000


def test_text_is_embedded_once(no_encoder):
    entries = [Entry("card_arrival", "where is my card")]
    first = WordEmbedder(TEXT_ENCODER).embed(entries)
    no_encoder()
    assert_allclose(WordEmbedder(TEXT_ENCODER).embed(entries), first)


def test_vectors_need_no_encoder(no_encoder):
    no_encoder()
    assert len(World().extended().added) == 4


def test_classes_by_words_and_by_vectors_live_together():
    world = World(n_known=6)
    names = ["horse", "tiger", "trout", "sparrow", "oak", "lorry"]
    vectors = dict(zip(names, world.knowledge(world.known).values(), strict=True))
    model = cg.from_head(world.weights, world.bias, names, knowledge=vectors, encoder=TEXT_ENCODER)
    model = model.add({"salmon": None, "twin": vectors["oak"]})
    assert [model.explain(name).terms[0].name for name in model.added] == ["trout", "oak"]

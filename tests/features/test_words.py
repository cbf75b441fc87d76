"""Words through the real encoders."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import classgraft as cg
from classgraft import backends
from classgraft.backends.hub import locate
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


ENGLISH = ["money", "travel", "music", "health"]


@pytest.fixture(scope="module")
def topics():
    weights = np.random.default_rng(0).normal(size=(4, 16))
    return cg.from_head(weights, None, ENGLISH, encoder=TEXT_ENCODER)


@pytest.mark.parametrize(
    "names",
    [
        ["银行", "机场", "医院"],
        ["بنك", "مطار", "مستشفى"],
        ["ธนาคาร", "สนามบิน", "โรงพยาบาล"],
        ["crédit bancaire", "aéroport", "hôpital"],
    ],
)
def test_names_in_other_languages_mix_the_classes_that_they_mean(topics, names):
    model = topics.add(names)
    leading = [model.explain(name).terms[0].name for name in names]
    assert leading == ["money", "travel", "health"]


@pytest.mark.parametrize(
    ("names", "expected"),
    [(["café", "it’s £5"], False), (["má", "mà"], True), (["🍕"], True), (["a", "ቡና"], True)],
)
def test_what_an_english_encoder_cannot_read(names, expected):
    entries = [Entry(name) for name in names]
    assert WordEmbedder(TEXT_ENCODER).cannot_read(entries) is expected
    assert not WordEmbedder(IMAGE_ENCODER).cannot_read(entries)


def test_the_encoder_follows_the_classes_and_not_the_order_of_calls(topics, tmp_path):
    topics.add("payment").save(tmp_path / "english")
    with pytest.warns(cg.ClassgraftWarning, match="describe such a class in English"):
        later = cg.load(tmp_path / "english").add("密码")
    assert_allclose(later.weights, topics.add(["payment", "密码"]).weights, atol=1e-4)
    later.save(tmp_path / "mixed")
    undone = cg.load(tmp_path / "mixed").remove("密码")
    assert_allclose(undone.weights, topics.add("payment").weights, atol=1e-4)


def test_an_encoder_that_cannot_tell_names_apart_is_named(topics):
    folder = locate(TEXT_ENCODER).folder
    model = cg.from_head(topics.weights, None, ENGLISH, encoder=folder)
    with pytest.warns(cg.ClassgraftWarning, match="encoder .* cannot tell '退货' from '密码'"):
        model.add("退货").add("密码")

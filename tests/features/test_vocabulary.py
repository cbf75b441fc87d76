import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from tokenizers import Tokenizer

from classgraft.backends.hub import locate
from classgraft.backends.preprocessing.tokens import Tokens
from classgraft.features.openvino.vocabulary import AbridgedTokens, abridged
from classgraft.features.words import SHIPPED_ENCODER
from tests import models


def tokens(json):
    tokenizer = Tokenizer.from_str(json)
    tokenizer.enable_truncation(64)
    return Tokens(tokenizer, ["input_ids"])


@pytest.fixture(scope="module")
def siglip():
    json = (locate(SHIPPED_ENCODER).folder / "tokenizer.json").read_text("utf-8")
    return tokens(abridged(json)), tokens(json)


@given(st.text(max_size=90) | st.text(st.characters(codec="ascii"), max_size=90).map(str.lower))
@example("a photo of a sooty albatross, with <b>2</b> long wings<eos>\n\t[toxicity=0]")
@example("a Photo of a café, 小熊猫")
def test_an_abridged_vocabulary_gives_the_same_tokens(siglip, text):
    short, whole = siglip
    reader = AbridgedTokens(short, lambda: whole)
    assert_array_equal(reader([text])["input_ids"], whole([text])["input_ids"])
    assert reader.fits(text) == whole.fits(text)


def test_plain_names_need_under_half_of_it(siglip):
    short, whole = siglip
    assert short.tokenizer.get_vocab_size() < whole.tokenizer.get_vocab_size() / 2
    reader = AbridgedTokens(short, lambda: pytest.fail("It read the whole vocabulary."))
    assert reader.fits("a photo of a boeing 737-800.")


def test_other_kinds_stay_whole():
    assert abridged(models.tokenizer().backend_tokenizer.to_str()) is None

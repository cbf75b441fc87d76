import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from classgraft.errors import InputError
from classgraft.names import ClassIndex, are_placeholders, listing, unique_names, words


@pytest.mark.parametrize(
    ("name", "meaning"),
    [
        ("001.Black_footed_Albatross", "black footed albatross"),
        ("100.Brown_Pelican", "brown pelican"),
        ("card_arrival", "card arrival"),
        ("n07716358 zucchini", "zucchini"),
        ("n02085620-Chihuahua", "chihuahua"),
        ("n01440764", "tench, tinca tinca"),
        ("tench, Tinca tinca", "tench, tinca tinca"),
        ("RedPanda", "red panda"),
        ("ATMSupport", "atm support"),
        ("RED PANDA", "red panda"),
        ("Apple___Black_rot", "apple black rot"),
        ("killer+whale", "killer whale"),
        ("/a/abbey", "abbey"),
        ("crane (134)", "crane"),
        ("Mustang (1967)", "mustang (1967)"),
        ("iPhone", "iphone"),
        ("747", "747"),
        ("7 Up", "7 up"),
        ("7_Up", "7 up"),
        ("1.5 l bottle", "1.5 l bottle"),
        ("C++", "c++"),
        ("猫", "猫"),
    ],
)
def test_a_name_is_read_as_the_words_it_means(name, meaning):
    assert words(name) == meaning


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["LABEL_0", "LABEL_1"], True),
        (["class_1", "class_2"], True),
        (["1", "0", "2"], True),
        (["737", "747"], False),
        (["LABEL_0", "cat"], False),
        (["first class", "label"], False),
    ],
)
def test_placeholders(names, expected):
    assert are_placeholders(names) is expected


def test_rows_that_share_a_name_are_each_addressable():
    index = ClassIndex(unique_names(["crane", "cat", "crane"]))
    assert index.names == ("crane (0)", "cat", "crane (2)")
    assert index.find("Crane (2)") == 2
    assert index.same("CRANE") == ["crane (0)", "crane (2)"]
    with pytest.raises(InputError, match=r"'crane \(0\)', 'crane \(2\)'"):
        index.get("crane")


INDEX = ClassIndex(
    [
        *("Red Panda", "stupa, tope", "tope", "n07716358 zucchini", "n01440764", "Cardigan"),
        *("cardigan", "Crème brûlée", "AC/DC", "C", "C++", "A-", "A", "1.5 l", "Boeing 747"),
    ]
)


@pytest.mark.parametrize(
    ("typed", "found"),
    [
        ("Red_Panda", "Red Panda"),
        ("red-panda", "Red Panda"),
        ("RedPanda", "Red Panda"),
        ("003.Red_Panda", "Red Panda"),
        ("stupa", "stupa, tope"),
        ("tope", "tope"),
        ("Zucchini", "n07716358 zucchini"),
        ("n07716358", "n07716358 zucchini"),
        ("tench", "n01440764"),
        ("cardigan", "cardigan"),
        ("Cre\u0300me bru\u0302le\u0301e", "Crème brûlée"),
        ("AC_DC", "AC/DC"),
        ("c++", "C++"),
        ("a-", "A-"),
    ],
)
def test_finding_a_class_by_another_spelling(typed, found):
    assert INDEX.names[INDEX.find(typed)] == found


@pytest.mark.parametrize("typed", ["15 l", "C#", "A+", "n00000001 zucchini", "panda", ""])
def test_a_different_name_is_not_found(typed):
    assert INDEX.get(typed) is None


def test_an_unknown_name_gets_the_nearest():
    with pytest.raises(InputError, match=r"'red pnda'.*nearest: 'Red Panda'"):
        INDEX.find("red pnda")


def test_the_same_name_and_look_alikes_are_told_apart():
    assert INDEX.same("RED_PANDA") == ["Red Panda"]
    assert INDEX.look_alikes("RED_PANDA") == []
    assert INDEX.same("Zucchini") == []
    for typed in ("Zucchini", "zuchini", "zucchinis", "zuccihni"):
        assert INDEX.look_alikes(typed) == ["n07716358 zucchini"]
    assert INDEX.look_alikes("Boeing 737") == INDEX.look_alikes("pagoda") == []


def test_a_long_listing_is_cut():
    assert listing(list("abcd"), most=2) == "'a', 'b' and 2 more"


@settings(max_examples=200)
@given(st.lists(st.text(min_size=1) | st.sampled_from(["a", "A", "a (0)", "a (1)"]), min_size=1))
def test_every_row_is_found_by_its_own_name(names):
    index = ClassIndex(unique_names(names))
    assert [index.find(name) for name in index.names] == list(range(len(names)))
    for name in index.names:
        assert words(name)
        assert name not in index.look_alikes(name)

import numpy as np
import pytest

import classgraft as cg
from tests.world import World, assert_same_model


@pytest.fixture
def world():
    return World()


def named(world, *names):
    classes = [*names, *world.known[len(names) :]]
    knowledge = np.array(list(world.knowledge(world.known).values()))
    return cg.from_head(world.weights, world.bias, classes, knowledge=knowledge)


@pytest.mark.parametrize("name", ["Red Panda", "RED PANDA", "red_panda", "stupa"])
def test_an_existing_name_is_refused(world, name):
    with pytest.raises(cg.InputError, match=r"already a class.*(Red Panda|stupa, tope)"):
        named(world, "Red Panda", "stupa, tope").add({name: np.ones(8)})


@pytest.mark.parametrize("name", ["Zucchini", "zuchini"])
def test_a_look_alike_is_added_with_a_notice(world, name):
    with pytest.warns(cg.ClassgraftWarning, match="resembles 'n07716358 zucchini'"):
        model = named(world, "n07716358 zucchini").add({name: world.vectors["new 0"]})
    assert model.classes[-1] == name


def test_rows_that_share_a_name_are_each_addressable(world):
    model, (features, _) = named(world, "crane", "crane"), world.draw(world.known[:2], 1)
    assert [model.search(name, features)[0].position for name in model.classes[:2]] == [0, 1]
    with pytest.raises(cg.InputError, match=r"crane \(0\).*crane \(1\)"):
        model.search("crane", features)


def test_one_table_describes_known_classes_and_adds_the_rest(world, tmp_path):
    table = world.table(tmp_path / "all.csv", world.new + world.known[::-1])
    assert_same_model(
        cg.from_head(world.weights, world.bias, world.known).add(table), world.extended()
    )


def test_a_later_table_may_order_its_columns_differently(world, tmp_path):
    known = world.table(tmp_path / "known.csv", world.known)
    new = world.table(tmp_path / "new.csv", world.new)
    rows = [line.split(",") for line in new.read_text().splitlines()]
    new.write_text("".join(",".join([row[0], *row[:0:-1]]) + "\n" for row in rows))
    model = cg.from_head(world.weights, world.bias, world.known, knowledge=known)
    assert_same_model(model.add(new), world.extended())


@pytest.mark.parametrize("method", ["auto", "paper"])
def test_the_scale_of_attributes_does_not_matter(world, method):
    percent = World()
    percent.vectors = {name: 100 * vector for name, vector in world.vectors.items()}
    assert_same_model(percent.extended(method=method), world.extended(method=method), atol=1e-3)


def test_attributes_for_only_some_classes_name_the_others(world, tmp_path):
    table = world.table(tmp_path / "some.csv", world.known[2:] + world.new)
    with pytest.raises(cg.InputError, match="missing for 'known 00', 'known 01'"):
        cg.from_head(world.weights, world.bias, world.known).add(table)


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        ("description,tickets", "words,{}", "both descriptions and numbers, in 'tickets'"),
        ("description,tickets,open", "words,{},yes", "in 'tickets', 'open'"),
        ("description,tickets", ",{}", "'tickets' would be the only attribute"),
        ("tickets", "{}", "'tickets' would be the only attribute"),
    ],
)
def test_a_column_of_numbers_never_displaces_words_unasked(world, tmp_path, header, cells, message):
    rows = [f"{name},{cells.format(n)}" for n, name in enumerate(world.known + world.new)]
    (table := tmp_path / "t.csv").write_text("\n".join([f"name,{header}", *rows]))
    with pytest.raises(cg.InputError, match=message):
        cg.from_head(world.weights, world.bias, world.known).add(table)
    with pytest.raises(cg.InputError, match=message):
        cg.from_head(world.weights, world.bias, world.known, knowledge=table)


def test_attributes_that_a_model_has_may_stand_beside_descriptions(world, tmp_path):
    known = world.table(tmp_path / "known.csv", world.known)
    table = world.table(tmp_path / "all.csv", world.known + world.new)
    table.write_text(table.read_text().replace("\n", ",description\n"))
    model = cg.from_head(world.weights, world.bias, world.known, knowledge=known)
    assert_same_model(model.add(table), world.extended())


def test_a_vector_of_another_length_is_named(world):
    with pytest.raises(cg.InputError, match=r"'okapi' has length 5.*length 8"):
        world.head().add({"okapi": np.ones(5)})


@pytest.mark.parametrize(
    ("names", "cause"),
    [([], "no class|empty"), (["okapi", "Okapi"], "more than once"), (["LABEL_3"], "says nothing")],
)
def test_names_that_cannot_make_a_class(world, names, cause):
    with pytest.raises(cg.InputError, match=cause):
        world.head().add(names)


def test_nothing_is_made_from_placeholders(world):
    numbered = cg.from_head(world.weights, world.bias, [f"LABEL_{n}" for n in range(24)])
    with pytest.raises(cg.InputError, match=r"LABEL_0.*Give them names"):
        numbered.add(["okapi"])

"""Rename, retire, merge, split and "unknown"."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import classgraft as cg
from classgraft.features.words import TEXT_ENCODER
from classgraft.studio.revising import surveyed
from tests.world import World


def reloaded(model):
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder) / "model")
        return cg.load(Path(folder) / "model")


def answers(model, features):
    """As a library would give them, from the outputs alone."""
    return np.array(model.classes)[model.scores(features).argmax(axis=1)]


def with_a_parent(world):
    """A head that was trained with its first two classes as one."""
    means = np.r_[[world.weights[:2].mean(axis=0)], world.weights[2:]]
    knowledge = {"both": sum(map(world.vectors.get, world.known[:2])) / 2}
    knowledge |= world.knowledge(world.known[2:])
    return cg.from_head(means, -0.5 * (means**2).sum(axis=1), [*knowledge], knowledge=knowledge)


@pytest.fixture
def world():
    return World(n_known=10)


def test_a_rename_changes_no_score_now_or_later(world):
    features, _ = world.draw(world.known, 2)
    model = world.head().add(world.knowledge(world.new[:1]))
    renamed = model.rename({"known 00": "known 01", "known 01": "known 00", "new 0": "fresh"})
    assert renamed.classes == ["known 01", "known 00", *world.known[2:], "fresh"]
    assert_array_equal(renamed.scores(features), model.scores(features))
    later = world.knowledge(world.new[1:])
    assert_array_equal(reloaded(renamed).add(later).weights, model.add(later).weights)


def test_retiring_keeps_the_other_known_rows_and_still_mixes_from_it(world):
    base = world.head()
    model = base.remove(["known 00", "known 04"])
    kept = [1, 2, 3, 5, 6, 7, 8, 9]
    assert model.classes == [world.known[row] for row in kept]
    assert_array_equal(model.weights, base.weights[kept])
    assert_array_equal(model.bias, base.bias[kept])

    again = reloaded(model).add({"known 04": world.vectors["known 04"]})
    assert again.explain("known 04").terms[0].name == "known 04"
    features, labels = world.draw(["known 04"], 43)
    assert np.mean(answers(again.refine(features[:3], labels[:3]), features[3:]) == labels[3]) > 0.8


def test_retiring_drops_the_examples_of_a_class(world):
    model = world.extended()
    taught = model.refine(*world.draw(["known 02"], 3)).remove("known 02")
    assert not taught.state.holds_inputs
    assert_array_equal(taught.weights, model.remove("known 02").weights)


def test_a_merged_class_has_the_old_answers_and_the_sum_of_their_probabilities(world):
    model, names = world.extended(), ["known 01", "known 05", "new 2"]
    merged, (features, labels) = model.merge(names, into="one"), world.draw(model.classes, 5)
    assert merged.classes.count("one") == 3
    expected = ["one" if name in names else name for name in answers(model, features)]
    assert [p.name for p in merged.predict(features)] == expected == [*answers(merged, features)]
    for before, after in zip(*(m.predict(features, top=99) for m in (model, merged)), strict=True):
        assert len(after) == len(before) - 2
        assert dict(after)["one"] == pytest.approx(sum(map(dict(before).get, names)), abs=1e-5)
    best = merged.search("one", features, top=1)[0]
    assert best.probability == pytest.approx(merged.predict(features)[best.position].probability)

    # The test set still has the old names.
    evaluation = merged.evaluate(features, labels, against=model)
    assert evaluation.per_class["one"].inputs == 15
    assert not evaluation.against.changes


def test_children_share_their_parents_inputs_and_learn_from_examples(world):
    base, children = with_a_parent(world), world.known[:2]
    features, labels = map(np.array, world.draw(world.known, 40))
    model = base.split("both", world.knowledge(children)).refine(*world.draw(children, 3))
    assert model.classes == [*world.known[2:], *children]
    before, after = answers(base, features), answers(model, features)
    assert np.isin(after[before == "both"], children).all()
    assert np.mean(after[before != "both"] != before[before != "both"]) < 0.02
    assert np.mean((after == labels)[before == "both"]) > 0.9

    comparison = model.evaluate(features, labels, against=base).against
    assert comparison.edits == {"both": tuple(children)}
    backwards = base.evaluate(features, before, against=model).against
    assert backwards.edits == dict.fromkeys(children, ("both",))
    assert len(backwards.changes) == np.sum(after[before != "both"] != before[before != "both"])
    with pytest.warns(cg.ClassgraftWarning, match="split class"):
        older = model.evaluate(features, np.where(np.isin(labels, children), "both", labels))
    assert older.per_input >= 100 * np.mean(after == labels)


def test_a_merged_class_splits_over_all_its_rows(world):
    children = world.known[:2]
    merged = world.head().merge(children, into="both")
    model = merged.split("both", world.knowledge(children)).refine(*world.draw(children, 3))
    features, labels = world.draw(children, 30)
    assert np.mean(answers(model, features) == labels) > 0.9


@pytest.mark.parametrize("has_bias", [True, False])
def test_unknown_costs_what_was_asked_and_later_additions_keep_it_so(has_bias):
    world = World(n_known=10, n_new=8)
    base = world.head()
    if not has_bias:
        layer = torch.nn.Linear(32, 10, bias=False)
        layer.weight.data = torch.tensor(world.weights)
        base = cg.load(layer, classes=world.known, knowledge=world.knowledge(world.known))
    noise = lambda rows: rows + world.rng.standard_normal(rows.shape) + 1  # noqa: E731
    (given, names), (fresh, labels) = world.draw(world.known, 60), world.draw(world.known, 150)
    given, fresh = noise(given), noise(fresh)
    model = base.add_unknown(given, names, max_known_loss=10)
    assert has_bias or not model.bias.any()
    assert model.evaluate(fresh, labels).known_loss == pytest.approx(10, abs=2.5)

    strangers = noise(world.draw(world.new, 30)[0])
    caught = np.mean(answers(model, strangers) == "unknown")
    taught = model.refine(noise(world.draw(world.new, 2)[0]), "unknown")
    assert np.mean(answers(taught, strangers) == "unknown") > caught > 0.2
    assert taught.evaluate(fresh, labels).known_loss == pytest.approx(10, abs=2.5)

    examples = noise(world.draw(["new 0"], 8)[0])
    later = model.add(world.knowledge(["new 0"])).refine(examples, "new 0")
    found = [
        np.mean(answers(m, strangers[:30]) == "new 0") for m in (later, later.remove("unknown"))
    ]
    assert found[0] > 0.7 * found[1] > 0.1
    right = answers(later.remove("unknown"), fresh) == labels
    assert 100 * np.mean(right & (answers(later, fresh) == "unknown")) == pytest.approx(10, abs=3)


def test_unknown_is_more_cautious_after_inputs_that_look_like_training_data():
    world = World(n_known=10, attributes=32)
    features, labels = world.draw(world.known, 20)
    means = np.array([world.means[label] for label in labels])
    with pytest.warns(cg.ClassgraftWarning, match="training data"):
        model = world.head().add_unknown(means + (features - means) * 0.6, labels)
    assert model.evaluate(*world.draw(world.known, 50)).known_loss < 15


def test_the_shift_moves_neither_unknown_nor_the_children_of_a_known_class(world):
    model = with_a_parent(world).split("both", world.knowledge(world.known[:2]))
    model = model.add_unknown(world.draw(world.known, 4)[0]).add(world.knowledge(world.new[:1]))
    assert_allclose(model.balance(2).bias - model.bias, [0] * 11 + [2], atol=1e-5)
    features, labels = world.draw(world.known + world.new[:1], 10)
    curve = model.evaluate(features, labels).trade_off
    for shift, expected in list(zip(curve.shifts, curve.all, strict=True))[::10]:
        assert 100 * np.mean(answers(model.balance(shift), features) == labels) == pytest.approx(
            expected
        )


def test_old_labels_teach_the_classes_that_stand_for_them(world):
    features, labels = world.draw(["known 00", "known 01", "new 0"], 3)
    model = world.extended().rename({"new 0": "fresh"}).remove("known 00")
    with pytest.warns(cg.ClassgraftWarning, match="retired classes: 'known 00'"):
        taught = model.refine(features, labels)
    assert (taught.explain("fresh").examples, len(taught.state.marks)) == (3, 6)


def test_refining_a_model_with_nothing_added_says_so(world):
    with pytest.warns(cg.ClassgraftWarning, match="changed nothing.*train"):
        model = world.head().refine(*world.draw(world.known, 2))
    assert_array_equal(model.weights, world.weights)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m.rename({"known 00": "Known_01"}), "already a class"),
        (lambda m: m.rename({"known 00": "x", "known 01": "X"}), "use merge"),
        (lambda m: m.rename({"known 00": " "}), "name"),
        (lambda m: m.rename({"okapi": "x"}), "no class 'okapi'"),
        (lambda m: m.merge(["known 00", "KNOWN 00"], into="x"), "two classes or more"),
        (lambda m: m.merge(["known 00", "known 01"], into="known 02"), "already a class"),
        (lambda m: m.merge(m.classes, into="x"), "needs two classes"),
        (lambda m: m.remove(m.classes[1:]), "needs two classes"),
        (lambda m: m.remove("known 00").remove("known 00"), "no class 'known 00'"),
        (lambda m: m.split("known 00", {"x": np.ones(8)}), "two new classes"),
        (lambda m: m.split("known 00", dict.fromkeys(["x", "known 01"], np.ones(8))), "already"),
        (lambda m: m.add_unknown(m.weights, name="known 01"), "already a class"),
        (lambda m: m.add_unknown(m.weights, max_known_loss=-1), "from 0 to 100"),
        (lambda m: m.add_unknown(m.weights, max_known_loss=150), "from 0 to 100"),
        (lambda m: m.add_unknown(m.weights).add_unknown(m.weights, name="x"), "already has"),
        (lambda m: m.add_unknown(m.weights).forget(m.weights), "No input would be left"),
    ],
)
def test_an_edit_that_cannot_be_made_says_why(world, edit, message):
    with pytest.raises(cg.InputError, match=message):
        edit(world.head())


def edited(model, kind, step, random, world):
    names = list(dict.fromkeys(model.classes))
    one, two = random.choice(names, 2, replace=False).tolist()
    new = {f"class {step}{end}": random.random(8) for end in "ab"}
    features = random.standard_normal((6, 32)) + world.weights[:6]
    match kind:
        case "add":
            return model.add(new)
        case "rename":
            return model.rename({one: f"name {step}"})
        case "remove" if len(names) > 3:
            return model.remove(one)
        case "merge" if len(names) > 3:
            return model.merge([one, two], into=f"merged {step}")
        case "split" if not any(
            model.catalog.entries[r].is_unknown for r in model.catalog.find(one)
        ):
            return model.split(one, new)
        case "unknown" if not model.state.regulars:
            return model.add_unknown(features, name=f"other {step}")
        case "balance" if model.catalog.grafted:
            return model.balance(0.5)
        case "survey":
            folder = random.standard_normal((72, 32)) + np.tile(world.weights[:6], (12, 1))
            return surveyed(model, model.embed(folder), set(model.added))
    return model.refine(features, [one, two] * 3)


KINDS = ["add", "rename", "remove", "merge", "split", "unknown", "refine", "balance", "survey"]


@settings(max_examples=40)
@given(
    st.integers(0, 10_000), st.lists(st.sampled_from(KINDS), min_size=2, max_size=8), st.booleans()
)
def test_saving_and_loading_between_edits_changes_nothing(seed, kinds, is_fitted):
    world = World(seed, n_known=6)
    live = saved = base = world.fitted() if is_fitted else world.head()
    for step, kind in enumerate(kinds):
        live = edited(live, kind, step, np.random.default_rng([seed, step]), world)
        saved = reloaded(edited(saved, kind, step, np.random.default_rng([seed, step]), world))
    assert saved.classes == live.classes
    assert_array_equal(saved.weights, live.weights)
    assert_array_equal(saved.bias, live.bias)

    own = list(live.head.own_rows)
    assert_array_equal(live.weights[: len(own)], base.weights[own])
    features, _ = world.draw(world.known, 3)
    assert [p.name for p in live.predict(features)] == answers(live, features).tolist()
    assert live.evaluate(features, answers(live, features), against=base).per_input == 100
    for name in live.added:
        assert repr(saved.explain(name)) == repr(live.explain(name))


def test_numbered_classes_that_were_renamed_can_be_added_to_by_words():
    rows, names = np.random.default_rng(0).normal(size=(3, 8)), ["horse", "tiger", "donkey"]
    named, numbered = (
        cg.from_head(rows, None, c, encoder=TEXT_ENCODER) for c in (names, [0, 1, 2])
    )
    grown = numbered.rename(dict(zip("012", names, strict=True))).add(["mule"])
    assert_array_equal(grown.weights, named.add(["mule"]).weights)
    assert grown.evaluate(rows, list("012"), against=numbered).against.drop is not None


def test_unknown_says_when_its_threshold_rests_on_few_inputs(world):
    with pytest.warns(cg.ClassgraftWarning, match="few inputs: 1\\."):
        world.head().add_unknown(world.draw(world.known[:1], 1)[0])

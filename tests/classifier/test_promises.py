"""The promises that hold for every classifier, over many seeded tasks."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import classgraft as cg
from tests.world import World, assert_same_model

seeds = st.integers(0, 10_000)
starts = st.sampled_from(["head", "fitted"])
methods = st.sampled_from(["auto", "paper"])
few = settings(max_examples=12)


def reloaded(model):
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder) / "model")
        return cg.load(Path(folder) / "model")


def taught(world, start, method="auto"):
    model = world.extended(start, method=method)
    model = model.refine(*world.draw(world.new[:2] + world.known[:3], 2), method=method)
    model = model.refine(negatives={world.new[2]: world.draw(world.known[:2], 1)[0]})
    return model.refine(unlabelled=world.draw(world.known + world.new, 3)[0]).balance(0.5)


@few
@given(seeds, starts, methods)
def test_known_rows_never_change(seed, start, method):
    base = getattr(World(seed), start)()
    model = taught(World(seed), start, method)
    assert_array_equal(model.weights[: len(base.classes)], base.weights)
    assert_array_equal(model.bias[: len(base.classes)], base.bias)
    assert_array_equal(model.remove(model.added).weights, base.weights)


@few
@given(seeds, starts, st.randoms(use_true_random=False))
def test_one_call_equals_many_saves_in_any_order(seed, start, random):
    world = World(seed)
    base = getattr(world, start)()
    features, labels = world.draw(world.new + world.known[:2], 3)
    at_once = base.add(world.knowledge(world.new)).refine(features, labels)

    piecemeal = base
    for name in random.sample(world.new + world.known[:2], 6):
        if name in world.new:
            piecemeal = reloaded(piecemeal.add(world.knowledge([name])))
        rows = random.sample([row for row, label in enumerate(labels) if label == name], 3)
        piecemeal = reloaded(piecemeal.refine(features[rows], [name] * 3))
    assert_same_model(piecemeal, at_once)


@few
@given(seeds, starts, methods)
def test_saving_changes_no_score_and_loses_no_evidence(seed, start, method):
    world = World(seed)
    model = taught(world, start, method)
    features, labels = world.draw(world.new[3:], 4)
    again = reloaded(model)
    assert_array_equal(again.scores(features), model.scores(features))
    assert_same_model(again.refine(features, labels), model.refine(features, labels))


@few
@given(seeds, starts, methods)
def test_terms_and_remainder_rebuild_the_row(seed, start, method):
    model = taught(World(seed), start, method)
    for name in model.added:
        explanation = model.explain(name)
        mixed = sum(w * model.weights[model.classes.index(n)] for n, w in explanation.terms)
        row = model.weights[model.classes.index(name)]
        assert_allclose(mixed + explanation.remainder, row, atol=1e-3)
        sizes = [abs(weight) for _, weight in explanation.terms]
        assert sizes == sorted(sizes, reverse=True)
        assert not {term for term, _ in explanation.terms} & set(model.added)
        assert 0 <= explanation.reliability <= 1


@pytest.mark.parametrize("method", ["auto", "paper"])
def test_without_examples_the_terms_are_the_whole_row(method):
    explanation = World().extended(method=method).explain("new 0")
    assert np.abs(explanation.remainder).max() < 1e-4
    assert explanation.other_share < 1e-6


@pytest.mark.parametrize("start", ["head", "fitted"])
class TestExamples:
    @pytest.fixture(autouse=True)
    def _task(self, start):
        self.world = World()
        self.model = self.world.extended(start)
        self.features, self.labels = self.world.draw(self.world.new, 3)
        self.refined = self.model.refine(self.features, self.labels)

    def test_a_repeat_counts_once(self):
        twice = self.refined.refine(self.features[:5].astype(np.float64), self.labels[:5])
        assert_array_equal(twice.weights, self.refined.weights)

    def test_a_new_label_replaces_the_old(self):
        mistaken = self.model.refine(self.features, ["new 3", *self.labels[1:]])
        assert_same_model(mistaken.refine(self.features[:1], self.labels[:1]), self.refined)

    def test_a_label_and_a_negative_replace_each_other(self):
        denied = self.refined.refine(negatives={"new 0": self.features[:1]})
        assert (denied.explain("new 0").examples, denied.explain("new 0").negatives) == (2, 1)
        assert_same_model(denied.refine(self.features[:1], ["new 0"]), self.refined)

    def test_forget_is_exact(self):
        rest = self.model.refine(self.features[4:], self.labels[4:])
        assert_array_equal(reloaded(self.refined).forget(self.features[:4]).weights, rest.weights)
        assert_array_equal(self.refined.forget(self.features).weights, self.model.weights)

    def test_forgetting_a_stranger_is_an_error(self):
        with pytest.raises(cg.InputError, match="not examples"):
            self.refined.forget(self.features + 1)

    def test_remove_takes_a_class_and_its_examples_away(self):
        never = self.model.remove("new 0").refine(self.features[3:], self.labels[3:])
        assert_same_model(self.refined.remove(["new 0"]), never)

    def test_examples_help(self):
        test = self.world.draw(self.world.known + self.world.new, 20)
        before, after = (100 - m.evaluate(*test).harmonic for m in (self.model, self.refined))
        assert after < before / 2
        assert self.refined.explain("new 0").other_share > 0


def test_a_later_add_keeps_what_fine_tuning_and_a_pool_taught():
    world = World()
    first, late = world.head().add(world.knowledge(world.new[:3])), world.knowledge(world.new[3:])
    tuned = first.refine(*world.draw(world.new[:3], 4), method="paper")
    assert_array_equal(reloaded(tuned).add(late).weights[:-1], tuned.weights)

    pooled = first.refine(unlabelled=world.draw(world.known + world.new[:3], 20)[0])
    lesson = np.linalg.norm(pooled.weights - first.weights)
    assert np.linalg.norm(reloaded(pooled).add(late).weights[:-1] - pooled.weights) < lesson / 2


def test_a_classifier_cannot_be_changed():
    world = World()
    model = world.head()
    before = model.weights.copy()
    world.weights[:] = 0
    model.classes.append("intruder")
    with pytest.raises(ValueError, match="read-only"):
        model.weights[0] = 1
    assert_array_equal(model.weights, before)
    assert "intruder" not in model.classes

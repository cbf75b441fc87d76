"""Pools as evidence, what is said of held-out inputs, and what a saved state gives away."""

import hashlib
import json

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file

import classgraft as cg
from classgraft.cli import main
from classgraft.core import auto
from classgraft.evidence import state
from tests.world import World, assert_same_model


@settings(max_examples=8)
@given(st.integers(0, 10_000), st.sampled_from(["head", "fitted"]), st.sampled_from([90, 3072]))
def test_a_pool_is_the_same_in_any_order_and_can_be_forgotten(seed, start, room):
    world = World(seed)
    base, examples = getattr(world, start)(), world.draw(world.new[:2], 2)
    pool = world.rng.permutation(world.draw(world.known + world.new, 6)[0])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(state, "POOL_USED", room)
        model = base.add(world.knowledge(world.new)).refine(*examples)
        at_once = model.refine(unlabelled=pool)
        first = base.add(world.knowledge(world.new[:2])).refine(unlabelled=pool[100:])
        first = first.refine(*examples, unlabelled=pool[:120]).add(world.knowledge(world.new[2:]))
        assert_same_model(first, at_once)
        assert_same_model(at_once.forget(pool[:20]), model.refine(unlabelled=pool[20:]))
        assert_array_equal(at_once.forget(pool).weights, model.weights)
        assert len(at_once.state.pool) <= room * 4 // 3


def test_a_forgotten_input_leaves_no_features_behind(tmp_path):
    world = World()
    pool, labels = world.draw(world.known + world.new, 3)
    model = world.extended().refine(pool[-2:], labels[-2:])
    model = model.refine(unlabelled=pool, teacher=cg.Teacher(pool, world.means))
    for each, holds_it in (model, True), (model.forget(pool[-1:]), False):
        each.save(tmp_path)
        assert (
            pool[-1].tobytes() in (tmp_path / "classgraft.safetensors").read_bytes()
        ) == holds_it


def test_saved_keys_confirm_no_guess_and_link_no_models(tmp_path):
    features, labels = World().draw(["new 0"], 1)
    keys = [hashlib.sha256(features.tobytes()).digest()[:16]]
    for name in "ab":
        World().extended().refine(features, labels).save(tmp_path / name)
        keys.append(load_file(tmp_path / name / "classgraft.safetensors")["marks.keys"].tobytes())
    assert len(set(keys)) == 3


def test_many_inputs_protect_classes_that_seemed_safe_at_first():
    world = World()
    world.means["new 0"] = world.means["known 03"] + 0.15 * world.rng.standard_normal(32)
    model = world.extended().refine(*world.draw(world.new + world.known, 100))
    result = model.evaluate(*world.draw(world.known, 100))
    assert min(each.accuracy for each in result.per_class.values()) > 75


class TestTwoLabels:
    def test_both_count_on_a_multi_label_model(self):
        world, rows = World(n_known=8), 6 * np.eye(8, 32)
        model = cg.from_head(rows, np.full(8, -3), world.known, multi_label=True)
        features = np.eye(32)[20] + 0.05 * world.rng.standard_normal((6, 32))
        model = model.add(world.vectors).refine(np.eye(8, 32), world.known)
        model = model.refine(features, "new 0").refine(features, "new 1")
        assert [model.explain(name).examples for name in world.new[:2]] == [6, 6]
        assert (model.scores(features)[:, 8:10] > 0).mean() > 0.9

    def test_a_single_label_model_says_that_it_relabels(self):
        world = World()
        features, _ = world.draw(["new 0"], 2)
        with pytest.warns(cg.ClassgraftWarning, match="replaces the other"):
            model = world.extended().refine(features, "new 0").refine(features, "new 1")
        assert [model.explain(name).examples for name in world.new[:2]] == [0, 2]


class TestEstimate:
    def test_without_known_inputs_the_loss_is_called_unchecked(self):
        world = World()
        estimate = world.extended().refine(*world.draw(world.new[:1], 8)).estimate
        assert list(estimate.found) == ["new 0"]
        assert estimate.unchecked == world.known
        assert "unchecked" in str(estimate)

    @pytest.mark.parametrize("labelled", [True, False])
    def test_it_foretells_fresh_inputs_and_follows_the_dial(self, labelled, tmp_path):
        world = World()
        world.means["new 0"] = world.means["known 03"] + 0.15 * world.rng.standard_normal(32)
        model, old = (
            world.extended().refine(*world.draw(world.new, 100)),
            world.draw(world.known, 100),
        )
        (model.refine(*old) if labelled else model.refine(unlabelled=old[0])).save(tmp_path)
        for model in cg.load(tmp_path), cg.load(tmp_path).balance(2):
            fresh = model.evaluate(*world.draw(world.known + world.new, 200)).per_class
            estimate = model.estimate
            assert (estimate.lost[0].name, estimate.unlabelled) == ("known 03", not labelled)
            assert estimate.lost[0].percent == pytest.approx(
                100 - fresh["known 03"].accuracy, abs=20
            )
            assert estimate.found["new 0"].percent == pytest.approx(fresh["new 0"].accuracy, abs=20)

    def test_commands_print_it(self, tmp_path):
        world, folder = World(), str(tmp_path / "model")
        world.head().save(folder)
        table = str(world.table(tmp_path / "new.csv", world.new))
        np.save(tmp_path / "pool.npy", world.draw(world.known, 5)[0])
        run = CliRunner().invoke
        assert "is unchecked" in run(main, ["add", folder, "--classes", table, "-o", folder]).stdout
        refine = ["refine", folder, "--unlabelled", str(tmp_path / "pool.npy"), "-o", folder]
        assert "held-out" in run(main, refine).stdout
        assert len(json.loads(run(main, [*refine, "--json"]).stdout)["estimate"]["lost"]) == 24


def test_the_papers_method_does_not_run_the_default_one(monkeypatch, tmp_path):
    monkeypatch.delattr(auto, "graft")
    monkeypatch.delattr(auto.prior.Prior, "of")
    world = World()
    model = world.extended(method="paper")
    model.refine(*world.draw(world.new, 2), method="paper").save(tmp_path)
    assert cg.load(tmp_path).explain("new 0").method == "fine-tuned"

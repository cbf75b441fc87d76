"""The default method on small synthetic evidence."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from classgraft.core import auto
from classgraft.core.auto import prior, sample
from classgraft.core.evidence import Evidence, Examples, Space
from classgraft.core.head import Head, unit
from classgraft.core.metrics import auc, log_odds

seeds = st.integers(0, 10_000)
few = settings(max_examples=15, deadline=None, derandomize=True)


class Scene:
    """Gaussian classes around a common mean, whose attributes predict half of how they differ."""

    def __init__(self, seed=0, n_known=30, n_new=4, width=64, attributes=10):
        self.rng, self.n_known = np.random.default_rng(seed), n_known
        self.known, self.new = np.arange(n_known), np.arange(n_known, n_known + n_new)
        self.vectors = self.rng.random((n_known + n_new, attributes))
        offsets = (self.vectors - 0.5) @ self.rng.standard_normal((attributes, width))
        offsets = unit(offsets) + 0.6 * unit(self.rng.standard_normal(offsets.shape))
        self.means = offsets + unit(self.rng.standard_normal(width))
        rows = 6 * (self.means[:n_known] - self.means[:n_known].mean(axis=0))
        bias = -(rows * (self.means[:n_known] + self.means[:n_known].mean(axis=0))).sum(axis=1) / 2
        head = Head(rows.astype(np.float32), bias.astype(np.float32))
        space = Space(self.vectors[:n_known], self.vectors[n_known:], np.arange(n_new))
        self.evidence = Evidence(head, (space,), Examples.none(width), Examples.none(width))

    def draw(self, classes, each):
        labels = np.repeat(classes, each)
        noise = 0.15 * self.rng.standard_normal(self.means[labels].shape)
        return Examples((self.means[labels] + noise).astype(np.float32), labels)

    def shown(self, classes, each):
        return replace(self.evidence, examples=self.draw(classes, each))

    def logits(self, evidence, features):
        grafts = auto.graft(evidence)
        return evidence.head.extended(grafts.weights, grafts.bias).logits(features)

    def accuracy(self, evidence, classes):
        test = self.draw(classes, 100)
        return np.mean(self.logits(evidence, test.features).argmax(axis=1) == test.labels)


def rows(evidence):
    grafts = auto.graft(evidence)
    return np.column_stack([grafts.weights, grafts.bias])


def described(evidence, known, new, shared=False):
    return replace(evidence, spaces=(Space(known, new, np.arange(len(new)), shared),))


@few
@given(seeds)
def test_the_order_of_classes_and_examples_does_not_matter(seed):
    scene = Scene(seed)
    evidence = scene.shown([0, 1, 30, 31, 33], [2, 1, 5, 1, 3])
    evidence = replace(
        evidence, negatives=Examples(scene.draw([2], 2).features, np.array([31, 32]))
    )
    known, new = scene.rng.permutation(scene.known), scene.rng.permutation(scene.new)
    numbers, order = np.argsort(np.r_[known, new]), scene.rng.permutation(len(evidence.examples))
    shuffled = Evidence(
        Head(evidence.head.weights[known], evidence.head.bias[known]),
        (Space(scene.vectors[known], scene.vectors[new], np.arange(len(new))),),
        Examples(evidence.examples.features[order], numbers[evidence.examples.labels[order]]),
        Examples(evidence.negatives.features, numbers[evidence.negatives.labels]),
    )
    assert_allclose(rows(shuffled), rows(evidence)[new - scene.n_known], atol=1e-3)


@few
@given(seeds, st.sampled_from([1e-3, 100]), st.sampled_from([1, 3, 10]))
def test_the_scale_of_knowledge_does_not_matter(seed, scale, attributes):
    scene = Scene(seed, attributes=attributes)
    scaled = described(scene.evidence, *np.split(scale * scene.vectors, [scene.n_known]))
    assert_allclose(rows(scaled), rows(scene.evidence), atol=1e-4)


@few
@given(seeds, st.sampled_from([0.01, 100]))
def test_the_scale_of_features_does_not_matter(seed, scale):
    evidence = Scene(seed).shown([30, 31, 32], 3)
    scaled = replace(
        evidence,
        head=replace(evidence.head, weights=evidence.head.weights / np.float32(scale)),
        examples=replace(evidence.examples, features=evidence.examples.features * scale),
    )
    assert_allclose(rows(scaled) * np.r_[np.full(64, scale), 1], rows(evidence), atol=2e-3)


@settings(few, max_examples=60)
@given(
    seeds,
    st.sampled_from([1, 2, 3, 12]),
    st.sampled_from([np.float16, np.float32, np.float64]),
    st.sampled_from(["plain", "duplicate", "constant", "signed", "zero", "one wide"]),
    st.sampled_from([0, 1, 5]),
    st.booleans(),
    st.booleans(),
)
@pytest.mark.filterwarnings("error")
def test_odd_evidence_gives_finite_rows(seed, n_known, dtype, kind, shots, has_bias, multi_label):
    scene = Scene(seed, n_known, n_new=2)
    vectors = {
        "plain": scene.vectors,
        "duplicate": np.ones_like(scene.vectors),
        "constant": np.pad(scene.vectors, [(0, 0), (0, 3)], constant_values=7),
        "signed": scene.vectors - 0.5,
        "zero": 0 * scene.vectors,
        "one wide": scene.vectors[:, :1],
    }[kind]
    head = scene.evidence.head
    head = Head(
        head.weights.astype(dtype), has_bias * head.bias.astype(dtype), has_bias, multi_label
    )
    evidence = replace(scene.shown([n_known], shots), head=head)
    evidence = described(evidence, vectors[:n_known], vectors[n_known:])
    pool = auto.learn_pool(evidence, scene.draw(np.r_[scene.known, scene.new], 3).features)
    for grafts in auto.graft(evidence), auto.graft(replace(evidence, pool=pool)):
        assert np.isfinite(grafts.weights.astype(dtype)).all()
        assert np.isfinite(grafts.bias).all()
        assert has_bias or not grafts.bias.any()
        assert ((grafts.reliability >= 0) & (grafts.reliability <= 1)).all()


def test_without_examples_the_mix_is_the_whole_row():
    evidence = Scene().evidence
    grafts = auto.graft(evidence)
    assert_allclose(grafts.mix @ evidence.head.weights, grafts.weights, atol=1e-5)


def test_words_find_a_class_and_examples_find_more():
    scene = Scene()
    found = [scene.accuracy(scene.shown(scene.new, shots), scene.new) for shots in (0, 8)]
    assert 0.4 < found[0] < found[1]
    assert found[1] > 0.9
    assert scene.accuracy(scene.shown(scene.new, 8), scene.known) > 0.9


def test_one_attribute_is_enough_to_pick_neighbours():
    scene = Scene()
    sizes = np.arange(30.0)[:, None]
    mix = auto.graft(described(scene.evidence, sizes, np.array([[1.0], [28.0]]))).mix
    assert mix[0].argmax() < 8
    assert mix[1].argmax() > 21


def test_a_huge_head_maps_from_its_nearest_classes(monkeypatch):
    scene = Scene()
    whole = auto.graft(scene.evidence)
    monkeypatch.setattr(prior, "WHOLE_HEAD", 24)
    monkeypatch.setattr(prior, "NEIGHBOURS", 20)
    near = auto.graft(scene.evidence)
    assert not np.allclose(near.weights, whole.weights)
    assert ((unit(near.weights) * unit(whole.weights)).sum(axis=1) > 0.95).all()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("has_bias", [True, False])
def test_a_third_class_beside_two_wins_its_own_inputs_only(seed, has_bias):
    scene = Scene(seed, n_known=2, n_new=1)
    evidence = scene.shown([2], 9)
    if not has_bias:
        evidence = replace(evidence, head=Head(evidence.head.weights, np.zeros(2, "f4"), False))
    assert scene.accuracy(evidence, [2]) > 0.6
    assert scene.accuracy(evidence, [0, 1]) > 0.8


def test_a_class_between_two_takes_neither_end():
    """Features of a fine-tuned model lie along one curve, which the head's rows only graze."""
    rng = np.random.default_rng(0)
    row, aside, middle = np.eye(64)[:3]

    def draw(leanings):
        features = np.outer(leanings, row + 3 * aside) + np.outer(4 + abs(leanings), middle)
        return (features + 0.1 * rng.standard_normal(features.shape)).astype(np.float32)

    head = Head(np.float32([-row, row]), np.zeros(2, np.float32))
    scene = Scene(n_known=2, n_new=1)
    examples = Examples(draw(np.linspace(-1.5, 3, 9)), np.full(9, 2))
    evidence = replace(scene.evidence, head=head, examples=examples)
    answers = scene.logits(evidence, draw(np.array([-5, -1, 0, 1.5, 5]))).argmax(axis=1)
    assert answers.tolist() == [0, 2, 2, 2, 1]


def test_a_sigmoid_class_is_positive_on_its_own_inputs():
    scene = Scene(n_new=1)
    head = scene.evidence.head
    evidence = replace(scene.shown([30], 8), head=Head(head.weights, head.bias - 1, True, True))
    own, others = (scene.logits(evidence, scene.draw(c, 50).features) for c in ([30], scene.known))
    assert np.mean(own[:, -1] > 0) > 0.6
    assert np.mean(others[:, -1] > 0) < 0.1


def test_one_example_is_not_swamped_by_hundreds(monkeypatch):
    monkeypatch.setattr(sample, "MOST_ROWS", 100)
    scene = Scene()
    evidence = scene.shown([30, 31], [1, 200])
    assert scene.accuracy(evidence, [30]) > 0.7
    assert scene.accuracy(evidence, [31]) > 0.7


def test_examples_of_one_class_leave_the_other_rows_alone():
    scene = Scene()
    before, after = auto.graft(scene.evidence), auto.graft(scene.shown([30], 5))
    assert_allclose(after.weights[1:], before.weights[1:], atol=1e-6)
    assert (after.bias[1:] <= before.bias[1:] + 1e-6).all()


@pytest.mark.parametrize("shots", [0, 3])
def test_negatives_improve_the_ranking(shots):
    scene = Scene(n_new=2)
    # The second new class is a look-alike that nobody added.
    scene.means[31] = scene.means[30] + 0.5 * unit(scene.rng.standard_normal(64))
    evidence = described(scene.shown([30], shots), scene.vectors[:30], scene.vectors[30:31])
    denied = replace(evidence, negatives=Examples(scene.draw([31], 8).features, np.full(8, 30)))
    test = scene.draw([30, 31], 300)
    before, after = (
        auc(log_odds(scene.logits(each, test.features), 30), test.labels == 30)
        for each in (evidence, denied)
    )
    assert after > before + 0.02


def test_a_zero_shot_head_gets_the_text_vector_itself():
    texts = unit(np.random.default_rng(0).standard_normal((12, 64)) + 1)
    head = Head((100 * texts[:10]).astype(np.float32), np.full(10, -16, np.float32))
    grafts = auto.graft(
        described(replace(Scene().evidence, head=head), texts[:10], texts[10:], True)
    )
    assert_allclose(grafts.weights, 100 * texts[10:], atol=1e-3)
    assert_allclose(grafts.bias, -16, atol=1e-3)


def test_a_shared_space_is_told_from_the_head():
    scene = Scene()
    texts = scene.means + 0.1 * scene.rng.standard_normal(scene.means.shape)
    turned = texts @ np.linalg.qr(scene.rng.standard_normal((64, 64)))[0]
    for vectors, shared in (texts, True), (turned, False):
        grafts = auto.graft(described(scene.evidence, vectors[:30], vectors[30:]))
        beyond = np.abs(grafts.weights - grafts.mix @ scene.evidence.head.weights).max()
        assert (beyond > 0.01) == shared


class TestReliability:
    def test_it_rises_with_examples(self):
        scene = Scene()
        means = [auto.graft(scene.shown(scene.new, n)).reliability.mean() for n in (0, 1, 4, 16)]
        assert means == sorted(means)

    @pytest.mark.parametrize("n_known", [1, 2, 3])
    def test_a_tiny_head_promises_little(self, n_known):
        assert auto.graft(Scene(n_known=n_known, n_new=1).evidence).reliability[0] < 0.3

    def test_twins_promise_less(self):
        scene = Scene()
        twins = described(scene.evidence, scene.vectors[:30], scene.vectors[[30, 30, 31]])
        reliability = auto.graft(twins).reliability
        assert reliability[0] < auto.graft(scene.evidence).reliability[0] - 0.1

    def test_an_unrelated_class_is_flagged(self):
        scene = Scene()
        vectors = np.pad(scene.vectors[:32] - 0.3, [(0, 0), (0, 1)])
        vectors[31] = np.eye(11)[-1]
        grafts = auto.graft(described(scene.evidence, vectors[:30], vectors[30:]))
        assert grafts.unrelated.tolist() == [False, True]
        assert grafts.reliability[1] < 0.3 < grafts.reliability[0]


@pytest.mark.parametrize("each", [1, 2, 20])
def test_fit_is_right_without_being_certain(each):
    scene = Scene()
    train, test = scene.draw(scene.known, each), scene.draw(scene.known, 20)
    transform, head, _ = auto.fit_head(train.features, train.labels, 30)
    logits = head.logits(transform(test.features))
    assert np.mean(logits.argmax(axis=1) == test.labels) > 0.7
    assert np.median(head.probabilities(logits).max(axis=1)) < 0.999


class TestPool:
    def test_a_pool_that_holds_the_classes_helps(self):
        scene = Scene(n_new=8)
        pool = auto.learn_pool(scene.evidence, scene.draw(range(38), [10] * 30 + [30] * 8).features)
        learned = replace(scene.evidence, pool=pool)
        assert scene.accuracy(learned, scene.new) > scene.accuracy(scene.evidence, scene.new) + 0.05

    @pytest.mark.parametrize("planted", [0, 6])
    def test_a_pool_of_background_teaches_no_class(self, planted):
        scene = Scene(n_new=1)
        features = scene.draw(range(31), [200] * 30 + [planted]).features
        pool = auto.learn_pool(scene.evidence, features)
        assert not len(pool.labels)
        assert len(pool.background) < 1000
        before, after = rows(scene.evidence), rows(replace(scene.evidence, pool=pool))
        assert_allclose(after[:, :-1], before[:, :-1], atol=1e-6)

    def test_pools_do_not_pile_up(self):
        scene = Scene()
        evidence, features = scene.evidence, scene.draw(range(34), [5] * 30 + [40] * 4).features
        for _ in range(3):
            evidence = replace(evidence, pool=auto.learn_pool(evidence, features))
        assert 0 < len(evidence.pool.labels) <= 4
        assert evidence.pool.weights.max() <= 4


class TestTeacher:
    def test_the_shortlist_serves_every_class(self):
        scene = Scene()
        pool = scene.draw(range(34), [30] * 30 + [5] * 4)
        chosen = auto.shortlist(scene.evidence, pool.features, 80)
        assert len(set(chosen)) == 80
        assert set(scene.new) <= set(pool.labels[chosen])

    def test_it_picks_examples_once_and_invents_none(self):
        scene = Scene()
        pool, texts = scene.draw([0, 1, 2, 30, 31], 10), unit(scene.rng.standard_normal((34, 512)))
        views = unit(texts[pool.labels] + 2 * unit(scene.rng.standard_normal((50, 512))))
        views[:10] = unit(scene.rng.standard_normal((10, 512)))
        taught = auto.learn_from_teacher(scene.evidence, pool.features, views, texts)
        assert sorted(taught.labels) == [30] * 10 + [31] * 10
        again = auto.learn_from_teacher(
            replace(scene.evidence, pool=taught), pool.features, views, texts
        )
        assert_array_equal(again.guesses, taught.guesses)


def test_a_description_adds_to_a_name():
    blended = auto.blend_words(np.eye(2)[:1], np.eye(2)[1:])[0]
    assert blended[0] > blended[1] > 0
    assert np.linalg.norm(blended) == pytest.approx(1)


def test_a_noisy_head_gains_from_examples_of_its_own_classes():
    scene = Scene(n_known=40, n_new=12)
    head = scene.evidence.head
    noise = 1.2 * scene.rng.standard_normal(head.weights.shape).astype(np.float32)
    scene.evidence = replace(scene.evidence, head=replace(head, weights=head.weights + noise))
    test = scene.draw(scene.new, 100)

    def new_only(evidence):
        among_new = scene.logits(evidence, test.features)[:, scene.n_known :]
        return np.mean(scene.n_known + among_new.argmax(axis=1) == test.labels)

    assert new_only(scene.shown(scene.known, 30)) > new_only(scene.evidence) + 0.03

"""The default method on small synthetic evidence."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

from classgraft.core import auto
from classgraft.core.accuracy import log_odds
from classgraft.core.assessing import assess
from classgraft.core.auto import constants
from classgraft.core.evidence import Evidence, Examples, Lesson, Space
from classgraft.core.fitting import fit_head
from classgraft.core.head import Head, unit
from classgraft.core.selection import likeliest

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

    def new_only(self, evidence):
        test = self.draw(self.new, 100)
        among_new = self.logits(evidence, test.features)[:, self.n_known :]
        return np.mean(self.n_known + among_new.argmax(axis=1) == test.labels)


def rows(evidence):
    grafts = auto.graft(evidence)
    return np.column_stack([grafts.weights, grafts.bias])


def assessed(evidence):
    none = np.zeros(evidence.n_new, bool)
    return assess(evidence, auto.graft(evidence), none, none)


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
    pool = scene.draw(np.r_[scene.known, scene.new], 3).features
    for each in evidence, replace(evidence, pool=pool):
        grafts, reliability = auto.graft(each), assessed(each).reliability
        assert np.isfinite(grafts.weights.astype(dtype)).all()
        assert np.isfinite(grafts.bias).all()
        assert has_bias or not grafts.bias.any()
        assert ((reliability >= 0) & (reliability <= 1)).all()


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
    monkeypatch.setattr(constants, "WHOLE_HEAD", 24)
    monkeypatch.setattr(constants, "NEAREST", 20)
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
    answers = scene.logits(evidence, draw(np.array([-5, 0, 1.5, 5]))).argmax(axis=1)
    assert answers.tolist() == [0, 2, 2, 1]


def test_a_sigmoid_class_is_positive_on_its_own_inputs():
    scene = Scene(n_new=1)
    head = scene.evidence.head
    evidence = replace(scene.shown([30], 8), head=Head(head.weights, head.bias - 1, True, True))
    own, others = (scene.logits(evidence, scene.draw(c, 50).features) for c in ([30], scene.known))
    assert np.mean(own[:, -1] > 0) > 0.6
    assert np.mean(others[:, -1] > 0) < 0.1


def test_one_example_is_not_swamped_by_hundreds(monkeypatch):
    monkeypatch.setattr(constants, "MOST_INPUTS", 100)
    scenes = [(scene := Scene(seed), scene.shown([30, 31], [1, 200])) for seed in range(4)]
    assert np.mean([scene.accuracy(evidence, [30]) for scene, evidence in scenes]) > 0.6
    assert min(scene.accuracy(evidence, [31]) for scene, evidence in scenes) > 0.7


@pytest.mark.parametrize("seed", range(4))
def test_a_class_with_examples_leaves_an_earlier_one_its_inputs(seed):
    scene = Scene(seed)
    answers = scene.logits(scene.shown([30], 16), scene.draw(scene.new[1:], 100).features).argmax(1)
    assert np.mean(answers == 30) < 0.05


def test_examples_of_a_known_neighbour_protect_it():
    scene = Scene(n_new=1)
    scene.means[30] = scene.means[0] + 0.6 * unit(scene.rng.standard_normal(64))
    evidence = scene.shown([0, 30], 10)
    assert scene.accuracy(evidence, [0]) > 0.8
    assert scene.accuracy(evidence, [30]) > 0.7


@pytest.mark.parametrize("shots", [0, 4])
class TestNoAssumedScale:
    @pytest.mark.parametrize("scale", [0.25, 40])
    def test_a_rescaled_head_gives_the_same_answers(self, shots, scale):
        evidence = Scene().shown([30, 31], shots)
        head = Head(scale * evidence.head.weights, scale * evidence.head.bias)
        assert_allclose(rows(replace(evidence, head=head)) / scale, rows(evidence), atol=2e-3)

    def test_a_row_that_is_switched_off_steers_nothing(self, shots):
        scene = Scene()
        evidence, head = scene.shown(scene.new, shots), scene.evidence.head
        off = replace(evidence, head=replace(head, bias=head.bias - 100 * (scene.known == 0)))
        assert not auto.graft(off).mix[:, 0].any()
        assert scene.accuracy(off, scene.known[1:]) > scene.accuracy(evidence, scene.known) - 0.03


@pytest.mark.parametrize("shots", [1, 2, 4])
def test_an_example_that_is_far_too_long_harms_no_known_class(shots):
    scene = Scene(n_new=1)
    evidence = scene.shown([30], shots)
    evidence.examples.features[0] *= 100
    assert scene.accuracy(evidence, scene.known) > 0.95
    assert scene.accuracy(evidence, [30]) > 0.5


def test_a_class_gives_up_inputs_like_its_negatives():
    scene = Scene(2, n_new=1)
    denied = replace(scene.evidence, negatives=scene.draw([30], 8))
    assert scene.accuracy(denied, [30]) < 0.5 < 0.8 < scene.accuracy(scene.evidence, [30])


def test_negatives_improve_the_ranking():
    scene = Scene(n_new=2)
    # The second new class is a look-alike that nobody added.
    scene.means[31] = scene.means[30] + 0.5 * unit(scene.rng.standard_normal(64))
    evidence = described(scene.shown([30], 3), scene.vectors[:30], scene.vectors[30:31])
    denied = replace(evidence, negatives=Examples(scene.draw([31], 8).features, np.full(8, 30)))
    test = scene.draw([30, 31], 300)
    before, after = (
        roc_auc_score(test.labels == 30, log_odds(scene.logits(each, test.features), 30))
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
        means = [assessed(scene.shown(scene.new, n)).reliability.mean() for n in (0, 4, 16)]
        assert means == sorted(means)

    @pytest.mark.parametrize("n_known", [1, 2, 3])
    def test_a_tiny_head_promises_little(self, n_known):
        assert assessed(Scene(n_known=n_known, n_new=1).evidence).reliability[0] < 0.3

    def test_twins_promise_less(self):
        scene = Scene()
        twins = described(scene.evidence, scene.vectors[:30], scene.vectors[[30, 30, 31]])
        reliability = assessed(twins).reliability
        assert reliability[0] < assessed(scene.evidence).reliability[0] - 0.1

    def test_an_unrelated_class_is_flagged(self):
        scene = Scene()
        vectors = np.pad(scene.vectors[:32] - 0.3, [(0, 0), (0, 1)])
        vectors[31] = np.eye(11)[-1]
        found = assessed(described(scene.evidence, vectors[:30], vectors[30:]))
        assert found.unrelated.tolist() == [False, True]
        assert found.reliability[1] < 0.3 < found.reliability[0]

    def test_it_falls_when_examples_disagree(self):
        scene = Scene(n_new=1)
        strangers = Examples(scene.draw(range(5), 1).features, np.full(5, 30))
        before = assessed(scene.evidence).reliability
        assert assessed(replace(scene.evidence, examples=strangers)).reliability < before / 2

    def test_it_falls_when_a_class_takes_much_of_a_pool(self):
        scene = Scene(n_new=1)
        evidence = scene.shown([30], 4)
        pool = scene.draw(range(31), [2] * 30 + [60]).features
        before = assessed(evidence).reliability
        assert assessed(replace(evidence, pool=pool)).reliability < before / 2


@pytest.mark.parametrize("each", [1, 2, 20])
def test_fit_is_right_without_being_certain(each):
    scene = Scene()
    train, test = scene.draw(scene.known, each), scene.draw(scene.known, 20)
    transform, head, _ = fit_head(train.features, train.labels, 30)
    logits = head.logits(transform(test.features))
    assert np.mean(logits.argmax(axis=1) == test.labels) > 0.7
    assert np.median(head.probabilities(logits).max(axis=1)) < 0.999


class TestPool:
    def test_a_pool_that_holds_the_classes_helps(self):
        scene = Scene(n_new=8)
        learned = replace(scene.evidence, pool=scene.draw(range(38), [10] * 30 + [30] * 8).features)
        assert scene.accuracy(learned, scene.new) > scene.accuracy(scene.evidence, scene.new) + 0.05

    def test_a_few_of_its_own_inputs_in_a_pool_do_not_count_against_a_class(self, monkeypatch):
        def accuracies(seed):
            scene = Scene(seed, n_known=6, n_new=1)
            scene.means[6] = scene.means[0] + unit(scene.rng.standard_normal(64))
            evidence = scene.shown([6], 4)
            evidence = replace(evidence, pool=scene.draw(range(7), [20] * 6 + [6]).features)
            return scene.accuracy(evidence, [6]), scene.accuracy(evidence, [0])

        found, kept = np.mean([accuracies(seed) for seed in range(4)], axis=0)
        monkeypatch.setattr(auto.pool, "disputed", lambda sample, *_: sample.labels < 0)
        assert found > np.mean([accuracies(seed)[0] for seed in range(4)]) + 0.1
        assert kept > 0.95

    def test_a_class_does_not_learn_a_pool_that_only_shares_its_setting(self, monkeypatch):
        scene = Scene(n_known=30, n_new=8)
        scene.means[30:] += 1.5 * unit(scene.rng.standard_normal(64))
        space = Space(scene.vectors[:30], scene.vectors[30:31], np.arange(1))
        pool, others = scene.draw(scene.new, 15).features, scene.draw(scene.new[1:], 30).features
        evidence = replace(scene.shown([30], 3), spaces=(space,), pool=pool)

        def taken():
            return np.mean(scene.logits(evidence, others).argmax(axis=1) == 30)

        guarded = taken()
        assert scene.accuracy(evidence, [30]) > 0.7
        monkeypatch.setattr(auto.pool, "resemble", lambda *_: True)
        assert guarded < taken() / 2

    def test_a_pool_of_known_inputs_protects_their_classes(self):
        scene = Scene(n_new=1)
        scene.means[30] = scene.means[0] + 0.6 * unit(scene.rng.standard_normal(64))
        evidence = scene.shown([30], 10)
        protected = replace(evidence, pool=scene.draw(scene.known, 10).features)
        assert scene.accuracy(protected, [0]) > scene.accuracy(evidence, [0]) + 0.2


class TestTeacher:
    def test_the_shortlist_serves_every_class(self):
        scene = Scene()
        pool = scene.draw(range(34), [30] * 30 + [5] * 4)
        chosen = likeliest(scene.evidence.head, auto.graft(scene.evidence), pool.features, 80)
        assert len(set(chosen)) == 80
        assert set(scene.new) <= set(pool.labels[chosen])

    def test_it_helps_classes_that_the_pool_lacks(self):
        scene = Scene(n_new=12)
        pool, turn = scene.draw(scene.known, 15), scene.rng.standard_normal((64, 200))
        views, names = (
            unit((x - scene.means.mean(axis=0)) @ turn) for x in (pool.features, scene.means)
        )
        lesson = Lesson(pool.features, np.zeros((len(pool), 16)), views, names)
        alone = replace(scene.evidence, pool=pool.features)
        assert scene.new_only(replace(alone, lesson=lesson)) > scene.new_only(alone) + 0.03


def test_a_description_adds_to_a_name():
    blended = auto.blend_words(np.eye(2)[:1], np.eye(2)[1:])[0]
    assert blended[0] > blended[1] > 0
    assert np.linalg.norm(blended) == pytest.approx(1)


def test_a_noisy_head_gains_from_examples_of_its_own_classes():
    scene = Scene(n_known=40, n_new=12)
    head = scene.evidence.head
    noise = 1.2 * scene.rng.standard_normal(head.weights.shape).astype(np.float32)
    scene.evidence = replace(scene.evidence, head=replace(head, weights=head.weights + noise))
    assert scene.new_only(scene.shown(scene.known, 30)) > scene.new_only(scene.evidence) + 0.03

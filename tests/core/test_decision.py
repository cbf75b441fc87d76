import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from sklearn.metrics import roc_auc_score

from classgraft.core import accuracy
from classgraft.core.decision import Outputs, Side, TradeOff, shifted
from classgraft.core.evidence import Grafts
from classgraft.core.head import Head
from classgraft.evidence.marks import identities

rngs = st.integers(0, 10_000).map(np.random.default_rng)


@given(rngs, st.sampled_from([0.1, 10, 500]))
def test_log_odds_stay_exact_however_sure_the_model(rng, scale):
    logits = (scale * rng.standard_normal((20, 5))).astype(np.float32)
    every = accuracy.every_log_odds(logits)
    for column in range(5):
        expected = logits[:, column] - logsumexp(np.delete(logits, column, 1), axis=1)
        assert_allclose(accuracy.log_odds(logits, column), expected, rtol=1e-4, atol=1e-3)
        assert_allclose(every[:, column], expected, rtol=1e-4, atol=1e-3)


@given(rngs)
def test_auc_counts_ties_as_scikit_learn_does(rng):
    scores, labels = rng.integers(0, 6, (4, 40)), rng.permutation(np.arange(40) % 3)
    found = accuracy.aucs(scores[labels, range(40)], labels, 4, np.split(scores, [7, 30], axis=1))
    assert_allclose(found[:3], [roc_auc_score(labels == c, scores[c]) for c in range(3)])
    assert np.isnan(found[3])


@given(rngs, st.booleans())
def test_the_trade_off_foretells_each_shift(rng, has_bias):
    head = Head(rng.standard_normal((5, 6)), np.zeros(5), has_bias)
    mix = rng.dirichlet(np.ones(5), 2)
    grafts = Grafts(mix @ head.weights, np.zeros(2), mix)
    features, labels = rng.standard_normal((60, 6)), np.arange(60) % 7

    def logits(shift):
        moved = shifted(head, grafts, np.full(2, shift))
        assert_allclose(moved.mix @ head.weights, moved.weights, atol=1e-6)
        assert has_bias or not moved.bias.any()
        return head.extended(moved.weights, moved.bias).logits(features)

    outputs = Outputs(np.arange(7), np.repeat([Side.KNOWN, Side.ADDED], [5, 2]), 1.0)
    contest = outputs.contest(logits(1.0), None if has_bias else features @ head.mean_row)
    curve = TradeOff.of(contest, labels, 5)
    for shift, expected in list(zip(curve.shifts, curve.all, strict=True))[::5]:
        accuracies = accuracy.class_accuracies(logits(shift).argmax(axis=1), labels, 7)
        assert accuracies.mean() == pytest.approx(expected)


@given(rngs)
def test_rows_that_differ_by_rounding_are_one_input(rng):
    features = rng.random((50, 16)).astype(np.float32)
    again = features * (1 + 1e-6 * rng.standard_normal((50, 16))).astype(np.float32)
    keys = rng.integers(0, 256, (100, 16), dtype=np.uint8)
    numbers = identities(np.concatenate([features, again]), keys, 1e-5)
    assert_array_equal(numbers[:50], numbers[50:])
    assert len(set(numbers)) == 50

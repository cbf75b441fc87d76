import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso

from classgraft.core import lasso as module
from classgraft.core.head import unit
from classgraft.core.lasso import lasso
from classgraft.errors import ClassgraftWarning, InputError


def vectors(n_known, n_new, width, seed=0):
    """Vectors that share one strong direction, as embedded names do."""
    random = np.random.default_rng(seed)
    both = unit(random.normal(size=width) + 0.6 * random.normal(size=(n_known + n_new, width)))
    return both[:n_known], both[n_known:]


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize(
    ("n_known", "width", "alpha"),
    [(100, 200, 2e-5), (200, 100, 1e-4), (60, 12, 1e-4), (2, 9, 1e-3)],
)
def test_matches_scikit_learn(n_known, width, alpha, positive):
    known, new = vectors(n_known, 6, width)
    peer = Lasso(alpha, positive=positive, tol=1e-9, max_iter=10**6).fit(known.T, new.T)
    mix = lasso(known, new, alpha, positive=positive)
    assert mix.any(axis=1).all()
    assert_allclose(mix, peer.coef_, atol=1e-3)
    assert ((mix == 0) == (peer.coef_ == 0)).mean() > 0.99


@given(
    n_known=st.integers(1, 80),
    width=st.integers(2, 40),
    alpha=st.sampled_from([1e-7, 1e-5, 1e-3, 1e-1]),
    positive=st.booleans(),
    rounded=st.booleans(),
    seed=st.integers(0, 1000),
)
@pytest.mark.filterwarnings("error")
def test_the_duality_gap_closes(n_known, width, alpha, positive, rounded, seed):
    known, new = vectors(n_known, 3, width, seed)
    if rounded:  # Yes/no attributes, among which many classes tie.
        known, new = unit(1.0 * (known > 0)), unit(1.0 * (new > 0))
    mix = lasso(known, new, alpha, positive=positive)
    new = new - new.mean(axis=1, keepdims=True)
    for vector, weights in zip(new, mix, strict=True):
        residual = vector - weights @ known
        residual -= residual.mean()
        objective = residual @ residual / 2 + width * alpha * np.abs(weights).sum()
        pull = known @ residual / (width * alpha)
        feasible = residual / max(1, (pull if positive else np.abs(pull)).max())
        assert objective - feasible @ (vector - feasible / 2) <= 2e-3 * objective + 1e-15
    assert not positive or mix.min() >= 0


def test_a_class_does_not_depend_on_its_batch_or_on_the_gram_matrix(monkeypatch):
    known, new = vectors(300, 300, 200)
    together = lasso(known, new, 3e-5)
    assert_allclose(lasso(known, new[[299]], 3e-5), together[[299]], atol=1e-4)
    monkeypatch.setattr(module, "_LARGEST_GRAM", 0)
    assert_allclose(lasso(known, new[:9], 3e-5), together[:9], atol=1e-4)


def test_a_guess_saves_most_solves_and_leaves_the_mix_as_it_is(monkeypatch):
    known, new = vectors(600, 8, 256)
    solves, solve = [], module._Problem.solve
    monkeypatch.setattr(module._Problem, "solve", lambda *a: solves.append(1) or solve(*a))
    guessed, count = lasso(known, new, 5e-5), len(solves)
    monkeypatch.setattr(module, "_GUESS_STEPS", 0)
    assert_allclose(guessed, lasso(known, new, 5e-5), atol=1e-4)
    assert guessed.any(axis=1).all()
    assert count < (len(solves) - count) / 2


def test_identical_and_constant_vectors():
    known, _ = vectors(5, 0, 20)
    known = np.concatenate([known, known[:1], np.ones((1, 20))])
    mix = lasso(known, known[[0, 6]], 1e-5)
    assert_allclose(mix, [[1, 0, 0, 0, 0, 0, 0], [0] * 7], atol=1e-3)


def test_failure_to_converge_is_reported(monkeypatch):
    monkeypatch.setattr(module, "_PIVOT_ROUNDS", 1)
    monkeypatch.setattr(module, "_DESCENT_ROUNDS", 1)
    with pytest.warns(ClassgraftWarning, match="2 of 2"):
        lasso(*vectors(200, 2, 150), 1e-6)


@pytest.mark.parametrize("alpha", [0, -1, float("nan")])
def test_alpha_must_be_positive(alpha):
    with pytest.raises(InputError, match="positive"):
        lasso(*vectors(3, 1, 4), alpha)

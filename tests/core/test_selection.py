import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from classgraft.core import selection

scores = st.lists(st.integers(-5, 5), max_size=90).map(lambda values: np.array(values, float))


@given(scores, st.integers(1, 100))
def test_best_is_the_start_of_a_full_sort(values, count):
    expected = np.argsort(-values, kind="stable")[:count]
    assert selection.best(values, count).tolist() == expected.tolist()


@given(scores, st.sets(st.integers(0, 90)))
def test_shortlist_is_the_best_of_what_is_not_done(values, done):
    expected = [row for row in np.argsort(-values, kind="stable") if row not in done]
    assert selection.shortlist(values, list(done)).tolist() == expected[: selection.SHORTLIST]


@given(st.integers(0, 12), st.integers(0, 4), st.integers(1, 15))
def test_picks_are_distinct_and_a_longer_list_starts_the_same(size, n_marked, count):
    random = np.random.default_rng(size)
    candidates, marked = random.random((size, 6)), random.random((n_marked, 6))
    picks = selection.most_instructive(candidates, marked, count).tolist()
    assert len(set(picks)) == len(picks) == min(size, count)
    assert selection.most_instructive(candidates, marked, count + 1).tolist()[:count] == picks


def test_the_most_promising_comes_first_unless_its_twin_is_marked():
    candidates = np.eye(20)
    assert selection.most_instructive(candidates, candidates[:0], 2).tolist() == [0, 1]
    assert selection.most_instructive(candidates, candidates[:1] + 0.01, 2).tolist() == [1, 2]


def test_twins_are_not_offered_together():
    candidates = np.eye(20)[[0, *range(20)]]
    assert selection.most_instructive(candidates, candidates[:0], 2).tolist() == [0, 2]

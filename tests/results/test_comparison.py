"""A comparison follows edits to the class list, and its limits guard each class."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from classgraft.core.decision import Contest
from classgraft.results.evaluation import Evaluation
from tests.world import World


def compared(classes, older, rows, successors=None):
    """Each row is three letters: the input's class, the older answer and the present one."""
    labels, before, after = zip(*rows.split(), strict=True)
    answers = np.array([classes.index(name) for name in after])
    contest = Contest(answers, answers, np.full(len(answers), np.inf), answers)
    numbers = np.array([classes.index(name) for name in labels])
    aucs = dict.fromkeys(range(len(classes)), 0.5)
    evaluation = Evaluation(tuple(classes), len(classes), rows.split(), numbers, contest, 0.0, aucs)
    return evaluation.compare(tuple(older), [older.index(name) for name in before], successors)


def outcomes(comparison):
    return {change.input: change.outcome for change in comparison.changes}


def test_classes_match_by_name_and_a_new_one_has_nothing_to_lose():
    result = compared("bacn", "abc", "aaa aan bbb bab nan nab")
    assert result.losses == [("a", 100, 50, 50), ("b", 50, 100, -50)]
    assert outcomes(result) == {
        "aan": "broken",
        "bab": "fixed",
        "nan": "fixed",
        "nab": "still wrong",
    }
    assert (result.drop, result.worst.name, result.fixed, result.broken) == (0, "a", 2, 1)
    assert (result.untested, result.retired) == (["c"], [])


def test_a_renamed_answer_is_no_change_even_where_two_names_swap():
    result = compared("ab", "ab", "bab aba aab", {"a": ("b",), "b": ("a",)})
    assert result.changes == []
    assert result.losses == [("a", 50, 50, 0), ("b", 100, 100, 0)]


def test_either_part_of_a_merged_class_was_right():
    result = compared("mc", "abc", "mam mbm mbc ccc", {"a": ("m",), "b": ("m",)})
    assert outcomes(result) == {"mbc": "broken"}
    assert result.worst[:3] == ("m", 100, pytest.approx(200 / 3))


def test_after_a_split_the_wrong_child_breaks_an_answer():
    result = compared("cxy", "pc", "xpx ypx ypy cpy", {"p": ("x", "y")})
    assert outcomes(result) == {"ypx": "broken"}
    assert result.worst == ("y", 100, 50, 50)


@pytest.mark.parametrize(("classes", "successors"), [("ab", None), ("abr", {"r": ()})])
def test_what_a_retired_class_held_has_changed(classes, successors):
    result = compared(classes, "arb", "ara arb bbb", successors)
    assert outcomes(result) == {"ara": "fixed", "arb": "still wrong"}
    assert (result.retired, result.untested) == (["r"], [])
    assert "Retired: " in str(result)


def test_one_class_fails_its_limit_though_the_mean_passes():
    result = compared("ab", "ab", "aaa aab bbb bab")
    mean, each = result.check(max_drop=0, max_class_drop=49.9)
    assert (mean.passed, each.passed, each.loss) == (True, False, 50)
    assert str(each).startswith("The class that loses most is a: 50.00 points")
    assert result.check(max_class_drop=50)[0].passed
    assert result.check() == []


def test_a_limit_with_nothing_to_judge_fails():
    result = compared("an", "a", "nan")
    assert (result.drop, result.worst) == (None, None)
    assert not any(check.passed for check in result.check(max_drop=100, max_class_drop=100))
    assert "0.00" not in str(result)


@given(st.lists(st.tuples(*map(st.sampled_from, ("mxyn", "abpr", "mxyn"))), min_size=1))
def test_fixed_less_broken_is_the_change_in_right_answers(rows):
    successors = {"a": ("m",), "b": ("m",), "p": ("x", "y"), "r": ()}
    result = compared("mxyn", "abpr", " ".join(map("".join, rows)), successors)
    gained = sum((label == now) - (label in successors[was]) for label, was, now in rows)
    assert result.fixed - result.broken == gained


def test_without_an_older_model_the_loss_is_to_the_added_classes():
    world = World()
    model, test = world.extended().balance(6), world.draw(world.known[2:] + world.new[1:], 10)
    alone, beside = model.evaluate(*test), model.evaluate(*test, against=world.head())
    assert alone.comparison == beside.against
    assert alone.worst.loss == max(r.loss for r in alone.per_class.values() if not r.added) > 0
    assert alone.untested == [world.new[0], *world.known[:2]]
    assert json.loads(json.dumps(alone.to_dict()))["worst"]["name"] == alone.worst.name
    assert alone.worst.name in repr(alone)

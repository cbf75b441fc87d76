"""The evidence of classes whose marks spread over a survey: a sample of the studio's folder."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from classgraft.core.evidence import Assessment, Grafts
from classgraft.core.head import Array, Head
from classgraft.core.propagation import Graph
from classgraft.core.sampling import even_sample, shuffle_keys
from classgraft.evidence.marks import Marks, places
from classgraft.evidence.state import LEAST_SURVEY, Recipe, State

#: The most marks of these classes that are read, and the most examples of all others.
MOST_OWN, MOST_OTHERS = 1024, 128


def surveyed(state: State, sample: Marks, names: Iterable[str]) -> State:
    """Take `sample` into the survey, and hand these classes to it. If so already, keep `state`."""
    catalog, survey = state.catalog, state.survey or Marks.none(sample.features.shape[1])
    rows = {row for name in names for row in catalog.find(name)}.intersection(catalog.grafted)
    recipes = tuple(
        Recipe(propagated=True) if row in rows and not recipe.propagated else recipe
        for row, recipe in enumerate(state.recipes, catalog.n_known)
    )
    joined = survey.joined(sample.take(places(sample.keys, survey.keys) < 0))
    joined = joined.take(even_sample(joined.features, state.survey_size))
    is_same = recipes == state.recipes and np.array_equal(joined.keys, survey.keys)
    if is_same or not rows or len(joined) < LEAST_SURVEY:
        return state
    return replace(state, survey=joined, recipes=recipes)


def apart(state: State) -> State:
    """The state without the survey and its classes' marks, for the other methods to work on."""
    is_own = _is_propagated(state)[state.catalog.roots[state.marks.labels]]
    rest = state.marked(state.marks.take(~is_own)) if is_own.any() else state
    recipes = (Recipe() if r.propagated and r.tuned is None else r for r in state.recipes)
    return replace(rest, survey=None, shift=0.0, recipes=tuple(recipes))


def graph(known: Head, state: State, start: Grafts) -> Graph | None:
    """`start` has the grafted rows as the state `apart` makes them."""
    is_propagated, marks = _is_propagated(state), state.marks
    if not (state.survey and is_propagated.any()):
        return None
    is_own = is_propagated[state.catalog.roots[marks.labels]]
    order = np.argsort(shuffle_keys(marks.features))
    kept = np.r_[
        order[is_own[order]][:MOST_OWN], order[~(is_own | marks.wrong)[order]][:MOST_OTHERS]
    ]
    bare = State(state.catalog, marks.take(kept), transform=state.transform).evidence(known)
    evidence = replace(bare, pool=state.transform(state.survey.features))
    return Graph(evidence, start, np.flatnonzero(is_propagated[state.catalog.grafted]))


def assessed(state: State, graph: Graph, others: Assessment) -> Assessment:
    """Join what the graph shows to the assessment of the state `apart`."""
    n_known, contest = state.catalog.n_known, graph.held_out()
    is_member = _is_propagated(state)[state.catalog.grafted]
    is_own = np.isin(graph.labels, n_known + np.flatnonzero(is_member))
    own, found = graph.labels[is_own] - n_known, (contest.winners(0) == graph.labels)[is_own]
    counts, hits = (np.bincount(own, weights, len(is_member)) for weights in (None, found))
    # Until a class has an example, each wrong mark is a miss of its words.
    misses = np.bincount(state.marks.labels[state.marks.wrong], minlength=len(state.catalog.names))
    counts = np.where(counts > 0, counts, misses[state.catalog.grafted] * is_member)
    # Another method's row has seen every example, and only its own assessment holds them out.
    is_fresh = is_own | (graph.labels < 0) | is_member.all()
    ours = graph.labels, contest.best_known, contest.best_new, contest.tipping
    theirs = others.labels, others.best_known, others.best_new, others.tipping
    lines = (
        np.r_[a[is_fresh], b[others.labels >= n_known]] for a, b in zip(ours, theirs, strict=True)
    )
    return Assessment((2 * others.reliability + hits) / (2 + counts), others.unrelated, *lines)


def _is_propagated(state: State) -> Array:
    """For each row of the catalog."""
    return np.r_[np.zeros(state.catalog.n_known, bool), np.array(state.methods) == "propagation"]

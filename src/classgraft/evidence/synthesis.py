"""From a classifier's state to its added rows. Each synthesis method is called from here."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from classgraft.core import auto, paper
from classgraft.core.assessing import assess
from classgraft.core.auto.frame import Frame
from classgraft.core.auto.prior import Prior
from classgraft.core.decision import Side, shifted
from classgraft.core.detection import grafting as detecting
from classgraft.core.detection.positions import Layout
from classgraft.core.evidence import Assessment, Examples, Grafts
from classgraft.core.head import Array, Head
from classgraft.core.propagation import Graph
from classgraft.core.unknown import unknown_row
from classgraft.errors import InputError
from classgraft.evidence import surveying
from classgraft.evidence.state import State

#: The share of the children's differences that their rows keep. More would reach other classes.
SPREAD = 0.1


@dataclass(frozen=True, eq=False)
class Start:
    """The grafted rows before propagation. Marks for a propagated class do not move them."""

    known: Head
    state: State

    @property
    def grafts(self) -> Grafts:
        return self._made[0]

    @cached_property
    def assessment(self) -> Assessment:
        methods = np.array(self.state.methods)[_members(self.state, None)]
        kinds = methods != "auto", methods == "fine-tuned"
        return assess(self.state.evidence(self.known), self.grafts, *kinds, self._made[1])

    @cached_property
    def _made(self) -> tuple[Grafts, Prior | None]:
        return _grafted(self.known, self.state, _members(self.state, None))


@dataclass(frozen=True, eq=False)
class Synthesis:
    """Every added row, before the shift. They are assessed when someone first asks."""

    known: Head
    state: State
    grafts: Grafts
    saved: Assessment | None = None
    start: Start | None = None
    graph: Graph | None = None
    #: By parent row: the children as the default method made them, before they were drawn together.
    splits: dict[int, Grafts] = field(default_factory=dict)

    def at(self, shift: float) -> Grafts:
        catalog = self.state.catalog
        takes_it = catalog.sides[catalog.n_known :] == Side.ADDED
        return shifted(self.known, self.grafts, shift * takes_it)

    def served(self, shift: float, rounded: Callable[[Array], Array]) -> Head:
        """The head with a row per output. `rounded` gives added rows the model's precision."""
        n_known, grafts, rows = len(self.known), self.at(shift), self.state.catalog.served
        added = [row - n_known for row in rows if row >= n_known]
        weights, bias = rounded(grafts.weights[added]), rounded(grafts.bias[added])
        return self.known.extended(weights, bias, rows[: len(rows) - len(added)])

    @cached_property
    def assessment(self) -> Assessment:
        """Its classes are numbered by row. "Unknown" has no reliability."""
        if self.saved is not None:
            return self.saved
        if self.start is None:
            return synthesize(self.known, self.state).assessment
        state, catalog, n_known = self.state, self.state.catalog, len(self.known)
        count = len(state.recipes)
        reliability, unrelated = np.full(count, np.nan), np.zeros(count, bool)
        whole = Assessment.of_no_inputs(reliability, unrelated)
        for parent, children in self.splits.items():
            evidence, members = state.evidence(self.known, parent), _members(state, parent)
            nothing = np.zeros(len(members), bool)
            found = assess(evidence, children, nothing, nothing)
            reliability[members], unrelated[members] = found.reliability, found.unrelated
        if len(members := _members(state, None)):
            found = self.start.assessment
            if self.graph:
                found = surveying.assessed(state, self.graph, found)
            reliability[members], unrelated[members] = found.reliability, found.unrelated
            rows = np.array([*range(n_known), *catalog.grafted, -1])
            answers = rows[found.labels], found.best_known, rows[found.best_new], found.tipping
            whole = Assessment(reliability, unrelated, *answers)
        return whole


def synthesize(known: Head, state: State, earlier: Synthesis | None = None) -> Synthesis:
    """Make the grafted rows, then their children, and last "unknown", which answers to them all."""
    catalog, n_known = state.catalog, len(known)
    # A line holds a row's weights, its bias and its mix.
    lines = np.zeros((len(catalog.added), known.width + 1 + n_known))
    start, graph = Start(known, surveying.apart(state)), None
    if earlier and earlier.start and _same(earlier.start, start):
        start = earlier.start
    if len(members := _members(state, None)):
        graph = surveying.graph(known, state, start.grafts)
        lines[members] = _lines(graph.grafts() if graph else start.grafts)
    steps = np.zeros_like(lines)
    splits = {parent: auto.graft(state.evidence(known, parent)) for parent in _parents(state)}
    for parent, children in zip(splits, map(_lines, splits.values()), strict=True):
        # Classes that do not compete cannot share inputs, so there each child stands alone.
        spread = SPREAD * (children - children.mean(axis=0))
        steps[_members(state, parent)] = children if known.multi_label else spread

    def line(row: int) -> Array:
        if row >= n_known:
            return lines[row - n_known]
        return np.r_[known.weights[row], known.bias[row], np.arange(n_known) == row]

    for member, (entry, recipe) in enumerate(zip(catalog.added, state.recipes, strict=True)):
        if entry.parent is not None:
            step = steps[member if entry.twin is None else entry.twin - n_known]
            lines[member] = step if known.multi_label else line(entry.parent) + step
        if recipe.tuned is not None:
            lines[member, : known.width + 1] = recipe.tuned
    for member, entry in enumerate(catalog.added):
        if entry.is_unknown and state.recipes[member].tuned is None:
            lines[member] = _unknown(known, state, _grafts(lines, known), n_known + member)
    return Synthesis(known, state, _grafts(lines, known), None, start, graph, splits)


def synthesize_for_detector(known: Head, layout: Layout, state: State) -> Synthesis:
    """Reliability moves from that of the words to how well the detector sees the examples."""
    if not state.recipes:
        return synthesize(known, state)
    evidence, held = state.evidence(known), state.sightings
    grafts, plain = (
        detecting.graft(evidence, layout, held),
        detecting.on_trained_rows(evidence, layout),
    )
    nothing = np.zeros(len(state.recipes), bool)
    assessment = assess(plain, auto.graft(plain), nothing, nothing)
    for member, recipe in enumerate(state.recipes):
        if held:
            own, words = (
                held.take(held.labels == len(known) + member),
                assessment.reliability[member],
            )
            boxes = sum(held.boxes_of(len(known) + member))
            assessment.reliability[member] = (2 * words + own.weights @ own.seen) / (2 + boxes)
        if recipe.tuned is not None:
            grafts.weights[member], grafts.bias[member] = recipe.tuned[:-1], recipe.tuned[-1]
    return Synthesis(known, state, grafts, assessment)


def rivals_of_unknown(known: Head, state: State, grafts: Grafts) -> tuple[Head, Examples]:
    """The rows that "unknown" competes with, before any split, and the inputs that are theirs."""
    catalog, regulars, rows = state.catalog, state.regulars, _rival_rows(state)
    if not regulars:
        raise InputError('No input would be left to set the threshold of "unknown". Remove it too.')
    features, labels = state.transform(regulars.features), regulars.labels
    # An unlabelled input of a retired class is a stranger now.
    is_gone = (labels < 0) & np.isin(known.answers(features), catalog.dropped)
    kept = np.flatnonzero(~is_gone | is_gone.all())[: state.pool_size]
    numbers = np.append(np.searchsorted(rows, catalog.roots), -1)
    whole = known.extended(grafts.weights, grafts.bias)
    rivals = replace(known, weights=whole.weights[rows], bias=whole.bias[rows])
    return rivals, Examples(features[kept], numbers[labels[kept]])


def _rival_rows(state: State) -> Array:
    catalog = state.catalog
    return np.setdiff1d([*range(catalog.n_known), *catalog.grafted], catalog.dropped)


def _unknown(known: Head, state: State, grafts: Grafts, row: int) -> Array:
    catalog, marks, rows = state.catalog, state.marks, _rival_rows(state)
    spoken = marks.joined(state.sentences) if state.sentences else marks
    is_own = spoken.labels == row
    is_welcome = np.where(spoken.wrong, is_own, catalog.sides[spoken.labels] == Side.ADDED)
    welcome = state.transform(spoken.features[is_welcome])
    strangers = state.transform(spoken.features[is_own & ~spoken.wrong])
    rivals, inputs = rivals_of_unknown(known, state, grafts)
    found = unknown_row(rivals, inputs, welcome, strangers, state.max_known_loss)
    shares = np.bincount(rows, found.mix[0], len(catalog.entries))
    mix = shares[: len(known)] + shares[len(known) :] @ grafts.mix
    return np.r_[found.weights[0], found.bias, mix]


def _grafted(known: Head, state: State, members: Array) -> tuple[Grafts, Prior | None]:
    """Also return the default method's prior, which is too costly for `assess` to make again."""
    evidence = state.evidence(known)
    # A fine-tuned row is explained by the mix that it started from.
    lassos = [state.recipes[m].lasso if state.methods[m] != "auto" else None for m in members]
    lines = np.zeros((len(members), known.width + 1 + len(known)))
    if prior := Prior.of(Frame.of(evidence), evidence) if None in lassos else None:
        lines[:] = _lines(auto.graft(evidence, prior))
    for space in evidence.spaces:
        for lasso in filter(None, {lassos[member] for member in space.members}):
            chosen = np.array([lassos[member] == lasso for member in space.members])
            mix = paper.sparse_mix(
                space.known, space.new[chosen], lasso.alpha, positive=lasso.positive
            )
            weights = mix.astype(np.result_type(known.weights, np.float32)) @ known.weights
            lines[space.members[chosen]] = np.c_[weights, mix @ known.bias, mix]
    for line, member in zip(lines, members, strict=True):
        if (tuned := state.recipes[member].tuned) is not None:
            line[: known.width + 1] = tuned
    return _grafts(lines, known), prior


def _same(first: Any, second: Any) -> bool:
    """Whether two records hold equal values, all the way down."""
    if first is second or type(first) is not type(second):
        return first is second
    if is_dataclass(first):
        return all(_same(getattr(first, f.name), getattr(second, f.name)) for f in fields(first))
    if isinstance(first, tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    return np.array_equal(first, second) if isinstance(first, np.ndarray) else first == second


def _parents(state: State) -> list[int]:
    pairs = ((entry.parent, entry.twin) for entry in state.catalog.added)
    return sorted({parent for parent, twin in pairs if parent is not None and twin is None})


def _members(state: State, parent: int | None) -> Array:
    """The numbers among the added rows of a parent's children, or of the grafted rows."""
    catalog = state.catalog
    return (
        np.array(catalog.grafted if parent is None else catalog.children(parent), int)
        - catalog.n_known
    )


def _lines(grafts: Grafts) -> Array:
    return np.column_stack([grafts.weights, grafts.bias, grafts.mix])


def _grafts(lines: Array, known: Head) -> Grafts:
    lines = lines.astype(np.result_type(known.weights, np.float32))
    return Grafts(lines[:, : known.width], lines[:, known.width], lines[:, known.width + 1 :])

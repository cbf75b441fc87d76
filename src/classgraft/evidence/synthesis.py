"""From a classifier's state to its added rows. Each synthesis method is called from here."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from classgraft.core import auto, paper
from classgraft.core.assessing import assess
from classgraft.core.evidence import Assessment, Grafts
from classgraft.core.head import Head
from classgraft.evidence.state import State


@dataclass(frozen=True, eq=False)
class Synthesis:
    """The added rows before the dial. They are assessed when someone first asks."""

    known: Head
    state: State
    grafts: Grafts
    saved: Assessment | None = None

    @cached_property
    def assessment(self) -> Assessment:
        if self.saved is not None:
            return self.saved
        if not self.state.recipes:
            return Assessment.of_no_inputs(np.empty(0), np.empty(0, bool))
        methods = np.array(self.state.methods)
        evidence = self.state.evidence(self.known)
        return assess(evidence, self.grafts, methods != "auto", methods == "fine-tuned")


def synthesize(known: Head, state: State) -> Synthesis:
    """Make every added row by its recipe."""
    methods, evidence = state.methods, state.evidence(known)
    if set(methods) == {"auto"}:
        return Synthesis(known, state, auto.graft(evidence))

    rows, mix = np.zeros((len(methods), known.width + 1)), np.zeros((len(methods), len(known)))
    # A fine-tuned row is explained by the mix that it started from.
    lassos = [r.lasso if m != "auto" else None for r, m in zip(state.recipes, methods, strict=True)]
    if None in lassos:
        grafts = auto.graft(evidence)
        rows[:], mix[:] = np.column_stack([grafts.weights, grafts.bias]), grafts.mix
    for space in evidence.spaces:
        for lasso in {lassos[member] for member in space.members}:
            if lasso is not None:
                chosen = np.array([lassos[member] == lasso for member in space.members])
                members = space.members[chosen]
                mix[members] = paper.sparse_mix(
                    space.known, space.new[chosen], lasso.alpha, positive=lasso.positive
                )
                rows[members] = mix[members] @ np.column_stack([known.weights, known.bias])
    for member, recipe in enumerate(state.recipes):
        if recipe.tuned is not None:
            rows[member] = recipe.tuned
    return Synthesis(known, state, Grafts(rows[:, :-1], rows[:, -1], mix))

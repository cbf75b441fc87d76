"""From a classifier's state to its added rows. Each synthesis method is called from here."""

from dataclasses import replace

import numpy as np

from classgraft.core import auto, paper
from classgraft.core.evidence import Grafts
from classgraft.core.head import Head
from classgraft.storage.state import State


def synthesize(known: Head, state: State) -> Grafts:
    """Make every added row by its recipe. The default method also judges the others' rows."""
    if not state.recipes:
        empty = np.empty(0)
        rows, mix = np.empty((0, known.width)), np.empty((0, len(known)))
        return Grafts(rows, empty, mix, empty, np.empty(0, bool))

    evidence = state.evidence(known)
    grafts = auto.graft(evidence)
    methods = state.methods
    if set(methods) == {"auto"}:
        return grafts

    rows = np.column_stack([grafts.weights, grafts.bias]).astype(np.float64)
    mix = grafts.mix.astype(np.float64)
    lassos = [r.lasso if m != "auto" else None for r, m in zip(state.recipes, methods, strict=True)]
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
    return replace(grafts, weights=rows[:, :-1], bias=rows[:, -1], mix=mix)

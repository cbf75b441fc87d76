"""What a classifier remembers beyond the model that it came from."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from classgraft.core.evidence import ClassStats, Evidence, Pool
from classgraft.core.head import Array, Head, Transform
from classgraft.core.marks import Marks
from classgraft.knowledge.catalog import Catalog


class Lasso(NamedTuple):
    alpha: float
    positive: bool = False


@dataclass(frozen=True, eq=False)
class Recipe:
    """How one added row is made: by the default method, unless one of these is set.

    `lasso` asks for the paper's mapping. `tuned` is a row that gradient steps gave, with its bias
    last, which evidence alone cannot make again.
    """

    lasso: Lasso | None = None
    tuned: Array | None = None


@dataclass(frozen=True, eq=False)
class State:
    """Knowledge and the features of examples, with a recipe per added class."""

    catalog: Catalog
    marks: Marks
    recipes: tuple[Recipe, ...] = ()
    transform: Transform = Transform()  # noqa: RUF009 (it is frozen)
    stats: ClassStats | None = None
    pool: Pool | None = None
    shift: float = 0.0

    def evidence(self, known: Head) -> Evidence:
        return Evidence(
            known,
            self.catalog.spaces(),
            self.marks.examples(self.transform),
            self.marks.examples(self.transform, wrong=True),
            self.stats,
            self.pool,
        )

    @cached_property
    def methods(self) -> list[str]:
        """Name what makes each added row: `auto`, `paper` or `fine-tuned`."""
        taught = set(self.marks.labels.tolist())
        if self.pool is not None:
            taught.update(self.pool.labels.tolist())
        methods = []
        for row, recipe in enumerate(self.recipes, self.catalog.n_known):
            # The Lasso reads no examples, so refining its row hands the class to `auto`.
            by_lasso = recipe.lasso is not None and row not in taught
            untuned = "paper" if by_lasso else "auto"
            methods.append(untuned if recipe.tuned is None else "fine-tuned")
        return methods

    def untuned(self, rows: set[int]) -> "State":
        """Drop the gradient-made rows of these classes, so that evidence makes them again."""
        recipes = (
            replace(recipe, tuned=None) if row in rows else recipe
            for row, recipe in enumerate(self.recipes, self.catalog.n_known)
        )
        return replace(self, recipes=tuple(recipes))

    def without(self, rows: set[int]) -> "State":
        """Drop added classes and all evidence about them."""
        n_known, n_classes = self.catalog.n_known, len(self.catalog.entries)
        kept = [row for row in range(n_classes) if row not in rows]
        renumbered = np.full(n_classes, -1)
        renumbered[kept] = np.arange(len(kept))

        marks = replace(self.marks, labels=renumbered[self.marks.labels])
        pool = self.pool
        if pool is not None:
            labels = renumbered[pool.labels]
            stay = labels >= 0
            pool = replace(
                pool, guesses=pool.guesses[stay], labels=labels[stay], weights=pool.weights[stay]
            )
        return replace(
            self,
            catalog=self.catalog.keeping(kept),
            marks=marks.take(marks.labels >= 0),
            recipes=tuple(self.recipes[row - n_known] for row in kept[n_known:]),
            pool=pool,
        )

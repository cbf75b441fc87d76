"""What a classifier remembers beyond the model that it came from."""

import hashlib
import secrets
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from classgraft.core.evidence import ClassStats, Evidence, Examples, Guesses, Lesson
from classgraft.core.head import Array, Head, Transform
from classgraft.evidence.catalog import Catalog
from classgraft.evidence.marks import KEY_BYTES, Marks, as_keys, places

#: Rows come from this many unlabelled inputs. A third as many again wait behind them, so that
#: forgetting one brings in the input that would have had its place.
POOL_USED = 3072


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
    """Knowledge and the features of inputs, before the transform, with a recipe per added class."""

    catalog: Catalog
    marks: Marks
    recipes: tuple[Recipe, ...] = ()
    transform: Transform = Transform()  # noqa: RUF009 (it is frozen)
    stats: ClassStats | None = None
    shift: float = 0.0
    #: A sample of the unlabelled inputs. Their labels mean nothing.
    pool: Marks | None = None
    #: Crops of the added classes' examples, each under its example's key.
    crops: Marks | None = None
    #: Sentences about each class, under their digests.
    sentences: Marks | None = None
    #: Empty where the model cannot draw its known classes, and None until that is tried.
    drawings: Examples | None = None
    lesson: Lesson | None = None
    #: Embeds the names of classes that are added after the lesson.
    teacher: str | None = None
    #: What format 1 kept of a pool, after the transform.
    guesses: Guesses | None = None
    salt: bytes = field(default_factory=lambda: secrets.token_bytes(KEY_BYTES))

    def salted(self, digests: Array) -> Array:
        """The keys of inputs with these `digests`, which mean nothing to any other model."""
        keys = (
            hashlib.blake2b(row.tobytes(), digest_size=KEY_BYTES, key=self.salt) for row in digests
        )
        return as_keys(key.digest() for key in keys)

    @property
    def holds_inputs(self) -> bool:
        """Whether any features come from the user's own inputs."""
        return any([self.marks, self.pool, self.lesson, self.guesses])

    @property
    def pool_size(self) -> int:
        # TF-IDF features may be 100,000 wide.
        return POOL_USED // min(-(-self.marks.features.shape[1] // 4096), 12)

    def evidence(self, known: Head) -> Evidence:
        transform, right = self.transform, self.marks.take(~self.marks.wrong)
        pool = crops = lesson = None
        if self.pool:
            size = self.pool_size
            features, keys = self.pool.features[:size], self.pool.keys[:size]
            if self.lesson:
                # The teacher's shortlist reaches beyond the sample.
                beyond = self.lesson.take(places(self.lesson.keys, keys) < 0)
                features, keys = np.r_[features, beyond.features], np.r_[keys, beyond.keys]
            pool = transform(features[places(keys, right.keys) < 0])
        if self.crops:
            crops = Examples(transform(self.crops.features), places(self.crops.keys, right.keys))
        if self.lesson:
            lesson = replace(self.lesson, features=transform(self.lesson.features))
        return Evidence(
            known,
            self.catalog.spaces(),
            right.examples(transform),
            self.marks.examples(transform, wrong=True),
            self.stats,
            pool if pool is not None and len(pool) else None,
            crops,
            self.sentences.examples(transform) if self.sentences else None,
            self.drawings,
            lesson,
            self.guesses,
        )

    @cached_property
    def methods(self) -> list[str]:
        """Name what makes each added row: `auto`, `paper` or `fine-tuned`."""
        taught = set(self.marks.labels.tolist())
        if self.guesses:
            taught.update(self.guesses.labels.tolist())
        methods = []
        for row, recipe in enumerate(self.recipes, self.catalog.n_known):
            # The Lasso reads no examples, so refining its row hands the class to `auto`.
            by_lasso = recipe.lasso is not None and row not in taught
            untuned = "paper" if by_lasso else "auto"
            methods.append(untuned if recipe.tuned is None else "fine-tuned")
        return methods

    def marked(self, marks: Marks) -> "State":
        """Take these marks in place of its own, and keep the crops of their examples alone."""
        of_added = marks.keys[~marks.wrong & (marks.labels >= self.catalog.n_known)]
        crops = self.crops and self.crops.take(places(self.crops.keys, of_added) >= 0)
        return replace(self, marks=marks, crops=crops or None)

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

        marks, guesses = replace(self.marks, labels=renumbered[self.marks.labels]), self.guesses
        if guesses:
            guesses = replace(guesses, labels=renumbered[guesses.labels])
            guesses = guesses.take(guesses.labels >= 0)
        return replace(
            self.marked(marks.take(marks.labels >= 0)),
            catalog=self.catalog.keeping(kept),
            recipes=tuple(self.recipes[row - n_known] for row in kept[n_known:]),
            lesson=self.lesson and replace(self.lesson, classes=self.lesson.classes[kept]),
            guesses=guesses or None,
        )

    def on_another_backbone(self) -> "State":
        """Drop what the backbone made by itself, so that the new one makes it again."""
        return replace(self, crops=None, sentences=None, drawings=None)

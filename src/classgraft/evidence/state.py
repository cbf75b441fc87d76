"""What a classifier remembers beyond the model that it came from."""

import secrets
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from classgraft.core.detection.matching import Sightings
from classgraft.core.evidence import ClassStats, Evidence, Examples, Guesses, Lesson
from classgraft.core.head import Array, Head, Transform
from classgraft.evidence.catalog import Catalog
from classgraft.evidence.marks import KEY_BYTES, Marks, places, salted

#: Rows come from this many unlabelled inputs. A third as many again wait behind them, so that
#: forgetting one brings in the input that would have had its place.
POOL_USED = 3072
#: A smaller survey says too little about a threshold, and leaves its classes to `auto`.
LEAST_SURVEY = 64
Labelled = TypeVar("Labelled", Marks, Guesses, Sightings)


class Lasso(NamedTuple):
    alpha: float
    positive: bool = False


@dataclass(frozen=True, eq=False)
class Recipe:
    """How one added row is made: by the default method, unless one of these is set.

    `lasso` asks for the paper's mapping. `tuned` is a row that gradient steps gave, with its bias
    last, which evidence alone cannot make again. A `propagated` row comes from its marks and
    the survey.
    """

    lasso: Lasso | None = None
    tuned: Array | None = None
    propagated: bool = False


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
    #: Inputs of the classes, which set the threshold of "unknown". Without a label they have -1.
    regulars: Marks | None = None
    #: The points that "unknown" may cost them.
    max_known_loss: float = 0.0
    #: A sample of the folders that the studio was opened on. Only propagated rows read it.
    survey: Marks | None = None
    #: A detector's examples.
    sightings: Sightings | None = None
    salt: bytes = field(default_factory=lambda: secrets.token_bytes(KEY_BYTES))

    def salted(self, digests: Array) -> Array:
        """The keys of inputs with these `digests`, which mean nothing to any other model."""
        return salted(digests, self.salt)

    @property
    def holds_inputs(self) -> bool:
        """Whether any features come from the user's own inputs."""
        samples = self.pool, self.lesson, self.guesses, self.regulars, self.survey
        return any([self.marks, self.sightings, *samples])

    @property
    def pool_size(self) -> int:
        # TF-IDF features may be 100,000 wide.
        return POOL_USED // min(-(-self.marks.features.shape[1] // 4096), 12)

    @property
    def pool_room(self) -> int:
        return self.pool_size * 4 // 3

    @property
    def survey_size(self) -> int:
        return self.pool_size // 4

    def evidence(self, known: Head, parent: int | None = None) -> Evidence:
        """What the grafted rows rest on or, given a `parent` row, its children."""
        catalog, transform = self.catalog, self.transform
        rows = catalog.grafted if parent is None else catalog.children(parent)
        numbers = np.full(len(catalog.entries), -1)
        numbers[[*range(len(known)), *rows]] = range(len(known) + len(rows))
        # An example of a child is one of its parent too, which a negative or a sentence is not.
        inherited = numbers.copy()
        for row, entry in enumerate(catalog.added, len(known)):
            if entry.parent is not None and numbers[row] < 0:
                inherited[row] = inherited[entry.parent]
        right = _renumbered(self.marks.take(~self.marks.wrong), inherited)
        pool = crops = lesson = None
        if self.pool and parent is None:
            size = self.pool_size
            features, keys = self.pool.features[:size], self.pool.keys[:size]
            if self.lesson:
                # The teacher's shortlist reaches beyond the sample.
                beyond = self.lesson.take(places(self.lesson.keys, keys) < 0)
                features, keys = np.r_[features, beyond.features], np.r_[keys, beyond.keys]
            pool = transform(features[places(keys, right.keys) < 0])
        if self.crops:
            shown = self.crops.take(places(self.crops.keys, right.keys) >= 0)
            crops = Examples(transform(shown.features), places(shown.keys, right.keys))
        if self.lesson:
            features, classes = transform(self.lesson.features), self.lesson.classes[numbers >= 0]
            lesson = replace(self.lesson, features=features, classes=classes)
        sentences = self.sentences and _renumbered(self.sentences, numbers)
        # The children take the place of their parent, and of the rows that were merged with it.
        kin = (
            []
            if parent is None
            else [*rows, *(r for r, e in enumerate(catalog.entries) if e.twin in rows)]
        )
        replaced = [root for root in catalog.roots[kin].tolist() if root < len(known)]
        return Evidence(
            known,
            catalog.spaces(rows),
            right.examples(transform),
            _renumbered(self.marks, numbers).examples(transform, wrong=True),
            self.stats,
            pool if pool is not None and len(pool) else None,
            crops,
            sentences.examples(transform) if sentences else None,
            self.drawings,
            lesson,
            self.guesses and _renumbered(self.guesses, numbers),
            (*catalog.dropped, *replaced),
        )

    @cached_property
    def methods(self) -> list[str]:
        """What makes each added row: auto, paper, propagation, split, unknown or fine-tuned."""
        taught = set(self.marks.labels.tolist())
        if self.guesses:
            taught.update(self.guesses.labels.tolist())
        methods = []
        for row, recipe in enumerate(self.recipes, self.catalog.n_known):
            # The Lasso reads no examples, so refining its row hands the class to `auto`.
            by_lasso = recipe.lasso is not None and row not in taught
            untuned, entry = "paper" if by_lasso else "auto", self.catalog.entries[row]
            if recipe.propagated and len(self.survey or ()) >= LEAST_SURVEY:
                untuned = "propagation"
            if entry.is_unknown or entry.parent is not None:
                untuned = "unknown" if entry.is_unknown else "split"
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

    def pruned(self) -> "State":
        """Drop the added rows that nothing stands for, and all evidence about dropped classes."""
        catalog, n_known = self.catalog, self.catalog.n_known
        added = [row for row in range(n_known, len(catalog.entries)) if catalog.heirs(row)]
        kept = [*range(n_known), *added]
        place_of: dict[int | None, int] = {row: place for place, row in enumerate(kept)}
        entries = catalog.known + tuple(
            replace(entry, parent=place_of.get(entry.parent), twin=place_of.get(entry.twin))
            for entry in map(catalog.entries.__getitem__, added)
        )
        numbers = np.full(len(catalog.entries), -1)
        numbers[kept] = np.arange(len(kept))
        numbers[list(catalog.dropped)] = -1
        recipes = tuple(self.recipes[row - n_known] for row in added)
        has_unknown = any(entry.is_unknown for entry in entries)
        return replace(
            self.marked(_renumbered(self.marks, numbers)),
            catalog=replace(catalog, entries=entries),
            recipes=recipes,
            survey=self.survey if any(recipe.propagated for recipe in recipes) else None,
            lesson=self.lesson and replace(self.lesson, classes=self.lesson.classes[kept]),
            guesses=self.guesses and (_renumbered(self.guesses, numbers) or None),
            sightings=self.sightings and (_renumbered(self.sightings, numbers) or None),
            regulars=_renumbered(self.regulars, numbers) if self.regulars and has_unknown else None,
        )

    def on_another_backbone(self) -> "State":
        """Drop what the backbone made by itself, so that the new one makes it again."""
        return replace(self, crops=None, sentences=None, drawings=None, survey=None)


def _renumbered(inputs: Labelled, numbers: Array) -> Labelled:
    """Give each label its new number, and drop the inputs of a row whose number is -1."""
    labels = np.where(inputs.labels < 0, -1, numbers[inputs.labels])
    kept = (labels >= 0) | (inputs.labels < 0)
    return replace(inputs, labels=labels).take(slice(None) if kept.all() else kept)  # type: ignore

"""What a classifier knows, as arrays, and what a method makes of it.

Classes are numbered in row order: known classes first, then added ones.
All features here have already passed the classifier's `Transform`.
"""

from dataclasses import dataclass

import numpy as np

from classgraft.core.head import Array, Head


@dataclass(frozen=True, eq=False)
class Space:
    """One kind of knowledge, such as attributes or embedded words.

    `known` is (n_known, k). `new` is (len(members), k), and `members` numbers its rows among
    the added classes, from 0. In a `shared` space, knowledge vectors are directions among the
    features too.
    """

    known: Array
    new: Array
    members: Array
    shared: bool = False


@dataclass(frozen=True, eq=False)
class Examples:
    """`features` (n, features), each with a class number in `labels` (n,)."""

    features: Array
    labels: Array

    def __len__(self) -> int:
        return len(self.labels)

    @classmethod
    def none(cls, width: int) -> "Examples":
        return cls(np.empty((0, width), np.float32), np.empty(0, np.int64))


@dataclass(frozen=True, eq=False)
class ClassStats:
    """What `fit` keeps of the known classes' examples. Every field is an array.

    `centre` (features,) is the mean of the class means. `scatter` (features, features) is the
    Cholesky factor of the covariance within classes, after shrinkage. `means` (n_known, features)
    holds the class means less the centre, whitened by it.
    """

    centre: Array
    scatter: Array
    means: Array


@dataclass(frozen=True, eq=False)
class Guesses:
    """`features` (n, features) that count as `worth` (n,) examples of the classes in `labels`."""

    features: Array
    labels: Array
    worth: Array

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Array) -> "Guesses":
        return Guesses(self.features[rows], self.labels[rows], self.worth[rows])


@dataclass(frozen=True, eq=False)
class Lesson:
    """What a teacher made of some unlabelled inputs, with their `features` and `keys`.

    `views` (n, k) are its embeddings of them, and `classes` (classes, k) of the names. All have
    unit length, but for a zero where it has no vector for a class.
    """

    features: Array
    keys: Array
    views: Array
    classes: Array

    def __len__(self) -> int:
        return len(self.views)

    def take(self, rows: Array) -> "Lesson":
        return Lesson(self.features[rows], self.keys[rows], self.views[rows], self.classes)


@dataclass(frozen=True, eq=False)
class Evidence:
    """All that the added rows depend on. Each added class is a member of exactly one space."""

    head: Head
    spaces: tuple[Space, ...]
    #: Of known or added classes.
    examples: Examples
    #: Each is *not* of its class.
    negatives: Examples
    stats: ClassStats | None = None
    #: Unlabelled inputs, (n, features).
    pool: Array | None = None
    #: Other views of examples. Here a label is the example's position.
    crops: Examples | None = None
    #: Sentences about each class, as a text model reads them.
    sentences: Examples | None = None
    #: Images of the known classes, drawn from the model.
    drawings: Examples | None = None
    lesson: Lesson | None = None
    guesses: Guesses | None = None
    #: The known classes that are no longer served.
    retired: tuple[int, ...] = ()

    @property
    def n_new(self) -> int:
        return sum(len(space.members) for space in self.spaces)


@dataclass(frozen=True, eq=False)
class Grafts:
    """The added rows: `weights` (n_new, features) and `bias` (n_new,).

    `mix` is (n_new, n_known), with any scale and offset folded in, so `mix @ head.weights` is
    the part of each row that comes from known classes. The rest comes from inputs or a text
    tower.
    """

    weights: Array
    bias: Array
    mix: Array


@dataclass(frozen=True, eq=False)
class Assessment:
    """How well the added rows can be expected to work.

    `reliability` (n_new,) runs from 0 to 1, and `unrelated` (n_new,) marks classes that no known
    class resembles. The rest has a line per input, scored by rows that were made without it:
    its class in `labels`, or -1 in a pool, and the first three arrays of a `Contest`.
    """

    reliability: Array
    unrelated: Array
    labels: Array
    best_known: Array
    best_new: Array
    tipping: Array

    @classmethod
    def of_no_inputs(cls, reliability: Array, unrelated: Array) -> "Assessment":
        nobody = np.empty(0, np.int64)
        return cls(reliability, unrelated, nobody, nobody, nobody, np.empty(0))

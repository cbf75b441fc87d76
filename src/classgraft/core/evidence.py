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
class Pool:
    """What unlabelled inputs have taught. Every field is an array.

    `guesses` (n, features) count as `weights` (n,) examples of the classes in `labels` (n,).
    A weight of exactly 1 marks a single input that a teacher chose. Other guesses are means.
    `background` (m, features) is a bounded sample of the inputs, which belongs to no class.
    """

    guesses: Array
    labels: Array
    weights: Array
    background: Array

    @classmethod
    def none(cls, width: int) -> "Pool":
        nothing = Examples.none(width)
        return cls(nothing.features, nothing.labels, np.empty(0), nothing.features)


@dataclass(frozen=True, eq=False)
class Evidence:
    """All that the added rows depend on. Each added class is a member of exactly one space.

    `examples` may show known or added classes. Each of `negatives` is *not* of its class.
    """

    head: Head
    spaces: tuple[Space, ...]
    examples: Examples
    negatives: Examples
    stats: ClassStats | None = None
    pool: Pool | None = None

    @property
    def n_new(self) -> int:
        return sum(len(space.members) for space in self.spaces)


@dataclass(frozen=True, eq=False)
class Grafts:
    """The added rows: `weights` (n_new, features) and `bias` (n_new,).

    `mix` is (n_new, n_known), with any scale and offset folded in, so `mix @ head.weights` is
    the part of each row that comes from known classes. The rest comes from examples or a text
    tower. `reliability` (n_new,) runs from 0 to 1. `unrelated` (n_new,) marks classes that no
    known class resembles.
    """

    weights: Array
    bias: Array
    mix: Array
    reliability: Array
    unrelated: Array

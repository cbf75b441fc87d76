"""A first row for each added class, from knowledge alone: kernel ridge regression onto rows."""

from dataclasses import dataclass

import numpy as np

from classgraft.core.auto.frame import Frame, lengths
from classgraft.core.auto.text import Text
from classgraft.core.evidence import Space
from classgraft.core.head import Array, unit

#: Each class is mapped from this many known ones, which keeps the work linear in a head's size.
NEIGHBOURS = 256
RIDGE = 0.1
#: In a vector with fewer entries than this, the length is knowledge too.
NARROW = 8
#: A shorter mix says next to nothing, and is not blown up to full length.
SHORTEST = 0.15
DESCRIPTION_WEIGHT = 0.5


def blend_words(name_vectors: Array, description_vectors: Array) -> Array:
    """One unit vector per class, from unit vectors of its name and of its description."""
    return unit(name_vectors + DESCRIPTION_WEIGHT * description_vectors)


@dataclass(frozen=True, eq=False)
class Prior:
    """What knowledge says about the added classes. Each array has a line per class.

    `mix @ frame.rows` has unit length. The prior row is `trust` times that, plus `text`.
    `usual_breadth` and `skill` describe the known neighbours, each mapped from the rest: their
    mean `breadth`, and the mean cosine between the mapped row and the real one. `remoteness` is
    the distance to the nearest known class, as a multiple of that between known classes.
    """

    mix: Array
    trust: Array
    text: Array
    shared: Array
    exact: Array
    usual_breadth: Array
    skill: Array
    remoteness: Array
    spaces: list[tuple[Array, Array]]

    @classmethod
    def of(cls, frame: Frame, spaces: tuple[Space, ...]) -> "Prior":
        n_new, dtype = sum(len(space.members) for space in spaces), frame.rows.dtype
        prior = cls(
            np.zeros((n_new, len(frame)), dtype),
            np.ones(n_new, dtype),
            np.zeros((n_new, frame.rows.shape[1]), dtype),
            *np.zeros((2, n_new), bool),
            *np.zeros((3, n_new)),
            spaces=[],
        )
        for space in spaces:
            if len(space.members):
                prior._map(frame, space)
        return prior

    def rows(self, mapped: Array) -> Array:
        return self.trust[:, None] * mapped + self.text

    def breadth(self, mix: Array) -> Array:
        """How widely each mix's logit swings over known inputs, as a logarithm.

        Classes that are described alike have logits that rise and fall together, so a mix of
        many such classes swings more than the length of its row suggests.
        """
        breadth = np.zeros(len(mix))
        for members, known in self.spaces:
            breadth[members] = np.linalg.norm(mix[members] @ known, axis=1)
        return np.log(breadth + 1e-3)

    def _map(self, frame: Frame, space: Space) -> None:
        known, new = _centred(space, frame.rows.dtype)
        self.spaces.append((space.members, known))
        text = Text.of(frame, space)
        distances = _distances(new, known)
        nearest = np.sort(np.argsort(distances, axis=1, kind="stable")[:, :NEIGHBOURS], axis=1)
        groups, group_of = np.unique(nearest, axis=0, return_inverse=True)
        for group, near in enumerate(groups):
            chosen = np.flatnonzero(group_of.ravel() == group)
            members, rows = space.members[chosen], frame.rows[near]
            apart = _distances(known[near], known[near])
            inverse = np.linalg.inv(_kernel(apart) + RIDGE * np.eye(len(near)))
            mix = (_kernel(distances[np.ix_(chosen, near)]) @ inverse).astype(rows.dtype)
            mix /= np.maximum(lengths(mix @ rows), SHORTEST)[:, None]
            self.mix[np.ix_(members, near)] = mix
            self.usual_breadth[members], self.skill[members] = _held_out(inverse, known[near], rows)
            if text is not None:
                self.shared[members], self.exact[members] = True, text.exact
                self.trust[members], self.text[members] = text.terms(chosen, near, mix @ rows)
            self.remoteness[members] = _remoteness(space.new[chosen], space.known[near])


def _centred(space: Space, dtype: np.dtype) -> tuple[Array, Array]:
    """The known and the new vectors, around the known ones' mean, at a length of about 1."""
    vectors, n_known = np.concatenate([space.known, space.new], dtype=np.float64), len(space.known)
    if space.known.min() >= 0:
        vectors = np.sign(vectors) * np.sqrt(np.abs(vectors))
    wide = vectors.shape[1] >= NARROW
    if wide:
        vectors = unit(vectors)
    floor = 1e-6 * np.abs(vectors).max() + 1e-30
    vectors -= vectors[:n_known].mean(axis=0)
    sizes = np.linalg.norm(vectors, axis=1, keepdims=True)
    vectors /= np.maximum(sizes if wide else np.sqrt(np.square(sizes[:n_known]).mean()), floor)
    return vectors[:n_known].astype(dtype), vectors[n_known:].astype(dtype)


def _distances(first: Array, second: Array) -> Array:
    """Half the squared distance, which for unit vectors is one minus the cosine."""
    squares = np.square(first).sum(axis=1)[:, None] + np.square(second).sum(axis=1)
    return np.maximum(squares / 2 - first @ second.T, 0)


def _kernel(distances: Array) -> Array:
    return 1 + np.exp(-distances.astype(np.float64))


def _held_out(inverse: Array, vectors: Array, rows: Array) -> tuple[float, float]:
    """Map each known class from the others. Return their mean breadth and skill."""
    mixes = np.eye(len(inverse)) - inverse / np.diag(inverse)[:, None]
    gram = rows[:, :-1] @ rows[:, :-1].T
    products = mixes @ gram
    squares = np.maximum((products * mixes).sum(axis=1), SHORTEST**2)
    breadths = np.sqrt(np.abs(((mixes @ (vectors @ vectors.T)) * mixes).sum(axis=1)) / squares)
    agreement = np.diag(products) / np.sqrt(squares * np.diag(gram) + 1e-20)
    return float(np.log(breadths + 1e-3).mean()), float(agreement.mean())


def _remoteness(new: Array, known: Array) -> Array:
    return np.zeros(len(new))

"""A first row for each added class, from knowledge alone: kernel ridge regression onto rows."""

from dataclasses import dataclass

import numpy as np

from classgraft.core.auto.frame import Frame, lengths, unit_rows
from classgraft.core.auto.text import Text
from classgraft.core.evidence import Space
from classgraft.core.head import Array, unit

#: Past WHOLE_HEAD known classes, each new one is mapped from its NEIGHBOURS nearest. That keeps
#: the work linear in a head's size.
WHOLE_HEAD, NEIGHBOURS = 1024, 384
RIDGE = 0.1
#: In a vector with fewer entries than this, the length is knowledge too.
NARROW = 8
#: A shorter mix says next to nothing, and is not blown up to full length.
SHORTEST = 0.15
#: A class is unrelated if its cosine to every known one, around their mean, is below this.
LEAST_CLOSENESS = 0.31
DESCRIPTION_WEIGHT = 0.4


def blend_words(name_vectors: Array, description_vectors: Array) -> Array:
    """One unit vector per class, from unit vectors of its name and of its description."""
    return unit(name_vectors + DESCRIPTION_WEIGHT * description_vectors)


@dataclass(frozen=True, eq=False)
class Prior:
    """What knowledge says about the added classes. Each array has a line per class.

    `mix @ frame.rows` has unit length. The prior row is `trust` times that, plus `text`.
    `strength` is the mix's length before it was scaled. `usual_breadth` and `skill` describe the
    known classes, each mapped from the rest: their mean `breadth`, and the mean cosine between
    the mapped row and the real one. `twin` is the cosine to the nearest other added class's
    knowledge.
    """

    mix: Array
    trust: Array
    text: Array
    shared: Array
    exact: Array
    usual_breadth: Array
    skill: Array
    strength: Array
    unrelated: Array
    twin: Array
    spaces: list[tuple[Array, Array]]

    @classmethod
    def of(cls, frame: Frame, spaces: tuple[Space, ...]) -> "Prior":
        n_new, dtype = sum(len(space.members) for space in spaces), frame.rows.dtype
        prior = cls(
            mix=np.zeros((n_new, len(frame)), dtype),
            trust=np.ones(n_new, dtype),
            text=np.zeros((n_new, frame.rows.shape[1]), dtype),
            shared=np.zeros(n_new, bool),
            exact=np.zeros(n_new, bool),
            usual_breadth=np.zeros(n_new),
            skill=np.zeros(n_new),
            strength=np.zeros(n_new),
            unrelated=np.zeros(n_new, bool),
            twin=np.zeros(n_new),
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
        twins = 1 - _distances(new, new) - np.eye(len(new))
        self.twin[space.members] = twins.max(axis=1)
        text = Text.of(frame, space)
        distances = _distances(new, known)
        count = len(known) if len(known) <= WHOLE_HEAD else NEIGHBOURS
        nearest = np.sort(np.argsort(distances, axis=1, kind="stable")[:, :count], axis=1)
        groups, group_of = np.unique(nearest, axis=0, return_inverse=True)
        for group, near in enumerate(groups):
            chosen = np.flatnonzero(group_of.ravel() == group)
            members, rows = space.members[chosen], frame.rows[near]
            gram = _kernel(_distances(known[near], known[near]), frame) + RIDGE * np.eye(len(near))
            mix = np.linalg.solve(gram, _kernel(distances[np.ix_(chosen, near)], frame).T).T
            mix = mix.astype(rows.dtype)
            self.strength[members] = lengths(mix @ rows)
            mix /= np.maximum(self.strength[members], SHORTEST)[:, None]
            self.mix[np.ix_(members, near)] = mix
            if not frame.fitted and frame.largeness < 1:
                self.usual_breadth[members], self.skill[members] = _tried(gram, known[near], rows)
            if text is not None:
                self.shared[members], self.exact[members] = True, text.exact
                self.trust[members], self.text[members] = text.terms(chosen, near, mix @ rows)
            gaps = _gaps(unit(space.new[chosen]), unit(space.known[near]))
            closeness = 1 - distances[chosen].min(axis=1)
            self.unrelated[members] = closeness < np.maximum(LEAST_CLOSENESS, gaps / 4.5)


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


def _kernel(distances: Array, frame: Frame) -> Array:
    """A large head has closer neighbours to offer, so its kernel is narrower."""
    return 1 + np.exp(-(1 + frame.largeness) * distances)


def _tried(gram: Array, vectors: Array, rows: Array) -> tuple[float, float]:
    """Map each known class from the others. Return their mean breadth and skill."""
    inverse = np.linalg.inv(gram)
    mixes = (np.eye(len(gram)) - inverse / np.diag(inverse)[:, None]).astype(rows.dtype)
    mapped = mixes @ rows
    breadths = np.linalg.norm(mixes @ vectors, axis=1) / np.maximum(lengths(mapped), SHORTEST)
    skills = (unit_rows(mapped) * unit_rows(rows))[:, :-1].sum(axis=1)
    return float(np.log(breadths + 1e-3).mean()), float(skills.mean())


def _gaps(new: Array, known: Array) -> Array:
    """Each new vector's distance to its nearest known one, where 1 is wide for known ones."""
    apart = _distances(known, known) + 2 * np.eye(len(known))
    return _distances(new, known).min(axis=1) / max(np.quantile(apart.min(axis=1), 0.9), 0.01)

"""A first row for each added class, from knowledge alone: kernel ridge regression onto rows."""

from dataclasses import dataclass

import numpy as np

from classgraft.core.auto import constants as c
from classgraft.core.auto.frame import Frame
from classgraft.core.auto.towers import taught_rows, text_rows
from classgraft.core.evidence import Evidence, Space
from classgraft.core.head import Array, unit
from classgraft.core.rows import distances, lengths


def blend_words(name_vectors: Array, description_vectors: Array) -> Array:
    """One unit vector per class, from unit vectors of its name and of its description."""
    return unit(name_vectors + c.DESCRIPTION_WEIGHT * description_vectors)


@dataclass(frozen=True, eq=False)
class Prior:
    """What knowledge says about the added classes. Each array has a line per class."""

    #: Of about unit length. `mix @ frame.rows` is their part from known rows.
    rows: Array
    mix: Array
    #: The share of each row that is a text tower's vector. At 1, the head is made of those.
    tower: Array
    #: The length of each mix's row before it was scaled. It is short where knowledge says little.
    strength: Array
    #: Per space: its members, the known classes' knowledge, and the usual `swing` of their mixes.
    spaces: list[tuple[Array, Array, float]]
    #: How much swing matters. A large head's logits are nearly independent.
    sway: float

    @classmethod
    def of(cls, frame: Frame, evidence: Evidence) -> "Prior":
        mix = np.zeros((evidence.n_new, len(frame)), frame.rows.dtype)
        beyond = np.zeros((len(mix), frame.rows.shape[1]), mix.dtype)
        (tower, strength), spaces = np.zeros((2, len(mix)), mix.dtype), []
        for space in evidence.spaces:
            known, new = centred(Space(space.known[frame.live], space.new, space.members))
            found, usual = _mapped(frame, known, new)
            mix[space.members], strength[space.members] = _scaled(found, frame.rows)
            spaces.append((space.members, known, usual))
            if (text := text_rows(frame, space)) is not None:
                beyond[space.members], tower[space.members] = text
        # The two parts agree only a little, so their weights are a cosine and a sine.
        mix *= np.sqrt(1 - tower[:, None] ** 2)
        rows = mix @ frame.rows + tower[:, None] * beyond
        if evidence.lesson:
            taught = rows + taught_rows(frame, evidence.lesson, rows)
            sizes = np.maximum(lengths(taught), 1)[:, None]
            rows, mix = taught / sizes, mix / sizes
        sway = (1 - frame.largeness) * max(1 - 2 / len(frame), 0)
        return cls(rows, mix, tower, strength, spaces, sway)

    def swing(self, mix: Array, untaught: Array) -> Array:
        """The log of how much more widely than usual each mix's logit varies over known inputs.

        Classes that are described alike have logits that rise and fall together. A mix that comes
        from examples is usually narrower than one from knowledge.
        """
        swing = np.zeros(len(mix))
        for members, known, usual in self.spaces:
            swing[members] = _swing(mix[members], known) - usual * (1 + untaught[members]) / 2
        return self.sway * np.clip(swing, -1 / 2, 1 / 2) * (1 - self.tower * untaught)


def centred(space: Space) -> tuple[Array, Array]:
    """The known and the new vectors, around the known ones' mean, at a length of about 1."""
    vectors, n_known = np.concatenate([space.known, space.new], dtype=np.float64), len(space.known)
    if space.known.min() >= 0:
        vectors = np.sign(vectors) * np.sqrt(np.abs(vectors))
    # In a vector of a few entries, the length is knowledge too.
    wide = vectors.shape[1] >= c.NARROW
    if wide:
        vectors = unit(vectors)
    floor = 1e-6 * np.abs(vectors).max() + 1e-30
    vectors -= vectors[:n_known].mean(axis=0)
    sizes = np.linalg.norm(vectors, axis=1, keepdims=True)
    vectors /= np.maximum(sizes if wide else np.sqrt(np.square(sizes[:n_known]).mean()), floor)
    return vectors[:n_known].astype(np.float32), vectors[n_known:].astype(np.float32)


def _mapped(frame: Frame, known: Array, new: Array) -> tuple[Array, float]:
    """Each new class's mix, and the usual swing of a mix."""
    apart, mix, usual = distances(new, known), np.zeros((len(new), len(known))), 0.0
    # Mapping from a huge head's nearest classes alone keeps the work linear in its size.
    count = len(known) if len(known) <= c.WHOLE_HEAD else c.NEAREST
    nearest = np.sort(np.argsort(apart, axis=1, kind="stable")[:, :count], axis=1)
    groups, group_of = np.unique(nearest, axis=0, return_inverse=True)
    for group, near in enumerate(groups):
        chosen, rows = np.flatnonzero(group_of.ravel() == group), frame.rows[near]
        gram = _kernel(distances(known[near], known[near]), frame)
        gram = gram + c.KNOWLEDGE_RIDGE * np.eye(len(near))
        found = np.linalg.solve(gram, _kernel(apart[np.ix_(chosen, near)], frame).T).T
        mix[np.ix_(chosen, near)] = found
        if not frame.fitted and frame.largeness < 1:
            # Map each known class from the others.
            inverse = np.linalg.inv(gram)
            others = np.eye(len(gram)) - inverse / np.diag(inverse)[:, None]
            usual = float(_swing(_scaled(others, rows)[0], known[near]).mean())
    return mix, usual


def _swing(mix: Array, known: Array) -> Array:
    return np.log(np.linalg.norm(mix @ known, axis=1) + 1e-3)


def _kernel(apart: Array, frame: Frame) -> Array:
    """A large head has closer neighbours to offer, so its kernel is narrower."""
    return 1 + np.exp(-(1 + frame.largeness) * apart)


def _scaled(mix: Array, rows: Array) -> tuple[Array, Array]:
    sizes = lengths(mix.astype(rows.dtype) @ rows)
    return mix / np.maximum(sizes, c.SHORTEST)[:, None], sizes

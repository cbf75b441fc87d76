"""Every class of a classifier, with what is known about it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from classgraft.core.evidence import Space
from classgraft.core.head import Array
from classgraft.errors import InputError, ModelError
from classgraft.features.words import WordEmbedder
from classgraft.names import ClassIndex, are_placeholders, listing


@dataclass(frozen=True, eq=False)
class Entry:
    """One class. `vector` is the user's own, and `words` is its name and description, embedded."""

    name: str
    description: str | None = None
    vector: Array | None = None
    words: Array | None = None


@dataclass(frozen=True, eq=False)
class Catalog:
    """The known classes, then the added ones.

    An added class that has a vector is mapped by vectors, and any other by words. `columns`
    names the vectors' attributes where a table gave them.
    """

    entries: tuple[Entry, ...]
    n_known: int
    encoder: str
    columns: tuple[str, ...] | None = None
    shared_vectors: bool = False
    shared_words: bool = False

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(entry.name for entry in self.entries)

    @cached_property
    def index(self) -> ClassIndex:
        return ClassIndex(self.names)

    @property
    def known(self) -> tuple[Entry, ...]:
        return self.entries[: self.n_known]

    @property
    def added(self) -> tuple[Entry, ...]:
        return self.entries[self.n_known :]

    def find_added(self, name: str) -> int:
        """Return an added class's number among the added ones."""
        row = self.index.find(str(name))
        if row < self.n_known:
            added = listing(self.names[self.n_known :]) or "none"
            raise InputError(
                f"{self.names[row]!r} is one of the model's own classes, not an added one. "
                f"Added classes: {added}."
            )
        return row - self.n_known

    def keeping(self, rows: Sequence[int]) -> "Catalog":
        return replace(self, entries=tuple(self.entries[row] for row in rows))

    def worded(self, words: WordEmbedder) -> "Catalog":
        """Return the catalog with words embedded for every class that lacks them."""
        rows = [row for row, entry in enumerate(self.entries) if entry.words is None]
        if not rows:
            return self
        undescribed = [entry.name for entry in self.known if not entry.description]
        if len(undescribed) > self.n_known / 2 and are_placeholders(undescribed):
            raise InputError(
                f"The known classes are called {listing(undescribed, most=3)}, and nothing can be "
                "made from such words. Give them names, descriptions or attributes."
            )
        entries = list(self.entries)
        if self.encoder != words.pinned:  # Nothing says which commit gave the earlier vectors.
            rows = list(range(len(entries)))
        for row, vector in zip(rows, words.embed([entries[row] for row in rows]), strict=True):
            entries[row] = replace(entries[row], words=vector)
        if len({np.shape(entry.words) for entry in entries}) > 1:  # type: ignore[arg-type]
            raise ModelError(f"{words.source} is not the encoder that this model was made with.")
        return replace(self, entries=tuple(entries), encoder=words.pinned)

    def spaces(self) -> tuple[Space, ...]:
        """Group the added classes by their kind of knowledge. Words must be embedded by now."""
        by_vector = np.array([entry.vector is not None for entry in self.added], bool)
        spaces = []
        for kind, members, shared in (
            ("vector", np.flatnonzero(by_vector), self.shared_vectors),
            ("words", np.flatnonzero(~by_vector), self.shared_words),
        ):
            if len(members):
                known = np.array([getattr(entry, kind) for entry in self.known])
                new = np.array([getattr(self.entries[self.n_known + i], kind) for i in members])
                spaces.append(Space(known, new, members, shared))
        return tuple(spaces)

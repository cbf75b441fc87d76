"""Every class of a classifier, with what is known about it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from classgraft.core.evidence import Space
from classgraft.core.head import Array
from classgraft.errors import InputError
from classgraft.names import ClassIndex, listing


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

"""Every class of a classifier, with what is known about it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from classgraft.core.decision import Outputs, Side
from classgraft.core.evidence import Space
from classgraft.core.head import Array
from classgraft.errors import InputError, ModelError
from classgraft.features.words import WordEmbedder, mention_language, mention_twins
from classgraft.names import ClassIndex, are_placeholders, listing


@dataclass(frozen=True, eq=False)
class Entry:
    """One row. `vector` is the user's own, and `words` is its name and description, embedded."""

    name: str
    description: str | None = None
    vector: Array | None = None
    words: Array | None = None
    #: The names that it had before, oldest first.
    former: tuple[str, ...] = ()
    #: A retired row is no output. It stays as material for mixes, or as a parent.
    retired: bool = False
    #: The row that this one was split from.
    parent: int | None = None
    #: A child of a merged class has a row under each parent row. The later ones name the first.
    twin: int | None = None
    is_unknown: bool = False
    #: Its place among the outputs before the last edit that moved any.
    was_at: int | None = None

    def called(self, name: str) -> "Entry":
        former = self.former if name == self.name else (*self.former, self.name)
        return replace(self, name=name, former=former)

    @property
    def original(self) -> "Entry":
        """Rows are made from the name that a class came with, so renaming changes no score."""
        return replace(self, name=self.former[0]) if self.former else self


@dataclass(frozen=True, eq=False)
class Catalog:
    """Every row of the original head, then the added rows. Those with one name are one class.

    An added class that has a vector is mapped by vectors, and any other by words. `columns`
    names the vectors' attributes where a table gave them.
    """

    entries: tuple[Entry, ...]
    n_known: int
    encoder: str
    columns: tuple[str, ...] | None = None
    shared_vectors: bool = False
    shared_words: bool = False
    #: The words come from the multilingual encoder, because `encoder` cannot read them.
    multilingual: bool = False

    @cached_property
    def names(self) -> tuple[str, ...]:
        """A name per row, retired or not."""
        return tuple(entry.name for entry in self.entries)

    @cached_property
    def served(self) -> list[int]:
        """The row behind each output."""
        return [row for row, entry in enumerate(self.entries) if not entry.retired]

    @property
    def classes(self) -> list[str]:
        """A name per output."""
        return [self.names[row] for row in self.served]

    @cached_property
    def rows_of(self) -> dict[str, list[int]]:
        """Each class's rows. The classes of the known side come first, in the order of outputs."""
        groups: dict[str, list[int]] = {}
        for row in self.served:
            groups.setdefault(self.names[row], []).append(row)
        return dict(sorted(groups.items(), key=lambda item: not self._is_known(item[1])))

    @cached_property
    def known_classes(self) -> list[str]:
        return [name for name, rows in self.rows_of.items() if self._is_known(rows)]

    @cached_property
    def index(self) -> ClassIndex:
        """Finds a class's first row. Other rows have no name here."""
        firsts = {rows[0] for rows in self.rows_of.values()}
        return ClassIndex(name if row in firsts else "" for row, name in enumerate(self.names))

    @cached_property
    def roots(self) -> Array:
        """For each row, the one that it was first split from, or itself."""
        roots = np.arange(len(self.entries))
        for row, entry in enumerate(self.added, self.n_known):
            roots[row] = row if entry.parent is None else roots[entry.parent]
        return roots

    @cached_property
    def sides(self) -> Array:
        sides = np.where(self.roots < self.n_known, Side.KNOWN, Side.ADDED)
        return np.where([entry.is_unknown for entry in self.entries], Side.UNKNOWN, sides)

    @cached_property
    def grafted(self) -> list[int]:
        """The added rows that a method makes from knowledge: neither children nor "unknown"."""
        is_root = self.roots == np.arange(len(self.entries))
        return np.flatnonzero(is_root & (self.sides == Side.ADDED)).tolist()

    @cached_property
    def dropped(self) -> tuple[int, ...]:
        """The known rows that nothing stands for any more."""
        return tuple(np.setdiff1d(np.arange(self.n_known), self.roots[self.served]).tolist())

    @property
    def known(self) -> tuple[Entry, ...]:
        return self.entries[: self.n_known]

    @property
    def added(self) -> tuple[Entry, ...]:
        return self.entries[self.n_known :]

    def outputs(self, shift: float) -> Outputs:
        """The outputs, with classes numbered as in `rows_of`."""
        numbers = {name: number for number, name in enumerate(self.rows_of)}
        classes = np.array([numbers[self.names[row]] for row in self.served])
        return Outputs(classes, self.sides[self.served], shift)

    def find(self, name: str) -> list[int]:
        """Return the rows of a class."""
        return self.rows_of[self.names[self.index.find(str(name))]]

    def find_added(self, name: str) -> int:
        """Return the number among the added rows of a class's first one."""
        rows = self.find(name)
        if rows[-1] < self.n_known:
            added = [other for other, rows in self.rows_of.items() if rows[-1] >= self.n_known]
            raise InputError(
                f"{self.names[rows[0]]!r} is one of the model's own classes, not an added one. "
                f"Added classes: {listing(added) or 'none'}."
            )
        return next(row for row in rows if row >= self.n_known) - self.n_known

    def children(self, row: int) -> list[int]:
        return (np.flatnonzero(self._parents == row) + self.n_known).tolist()

    def heirs(self, row: int) -> list[int]:
        """The served rows that stand for `row`: itself, or those that it was split into."""
        if not self.entries[row].retired:
            return [row]
        return [heir for child in self.children(row) for heir in self.heirs(child)]

    def edited(self, rows: Iterable[int], **changes: Any) -> "Catalog":
        entries = list(self.entries)
        for row in rows:
            entries[row] = replace(entries[row], **changes)
        return replace(self, entries=tuple(entries))

    def worded(self, words: WordEmbedder) -> "Catalog":
        """Return the catalog with words embedded for every class that lacks them."""
        rows = [row for row, entry in enumerate(self.entries) if entry.words is None]
        # The classes alone decide, so the order in which they came or went does not matter.
        multilingual = words.cannot_read([entry.original for entry in self.entries])
        if not rows and multilingual == self.multilingual:
            return self
        undescribed = [entry.original.name for entry in self.known if not entry.description]
        if len(undescribed) > self.n_known / 2 and are_placeholders(undescribed):
            if not are_placeholders(e.name for e in self.known if not e.description):
                # Numbers were no words to make rows from, so the present names count as the first.
                known = (replace(e, former=(e.name, *e.former)) for e in self.known)
                return replace(self, entries=(*known, *self.added)).worded(words)
            raise InputError(
                f"The known classes are called {listing(undescribed, most=3)}, and nothing can be "
                "made from such words. Give them names, descriptions or attributes."
            )
        entries = list(self.entries)
        # Without a commit, nothing says which one gave the earlier vectors.
        if self.encoder != words.pinned or multilingual != self.multilingual:
            rows = list(range(len(entries)))
        reader = words.multilingual if multilingual else words
        vectors = reader.embed([entries[row].original for row in rows])
        for row, vector in zip(rows, vectors, strict=True):
            entries[row] = replace(entries[row], words=vector)
        if len({np.shape(entry.words) for entry in entries}) > 1:  # type: ignore[arg-type]
            raise ModelError(f"{words.source} is not the encoder that this model was made with.")
        if multilingual:
            mention_language([e for e in self.added if e.words is None], self.known)
        else:
            mention_twins([entry.original for entry in entries], words.source)
        return replace(
            self, entries=tuple(entries), encoder=words.pinned, multilingual=multilingual
        )

    def spaces(self, rows: Sequence[int]) -> tuple[Space, ...]:
        """Group added `rows` by their kind of knowledge. Words must be embedded by now."""
        by_vector = np.array([self.entries[row].vector is not None for row in rows], bool)
        spaces = []
        for kind, members, shared in (
            ("vector", np.flatnonzero(by_vector), self.shared_vectors),
            ("words", np.flatnonzero(~by_vector), self.shared_words and not self.multilingual),
        ):
            if len(members):
                known = [getattr(entry, kind) for entry in self.known]
                # A table that comes after a row was retired or merged has no line for it.
                usual = np.mean([vector for vector in known if vector is not None], axis=0)
                known = [usual if vector is None else vector for vector in known]
                new = np.array([getattr(self.entries[row], kind) for row in np.take(rows, members)])
                spaces.append(Space(np.array(known), new, members, shared))
        return tuple(spaces)

    @cached_property
    def _parents(self) -> Array:
        return np.array([-1 if entry.parent is None else entry.parent for entry in self.added])

    def _is_known(self, rows: list[int]) -> bool:
        return rows[0] < self.n_known or Side.KNOWN in self.sides[rows]

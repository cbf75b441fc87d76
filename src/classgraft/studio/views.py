"""What the page shows, as JSON."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import numpy as np

from classgraft.core import selection
from classgraft.core.head import Array, sigmoid
from classgraft.core.propagation import STEEPNESS, chances
from classgraft.report.samples import excerpt
from classgraft.studio.changes import Mark
from classgraft.studio.collection import Collection
from classgraft.studio.gallery import Standings
from classgraft.studio.revising import marks_on
from classgraft.studio.session import Session

OFFERED = 5
MOST_LOSERS, PER_LOSER = 8, 4
SHIFT_STEPS = 60
CHARACTERS = 600


@dataclass(frozen=True)
class Focus:
    """What the page is looking at.

    `tab` is best, marked or taken. `loser` narrows the last to one known class's row.
    `skipped` holds the keys of inputs not to offer, and `held` those of a list that is in use,
    and so must keep its order.
    """

    name: str | None = None
    tab: str = "best"
    loser: int | None = None
    query: str = ""
    start: int = 0
    limit: int = 24
    skipped: list[str] = field(default_factory=list)
    held: list[str] = field(default_factory=list)


def progress(collection: Collection) -> dict[str, Any]:
    distinct = len(collection.gallery)
    return {
        "busy": collection.is_busy,
        "done": collection.done,
        "total": len(collection.items),
        "copies": int(np.count_nonzero(collection.gallery.rows >= 0)) - distinct,
        "error": collection.error,
        "failed": len(collection.failures),
    }


def page(session: Session, collection: Collection, focus: Focus) -> dict[str, Any]:
    model, changes = session.work
    # The children of a split share their parent's inputs, and "unknown" has a threshold of its own.
    catalog, current = model.catalog, None
    grafted = {catalog.names[row] for row in catalog.grafted if not catalog.entries[row].retired}
    added = [name for name in model.added if name in grafted]
    if added:
        name = focus.name if focus.name in added else added[-1]
        if focus.name not in (None, name):
            focus = Focus(name, limit=focus.limit)
        current = _ClassView(collection, collection.gallery.standings(model), name).shown(focus)
        marks = (change for change in changes[::-1] if getattr(change, "name", None) == name)
        wrong = takewhile(lambda mark: isinstance(mark, Mark) and mark.right is False, marks)
        current["wrong_in_a_row"] = len(list(wrong))
    return {
        "modality": model.modality,
        "folder": collection.name,
        "known": len(catalog.known_classes),
        "destination": str(session.destination),
        "unsaved": len(changes),
        "undo": str(changes[-1]) if changes else None,
        "waiting": session.waiting[0]._asdict() if session.waiting else None,
        "classes": added,
        "current": current,
    }


class _ClassView:
    def __init__(self, collection: Collection, standings: Standings, name: str) -> None:
        self.collection, self.gallery = collection, collection.gallery
        self.model, self.standings, self.name = standings.model, standings, name
        self.contest, self.classes = standings.contest, list(self.model.catalog.rows_of)
        self.odds = standings.log_odds(name)
        #: The inputs on which this class beats the other added ones, and those that it wins.
        self.leads = self.contest.best_new == self.classes.index(name)
        self.taken = self.leads & (self.model.shift > self.contest.tipping)
        rows = self.gallery.rows
        self.copies = np.bincount(rows[rows >= 0], minlength=len(self.odds))[: len(self.odds)]

    def shown(self, focus: Focus) -> dict[str, Any]:
        explanation = self.model.explain(self.name)
        skipped = self._rows(focus.skipped)
        offered = self.gallery.next_to_mark(self.model, self.name, self.odds, OFFERED, skipped)
        listed = self._listed(focus)
        if focus.query:
            listed = listed & np.isin(np.arange(len(listed)), self.collection.holding(focus.query))
        page = self._best(listed, focus.start + focus.limit)[focus.start :]
        return {
            **explanation.to_dict(leading_only=True),
            "description": explanation.description,
            "shares": explanation.shares,
            "unrelated": explanation.unrelated,
            "offered": self._cards(offered),
            "listed": self._cards(self._rows(focus.held) if focus.held else page),
            "listed_total": int(listed.sum()),
            "taken": int(self.copies @ self.taken),
            "finds": self._finds() if explanation.method == "propagation" else None,
            "losers": self._losers(),
            "balance": self._balance(),
        }

    def _rows(self, keys: Iterable[str]) -> Array:
        rows = (row for row in map(self.gallery.find, keys) if row is not None)
        return np.array([row for row in rows if row < len(self.odds)], int)

    def _listed(self, focus: Focus) -> Array:
        if focus.tab == "marked":
            rows = np.fromiter(self.gallery.marked(self.model, self.name), int)
            rows = rows[rows < len(self.odds)]
            told = marks_on(self.model, self.gallery.take(rows))
            own = rows[np.array([self.name in marks for marks in told], bool)]
            return np.isin(np.arange(len(self.odds)), own)
        if focus.tab == "taken":
            return self.taken if focus.loser is None else self._taken_from(focus.loser)
        return np.ones(len(self.odds), bool)

    def _taken_from(self, row: int) -> Array:
        return self.taken & (self.contest.best_known == row)

    def _best(self, among: Array, count: int) -> Array:
        rows = np.flatnonzero(among)
        return rows[selection.best(self.odds[rows], count)]

    def _finds(self) -> float | None:
        """An estimate of the share of the class's inputs that it takes, once two are marked."""
        marked = self.gallery.marked(self.model, self.name)
        marked = {row: right for row, right in marked.items() if row < len(self.odds)}
        if sum(marked.values()) < 2:
            return None
        expected = chances(-self.contest.tipping, self.standings.spread) * self.leads
        expected[list(marked)] = list(marked.values())
        return float(expected @ self.taken / expected.sum())

    def _losers(self) -> list[dict[str, Any]]:
        had = np.bincount(self.contest.best_known, self.copies)
        lost = np.bincount(self.contest.best_known, self.copies * self.taken)
        return [
            {
                "row": row,
                "name": self.classes[row],
                "lost": int(lost[row]),
                "had": int(had[row]),
                "keys": list(map(self.gallery.key, self._best(self._taken_from(row), PER_LOSER))),
            }
            for row in selection.best(lost, MOST_LOSERS).tolist()
            if lost[row]
        ]

    def _balance(self) -> dict[str, Any]:
        """The shift's reach each way, and how many inputs the class would take along it."""
        span = self.standings.spread * (STEEPNESS if self.model.state.survey else 1)
        reach = 5 * math.ceil(max(span, abs(self.model.shift), 1) / 5)
        stops = np.linspace(-reach, reach, SHIFT_STEPS + 1)
        passed = np.searchsorted(stops, self.contest.tipping, "right")
        counts = np.bincount(passed, self.copies * self.leads, len(stops))[: len(stops)].cumsum()
        return {"shift": self.model.shift, "reach": reach, "counts": counts.tolist()}

    def _cards(self, rows: Array) -> list[dict[str, Any]]:
        cards = []
        for row, told in zip(rows, marks_on(self.model, self.gallery.take(rows)), strict=True):
            item = self.collection.item(row)
            others = (name for name, right in told.items() if right and name != self.name)
            cards.append(
                {
                    "key": self.gallery.key(row),
                    "label": self.collection.label(item),
                    "text": excerpt(item.value, CHARACTERS)
                    if isinstance(item.value, str)
                    else None,
                    "chance": float(sigmoid(self.odds[row])),
                    "was": self.classes[self.contest.best_known[row]],
                    "copies": int(self.copies[row]),
                    "right": told.get(self.name),
                    "example_of": next(others, None),
                }
            )
        return cards

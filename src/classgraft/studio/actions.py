"""The page's requests: check each, carry it out, and answer with what to show."""

from dataclasses import dataclass, field
from threading import Lock
from types import UnionType
from typing import Any

import numpy as np

from classgraft import limits
from classgraft.errors import InputError
from classgraft.names import listing
from classgraft.studio import views
from classgraft.studio.changes import Add, Describe, Mark, Remove, Shift
from classgraft.studio.collection import Collection
from classgraft.studio.session import Session

MOST_LISTED = 600
MOST_SHIFT = 10_000


@dataclass(frozen=True)
class Studio:
    session: Session
    collection: Collection
    _viewing: Lock = field(default_factory=Lock)

    def answer(self, action: str, request: Any) -> dict[str, Any]:
        """`request` holds the action's own fields, and the page's `focus`."""
        if not isinstance(request, dict):
            raise InputError("The request must be a JSON object.")
        focus = _focus(_field(request, "focus", dict | None) or {})
        name, notice = self._act(action, request)
        if name not in (None, focus.name):
            focus = views.Focus(name, limit=focus.limit)
        with self._viewing:
            shown = views.page(self.session, self.collection, focus)
        return shown | {"notice": notice}

    def _act(self, action: str, request: dict[str, Any]) -> tuple[str | None, str | None]:
        """Return the class to turn to and a line for the user, where there are such."""
        session = self.session
        match action:
            case "view":
                pass
            case "add":
                return self._add(_words(request, "name"), _words(request, "description"))
            case "describe":
                session.change(Describe(self._added(request), _words(request, "description")))
            case "remove":
                session.change(Remove(name := self._added(request)))
                return None, f"Removed {name}. Undo brings it back."
            case "mark":
                row = self.collection.gallery.find(_field(request, "key", str))
                if row is None:
                    raise InputError("That input has not been read yet, or has left the folder.")
                one = self.collection.gallery.take(np.array([row]))
                right = _field(request, "right", bool | None)
                session.change(Mark.of(self._added(request), right, one))
            case "shift":
                shift = _field(request, "shift", int | float)
                if not abs(shift) <= MOST_SHIFT:
                    raise InputError(f"The shift must lie within {MOST_SHIFT:,} of 0.")
                session.change(Shift(float(shift)))
            case "undo":
                undone = session.undo()
                return getattr(undone, "name", None), f"Undid {undone}."
            case "save":
                session.save()
                return None, f"Saved to {session.destination}."
            case _:
                raise InputError(f"There is no action {action!r}.")
        return None, None

    def _add(self, name: str | None, description: str | None) -> tuple[str, str | None]:
        if name is None:
            raise InputError("Type a name for the class.")
        limits.check_name(name, "The name")
        alike = self.session.work.model.catalog.index.look_alikes(name)
        self.session.change(Add(name, description))
        return name, f"The model already has {listing(alike)}, which is similar." if alike else None

    def _added(self, request: dict[str, Any]) -> str:
        model = self.session.work.model
        return model.added[model.catalog.find_added(_field(request, "name", str))]


def _focus(fields: dict[str, Any]) -> views.Focus:
    limit = _field(fields, "limit", int | None) or views.Focus.limit
    return views.Focus(
        _field(fields, "name", str | None),
        _field(fields, "tab", str | None) or views.Focus.tab,
        _field(fields, "loser", int | None),
        min(max(limit, 1), MOST_LISTED),
        [str(key) for key in _field(fields, "skipped", list | None) or ()],
    )


def _words(request: dict[str, Any], name: str) -> str | None:
    text = _field(request, name, str | None) or ""
    limits.check_text(text, f"The {name}")
    return " ".join(text.encode(errors="replace").decode().split()) or None


def _field(fields: dict[str, Any], name: str, kind: type | UnionType) -> Any:
    value = fields.get(name)
    if not isinstance(value, kind):
        raise InputError(f"The request's {name} is {value!r:.60}, which cannot be used.")
    return value

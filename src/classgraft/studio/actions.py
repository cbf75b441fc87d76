"""The page's requests: check each, carry it out, and answer with what to show."""

import base64
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Lock
from types import UnionType
from typing import Any

import numpy as np

from classgraft import limits, progress
from classgraft.errors import InputError
from classgraft.features import Embedded
from classgraft.names import listing
from classgraft.readers.images import open_image
from classgraft.studio import views
from classgraft.studio.changes import Add, Describe, Mark, Remove, Shift
from classgraft.studio.collection import Collection
from classgraft.studio.revising import marks_on
from classgraft.studio.session import Session

MOST_LISTED = 600
MOST_SHIFT = 10_000


@dataclass
class Studio:
    """`revision` counts the changes, so that a page can tell when another tab has made one."""

    session: Session
    collection: Collection
    revision: int = 0
    _tasks: list[str] = field(default_factory=list)
    #: The tab that made each unsaved change, by the change's number from 1.
    _authors: dict[int, str | None] = field(default_factory=dict)
    _answering: Lock = field(default_factory=Lock)

    def status(self) -> dict[str, Any]:
        """What can be said at once, even while a request is being carried out."""
        return views.progress(self.collection) | {"revision": self.revision, "tasks": self._tasks}

    def answer(self, action: str, request: Any) -> dict[str, Any]:
        """`request` holds the action's own fields, the page's `focus`, and its `tab`."""
        if not isinstance(request, dict):
            raise InputError("The request must be a JSON object.")
        focus, tab = _focus(_field(request, "focus", dict | None) or {}), request.get("tab")
        with self._answering, progress.shown_by(self._task):
            if not request.get("sure") and (question := self._question(action, request)):
                return {"confirm": question}
            count = len(self.session.work.changes)
            name, notice = self._act(action, request)
            self.session.survey(self.collection.gallery.sample())
            self.revision += action != "view"
            self._authors |= dict.fromkeys(
                range(count + 1, len(self.session.work.changes) + 1), tab
            )
            if name not in (None, focus.name):
                focus = views.Focus(name, limit=focus.limit)
            # Read first, so that the page never hears "finished" with an earlier ranking.
            status = self.status()
            shown = views.page(self.session, self.collection, focus)
        return shown | {"notice": notice, "progress": status}

    def _question(self, action: str, request: dict[str, Any]) -> str | None:
        """What to ask before an action that would take more than the user can see."""
        model, changes = self.session.work
        if action == "undo" and changes:
            is_own = self._authors.get(len(changes)) in (None, request.get("tab"))
            return None if is_own else f"The last change came from another tab. Undo {changes[-1]}?"
        if action == "mark" and request.get("right") and not model.head.multi_label:
            name, [told] = self._added(request), marks_on(model, self._input(request))
            for other in (other for other, right in told.items() if right and other != name):
                return f"This is an example of {other}. Move it to {name}?"
        return None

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
                right = _field(request, "right", bool | None)
                session.change(Mark.of(name := self._added(request), right, self._input(request)))
                return None, None if "key" in request else f"Added an example of {name}."
            case "shift":
                shift = _field(request, "shift", int | float)
                if not abs(shift) <= MOST_SHIFT:
                    raise InputError(f"The shift must lie within {MOST_SHIFT:,} of 0.")
                session.change(Shift(float(shift)), continues=bool(request.get("continues")))
            case "bring":
                session.bring_in()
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
        return model.catalog.added[model.catalog.find_added(_field(request, "name", str))].name

    def _input(self, request: dict[str, Any]) -> Embedded:
        """An input of the folder by its `key`, or the user's own `text` or `photo` in Base64."""
        model, gallery = self.session.work.model, self.collection.gallery
        if "key" in request:
            if (row := gallery.find(_field(request, "key", str))) is None:
                raise InputError("That input has not been read yet, or has left the folder.")
            return gallery.take(np.array([row]))
        if model.modality == "text":
            return model.embed([_words(request, "text") or ""])
        try:
            photo = base64.b64decode(_field(request, "photo", str))
        except ValueError as error:
            raise InputError("The request needs a key, or a photo in Base64.") from error
        return model.embed([open_image(photo, name=_words(request, "file"))])

    @contextmanager
    def _task(self, title: str, total: int) -> Iterator[progress.Advance]:
        self._tasks = [*self._tasks, title]
        try:
            yield lambda count: None
        finally:
            self._tasks = self._tasks[:-1]


def _focus(fields: dict[str, Any]) -> views.Focus:
    limit = _field(fields, "limit", int | None) or views.Focus.limit
    skipped, held = (_field(fields, name, list | None) or () for name in ("skipped", "held"))
    return views.Focus(
        _field(fields, "name", str | None),
        _field(fields, "tab", str | None) or views.Focus.tab,
        _field(fields, "loser", int | None),
        _field(fields, "query", str | None) or "",
        max(_field(fields, "start", int | None) or 0, 0),
        min(max(limit, 1), MOST_LISTED),
        [*map(str, skipped)],
        [*map(str, held)][:MOST_LISTED],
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

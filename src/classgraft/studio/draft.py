"""Unsaved changes, on disk from the moment that they are made."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple, get_args

from filelock import FileLock, Timeout
from platformdirs import user_data_path

from classgraft.errors import InputError, SaveError
from classgraft.studio.changes import Change

_KINDS = {kind.__name__: kind for kind in get_args(Change)}


class Waiting(NamedTuple):
    """Another draft, and how many unsaved changes it holds."""

    model: str
    folder: str
    changes: int


class Draft:
    """The changes that one model has had on one folder since it was last saved.

    Drafts lie with the user's data and not in the cache, which may be cleared at any time.
    """

    def __init__(self, model: str, folder: Path) -> None:
        home = Path(os.environ.get("CLASSGRAFT_DRAFTS") or user_data_path("classgraft") / "drafts")
        source = Path(model).expanduser()
        self.model = str(source.resolve()) if source.exists() else model
        identity = json.dumps([self.model, str(folder.resolve())])
        name = hashlib.sha256(identity.encode()).hexdigest()[:16]
        self.path = home.expanduser() / f"{name}.sqlite"
        self._lock = FileLock(self.path.with_suffix(".lock"), blocking=False, thread_local=False)
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout:
            raise InputError(
                f"A studio is already open on {model} and {folder}. Use its page, or stop it."
            ) from None
        except OSError as error:
            raise SaveError(
                f"Cannot keep marks in {home}: {error.strerror}. "
                "Set CLASSGRAFT_DRAFTS to another folder."
            ) from error
        with self._transaction() as database:
            database.execute(
                "CREATE TABLE IF NOT EXISTS changes"
                " (number INTEGER PRIMARY KEY, kind TEXT, fields TEXT, features BLOB)"
            )
            database.execute("CREATE TABLE IF NOT EXISTS saved (path BLOB)")
            database.execute("CREATE TABLE IF NOT EXISTS identity AS SELECT ? AS json", [identity])

    def close(self) -> None:
        self._lock.release()

    @property
    def saved_to(self) -> Path | None:
        with self._transaction() as database:
            row = database.execute("SELECT path FROM saved").fetchone()
        return Path(os.fsdecode(row[0])) if row else None

    def others(self) -> Iterator[Waiting]:
        for path in sorted({*self.path.parent.glob("*.sqlite")} - {self.path}):
            with suppress(sqlite3.Error), closing(sqlite3.connect(path)) as database:
                query = "SELECT json, count(*) FROM identity, changes GROUP BY json"
                for identity, count in database.execute(query):
                    yield Waiting._make([*json.loads(identity), count])

    def read(self) -> list[Change]:
        with self._transaction() as database:
            rows = database.execute("SELECT kind, fields, features FROM changes ORDER BY number")
            return [
                _KINDS[kind](**json.loads(fields), **({"features": features} if features else {}))
                for kind, fields, features in rows
            ]

    def write(self, keep: int, *changes: Change) -> None:
        """Keep the first so many changes, and put `changes` after them."""
        with self._transaction() as database:
            database.execute("DELETE FROM changes WHERE number >= ?", [keep])
            for number, change in enumerate(changes, keep):
                fields = asdict(change)
                features = fields.pop("features", None)
                row = (number, type(change).__name__, json.dumps(fields), features)
                database.execute("INSERT INTO changes VALUES (?, ?, ?, ?)", row)

    def settle(self, saved_to: Path) -> None:
        """Note that every change is now part of the model at `saved_to`."""
        with self._transaction() as database:
            database.execute("DELETE FROM changes")
            database.execute("DELETE FROM saved")
            database.execute("INSERT INTO saved VALUES (?)", [os.fsencode(saved_to)])

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path)) as database, database:
                yield database
        except sqlite3.Error as error:
            raise SaveError(f"Cannot use {self.path}, which holds your marks: {error}.") from error

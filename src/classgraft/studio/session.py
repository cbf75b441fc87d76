"""The model being worked on: changing it, undoing, saving and taking it up again."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import count
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from classgraft.classifier.model import Classifier
from classgraft.errors import ClassgraftError, InputError, ModelError, SaveError, notify
from classgraft.features import Embedded
from classgraft.storage.folder import check_destination, find_saved, revision
from classgraft.studio.changes import Add, Change, Mark, applied, replayed
from classgraft.studio.draft import Draft, Waiting
from classgraft.studio.revising import surveyed

#: Earlier models kept in memory. An undo past them plays the changes again.
QUICK_UNDOS = 8


class Work(NamedTuple):
    """A model, and the unsaved changes that it holds."""

    model: Classifier
    changes: tuple[Change, ...]


class Session:
    """A change counts only once it is in the draft. `work` can be read from any thread.

    `later` is the draft of the model at `destination`, and takes over at the first save.
    `waiting` lists unsaved changes that lie in other drafts, and may belong here.
    """

    def __init__(self, saved: Classifier, destination: Path, draft: Draft, later: Draft) -> None:
        self.destination = destination
        self._saved, self._draft, self._later = saved, draft, later
        self._stamp = revision(destination)
        self._earlier: deque[Work] = deque(maxlen=QUICK_UNDOS)
        self._lock = Lock()
        self._sample: Embedded | None = None
        self.waiting: list[Waiting] = []
        changes = tuple(draft.read())
        try:
            self.work = Work(replayed(saved, changes), changes)
        except ClassgraftError as error:
            raise ModelError(
                f"Your unsaved changes do not fit this model. {error} "
                f"They are in {draft.path}; delete that file to start without them."
            ) from error

    def change(self, change: Change, *, continues: bool = False) -> None:
        """One that `continues` the last change, as in a drag, is undone together with it."""
        with self._lock:
            before = self.work
            model = applied(self._surveyed(before.model, [change]), change)
            merges = continues and any(type(last) is type(change) for last in before.changes[-1:])
            kept = before.changes[:-1] if merges else before.changes
            self._draft.write(len(kept), change)
            if not merges:
                self._earlier.append(before)
            self.work = Work(model, (*kept, change))

    def survey(self, sample: Embedded) -> None:
        """Give a `sample` of the folder to the classes that were added or marked here."""
        with self._lock:
            self._sample, (model, changes) = sample, self.work
            self.work = Work(self._surveyed(model, changes), changes)

    def bring_in(self) -> None:
        """Move the changes of the first waiting draft into this one."""
        if not self.waiting:
            raise InputError("No changes are waiting.")
        model, folder, _ = self.waiting[0]
        with self._lock, closing(Draft(model, Path(folder))) as other:
            changes, kept = other.read(), self.work.changes
            work = Work(replayed(self.work.model, changes), (*kept, *changes))
            self._draft.write(len(kept), *changes)
            self.work, self.waiting = work, self.waiting[1:]
            self._earlier.clear()
            other.write(0)

    def undo(self) -> Change:
        """Take the last change back, and return it."""
        with self._lock:
            if not self.work.changes:
                raise InputError("Nothing has changed since the last save.")
            kept, undone = self.work.changes[:-1], self.work.changes[-1]
            if not self._earlier:
                self._earlier.append(Work(replayed(self._saved, kept), kept))
            self._draft.write(len(kept))
            self.work = self._earlier.pop()
            return undone

    def save(self) -> None:
        with self._lock:
            if revision(self.destination) not in (None, self._stamp):
                raise SaveError(
                    f"{self.destination} has changed since the studio opened. Start the studio "
                    "again, and then save. Your marks are kept."
                )
            model = self.work.model
            model.save(self.destination)
            self._stamp = revision(self.destination)
            for draft in {self._draft, self._later}:
                draft.settle(self.destination)
            self._saved, self._draft, self.work = model, self._later, Work(model, ())
            self._earlier.clear()

    def _surveyed(self, model: Classifier, changes: Iterable[Change]) -> Classifier:
        names = {c.name for c in changes if isinstance(c, Add | Mark)}.intersection(model.added)
        return surveyed(model, self._sample, names) if names and self._sample else model


@contextmanager
def resumed(
    model: str, folder: Path, output: Path | None, load: Callable[[str], Classifier]
) -> Iterator[Session]:
    """Open `model`, or what the studio last saved of it, with its unsaved changes."""
    with ExitStack() as stack:
        draft = later = stack.enter_context(closing(Draft(model, folder)))
        source, earlier = Path(model).expanduser(), draft.saved_to
        if earlier is not None and not find_saved(earlier):
            earlier = None
        destination = output or (source if find_saved(source) else earlier or _free_name(source))
        destination = destination.expanduser().resolve()
        check_destination(destination)
        kin = {draft.model, str(destination), str(earlier)}
        if str(destination) != draft.model:
            later = stack.enter_context(closing(Draft(str(destination), folder)))
            if destination == earlier:
                notify(f"Continuing from {destination}, where you last saved.")
                model, draft = str(destination), later
            elif find_saved(destination):
                raise SaveError(
                    f"{destination} holds a model, which Save would replace. "
                    "Open the studio on that model to go on with it, or choose another output."
                )
        session = Session(load(model), destination, draft, later)
        for other in draft.others():
            is_gone = Path(other.model).is_absolute() and not Path(other.model).exists()
            is_moved = is_gone and other.folder == str(folder.resolve())
            is_own = (other.model, other.folder) == (later.model, str(folder.resolve()))
            if (other.model in kin or is_moved) and not is_own:
                session.waiting.append(other)
        yield session


def _free_name(source: Path) -> Path:
    suffix = ".onnx" if source.suffix.lower() == ".onnx" else ""
    stem = source.stem if source.is_file() else source.resolve().name
    names = (Path(f"{stem}-studio{f'-{n}' if n > 1 else ''}{suffix}") for n in count(1))
    return next(name for name in names if not name.exists())

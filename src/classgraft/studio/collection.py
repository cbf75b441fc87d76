"""The folder's inputs, embedded in the background."""

import os
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from threading import Event, Thread

from classgraft.classifier.model import Classifier
from classgraft.errors import InputError, notify
from classgraft.features import Embedded
from classgraft.names import listing
from classgraft.readers.inputs import Item, read_inputs
from classgraft.studio.gallery import Gallery


class Collection:
    """`items` are the inputs under `root`, and `gallery` holds those that are embedded so far."""

    def __init__(self, model: Classifier, folder: Path, items: list[Item]) -> None:
        self.name, self.root, self.items = folder.name, _root(folder), items
        self.gallery = Gallery(model, len(items))
        self.done = 0
        self.failures: list[tuple[str, str]] = []
        self.error: str | None = None
        self._stopping = Event()
        self._worker: Thread | None = None

    @classmethod
    def read(cls, model: Classifier, folder: Path) -> "Collection":
        """List a folder, or a table of texts or of paths beside it. Nothing is embedded yet."""
        if model.modality is None:
            raise InputError("This model reads features, and the studio shows images or texts.")
        folder = folder.expanduser().resolve()
        root = _root(folder)
        items, outside = [], []
        real = cache(os.path.realpath)
        for item in read_inputs(folder, model.modality):
            if _is_inside(item, root, real):
                items.append(item)
            else:
                outside.append(item.name)
        if not items:
            raise InputError(
                f"Every input leads outside {root}, and the studio shows nothing from there. "
                "Open the folder that holds the files themselves."
            )
        if outside:
            notify(f"Left out, because they lead outside {root}: {listing(outside)}.")
        return cls(model, folder, items)

    @property
    def is_busy(self) -> bool:
        return self._worker is not None and self._worker.is_alive()

    def start(self, chunks: Iterable[Embedded]) -> None:
        """Take in the items' features on another thread, as `chunks` yields them."""
        self._worker = Thread(target=self._fill, args=[chunks], daemon=True)
        self._worker.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._worker is not None:
            self._worker.join()

    def item(self, row: int) -> Item:
        return self.items[self.gallery.position(row)]

    def picture(self, key: str) -> Item | None:
        """The image with this key, unless its file has since become a link that leads outside."""
        row = self.gallery.find(key)
        item = None if row is None else self.item(row)
        shown = item and isinstance(item.value, Path) and _is_inside(item, self.root)
        return item if shown else None

    def label(self, item: Item) -> str:
        """A file's name within the folder. A text from a table has none."""
        return "" if item.name == item.value else item.name.removeprefix(f"{self.root}{os.sep}")

    def _fill(self, chunks: Iterable[Embedded]) -> None:
        try:
            for chunk in chunks:
                self.gallery.extend(chunk)
                self.failures += chunk.failures
                self.done += len(chunk) + len(chunk.failures)
                if self._stopping.is_set():
                    return
        except Exception as error:  # No caller is there to catch it, so the page says it.
            self.error = str(error) or type(error).__name__


def _root(folder: Path) -> Path:
    """A table's paths start at the folder that it lies in."""
    return folder if folder.is_dir() else folder.parent


def _is_inside(item: Item, root: Path, real: Callable[[str], str] = os.path.realpath) -> bool:
    """Whether an input lies under `root` once links are followed. `real` resolves a folder."""
    if item.name == item.value:
        return True
    # Path would take seconds over a large folder.
    path = os.fspath(item.value) if isinstance(item.value, Path) else item.name
    if os.path.islink(path):  # noqa: PTH114
        path = os.path.realpath(path)
    folder = real(os.path.dirname(path))  # noqa: PTH120
    return f"{folder}{os.sep}".startswith(f"{str(root).rstrip(os.sep)}{os.sep}")

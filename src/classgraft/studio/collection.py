"""The folder's inputs, embedded in the background."""

import os
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from threading import Event, Thread

import numpy as np

from classgraft.classifier.model import Classifier
from classgraft.core.head import Array
from classgraft.errors import InputError, notify
from classgraft.features import Embedded
from classgraft.names import listing
from classgraft.readers import inputs
from classgraft.readers.folders import list_files
from classgraft.readers.inputs import Item
from classgraft.readers.tables import read_table
from classgraft.studio.gallery import Gallery


class Collection:
    """`items` are the inputs under `root`, and `gallery` holds those that are embedded so far."""

    def __init__(
        self, model: Classifier, folder: Path, items: list[Item], failures: Iterable[str] = ()
    ) -> None:
        self.name, self.root, self.items = folder.name, _root(folder), items
        self.gallery = Gallery(model, len(items))
        self.done = 0
        self.failures = list(failures)
        self.error: str | None = None
        self._query, self._hits = "", np.ones(len(items), bool)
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
        texts, failures = _texts(folder) if model.modality == "text" else ([], [])
        for item in texts or inputs.read_inputs(folder, model.modality):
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
        return cls(model, folder, items, failures)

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

    def find(self, key: str) -> Item | None:
        """The input with this key, unless its file has since become a link that leads outside."""
        row = self.gallery.find(key)
        item = None if row is None else self.item(row)
        return item if item and _is_inside(item, self.root) else None

    def label(self, item: Item) -> str:
        """A file's name within the folder. A text from a table has none."""
        return "" if item.name == item.value else item.name.removeprefix(f"{self.root}{os.sep}")

    def holding(self, query: str) -> Array:
        """The rows whose file name or text holds `query`, in any case."""
        if query != self._query:
            wanted = query.casefold()
            about = (
                f"{self.label(i)}\n{i.value if isinstance(i.value, str) else ''}"
                for i in self.items
            )
            self._query, self._hits = query, np.array([wanted in text.casefold() for text in about])
        return self.gallery.rows[self._hits]

    def _fill(self, chunks: Iterable[Embedded]) -> None:
        try:
            for chunk in chunks:
                self.gallery.extend(chunk)
                self.failures += [message for _, message in chunk.failures]
                self.done += len(chunk) + len(chunk.failures)
                if self._stopping.is_set():
                    return
        except Exception as error:  # No caller is there to catch it, so the page says it.
            self.error = str(error) or type(error).__name__


def _texts(source: Path) -> tuple[list[Item], list[str]]:
    """The texts that can be read, and why each of the others cannot."""
    if not source.is_dir():
        table = read_table(source, inputs.INPUT_HEADINGS["text"])
        cells = table.cells(inputs.input_column(table, "text"))
        empty = [f"{table.place(row)} is empty." for row, cell in enumerate(cells) if not cell]
        return [inputs.as_item(cell, "text", row) for row, cell in enumerate(cells) if cell], empty
    items, failures = [], []
    for file in list_files(source, "text"):
        try:
            items.append(inputs.document_item(file))
        except InputError as error:
            failures.append(str(error))
    return items, failures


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

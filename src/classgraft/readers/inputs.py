"""What users pass as inputs: paths, folders, tables, images, texts and feature arrays."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from classgraft import limits
from classgraft.errors import InputError
from classgraft.names import listing
from classgraft.readers.files import STANDARD_INPUT, as_path, decode, read_bytes
from classgraft.readers.folders import Modality, list_files
from classgraft.readers.tables import TABLE_SUFFIXES, Table, read_table

if TYPE_CHECKING:
    from PIL.Image import Image

# Headings of the column that holds the inputs, the likeliest first.
INPUT_HEADINGS = {
    "image": (
        *("path", "imagepath", "filepath", "imgpath", "image", "file", "filename", "imagefile"),
        *("imagename", "img", "photo", "picture", "input", "paths", "images", "files"),
    ),
    "text": (
        *("text", "sentence", "utterance", "message", "query", "question", "input", "content"),
        *("body", "review", "comment", "document", "texts"),
    ),
}


@dataclass(frozen=True, slots=True)
class Item:
    """One input. `value` is an image file, an image in memory, or a text."""

    name: str
    value: "Path | Image | str"


def read_inputs(inputs: Any, modality: Modality) -> list[Item]:
    """Return the inputs in order, with folders and tables expanded. No image is decoded."""
    values = as_list(inputs)
    sources = names_sources(values, modality)
    items = []
    for position, value in enumerate(values):
        if isinstance(value, os.PathLike) or (sources and isinstance(value, str)):
            items += _read_source(value, modality, position, alone=len(values) == 1)
        else:
            items.append(as_item(value, modality, position))
    return items


def read_features(source: Any) -> np.ndarray:
    """Return finite floats, shape (inputs, features), from an array-like or a .npy file."""
    what = "The feature array"
    if isinstance(source, str | os.PathLike):
        what, source = os.fspath(source), _load_array(as_path(source))
    elif hasattr(source, "toarray"):  # SciPy's sparse matrices.
        source = source.toarray()
    elif hasattr(source, "detach"):  # Tensors, on any device and in any precision.
        source = source.detach().cpu()
        source = source.float() if source.element_size() < 4 else source
    try:
        features = np.asarray(source)
        if features.dtype.kind not in "fiubO":
            raise ValueError(f"it holds {features.dtype}")
        if features.dtype not in (np.float32, np.float64):
            features = features.astype(np.float32 if features.itemsize < 4 else np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{what} must be rows of numbers, all of one length ({error}). "
            "This model takes features, not images or texts."
        ) from error
    if features.ndim != 2 or not features.shape[1]:
        raise InputError(
            f"{what} has shape {features.shape}, not (inputs, features). "
            "For a single input, pass features[None]."
        )
    finite = np.isfinite(features).all(axis=1)
    if not finite.all():
        raise InputError(f"{what} has NaN or infinity in row {finite.argmin()}. Mend or drop it.")
    return features


def as_list(values: Any) -> list[Any]:
    """Return the members of any collection or generator, or else the one value."""
    if hasattr(values, "columns") or isinstance(values, Mapping):
        raise InputError(f"Got a whole {type(values).__name__}. Pass one column of it, or a list.")
    if isinstance(values, str | bytes | os.PathLike) or not isinstance(values, Iterable):
        return [values]
    return list(values)


def names_sources(values: list[Any], modality: Modality) -> bool:
    return True


def as_item(value: Any, modality: Modality, position: int) -> Item:
    """Return exactly one input: here a string is a text or an image file, never a table."""
    if isinstance(value, Item):
        return value
    if modality == "text":
        if isinstance(value, os.PathLike):
            return document_item(os.fspath(value))
        if isinstance(value, str):
            return _text_item(str(value), f"Text {position + 1}")
        raise InputError(f"Input {position + 1} is {value!r:.60}, not a text. Mend or drop it.")
    if isinstance(value, str | os.PathLike):
        return Item(os.fspath(value), as_path(value))
    from PIL.Image import Image

    if isinstance(value, Image):
        return Item(str(getattr(value, "filename", "") or f"image {position + 1}"), value)
    raise InputError(
        f"Input {position + 1} is of type {type(value).__name__}. This model takes paths and "
        "PIL images; Image.fromarray makes one from pixels."
    )


def folder_items(folder: Path, modality: Modality) -> list[Item]:
    files = list_files(folder, modality)
    if modality == "text":
        return [document_item(file) for file in files]
    return [Item(file, Path(file)) for file in files]


def document_item(file: str) -> Item:
    text = decode(read_bytes(Path(file)), file).strip()
    return Item(file, _text_item(text, file).value)


def table_items(table: Table, path: Path, modality: Modality) -> list[Item]:
    """Return an input per row. Paths start at the table's folder."""
    column = 0 if table.is_list else table.column(INPUT_HEADINGS[modality])
    if column is None:
        raise InputError(
            f"{table.source} has the columns {listing(table.header)}. "
            f"Name the one with the inputs {INPUT_HEADINGS[modality][0]!r}."
        )
    items = []
    for row, cells in enumerate(table.rows):
        cell = cells[column]
        if modality == "text":
            items.append(_text_item(cell, f"The text in {table.place(row)}"))
        elif cell:
            items.append(Item(cell, _locate(cell, path.parent)))
        else:
            raise InputError(f"{table.place(row)} has no path. Fill it in, or delete the row.")
    return items


def exists(path: Path) -> bool:
    """Like Path.exists, which raises an error for a text too long to be a file name."""
    return os.path.exists(path)  # noqa: PTH110


def _read_source(value: Any, modality: Modality, position: int, *, alone: bool) -> list[Item]:
    path = as_path(value)
    is_table = path.suffix.lower() in TABLE_SUFFIXES
    if modality == "text" and isinstance(value, str) and not _names_file(value, alone=alone):
        return [as_item(value, modality, position)]
    if path != STANDARD_INPUT and not (value and exists(path)):
        raise InputError(f"There is no file or folder {os.fspath(value)!r}. Check the path.")
    if path.is_dir():
        items = folder_items(path, modality)
    elif is_table or modality == "text" or path == STANDARD_INPUT:
        items = table_items(read_table(path, INPUT_HEADINGS[modality]), path, modality)
    else:
        items = [as_item(value, modality, position)]
    if not items:
        raise InputError(f"{'Standard input' if value == '-' else value} holds no {modality}s.")
    return items


def _names_file(text: str, *, alone: bool) -> bool:
    """Whether a string given to a text model is a file or a folder, and not itself the text."""
    path = as_path(text)
    if text == "-":
        return alone
    if path.suffix.lower() in TABLE_SUFFIXES:
        return exists(path) or (alone and not re.search(r"\s", text))
    return bool(re.search(r"\w", text)) and (alone or "/" in text) and exists(path)


def _text_item(text: str, place: str) -> Item:
    if not text.strip():
        raise InputError(f"{place} is empty. Fill it in, or drop it.")
    limits.check_text(text, place)
    return Item(text, text)


def _locate(cell: str, folder: Path) -> Path:
    path = folder / as_path(cell)
    if "\\" in cell and not exists(path):  # The table was made on Windows.
        return folder / cell.replace("\\", "/")
    return path


def _load_array(path: Path) -> np.ndarray:
    try:
        with path.open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:  # NumPy's header parser raises many kinds of error.
        raise InputError(
            f"{path} is not a .npy file of numbers. This model takes features: "
            "save an (inputs, features) array with numpy.save."
        ) from error

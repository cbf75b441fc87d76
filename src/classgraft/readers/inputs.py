"""What users pass as inputs: paths, folders, tables, images, texts and feature arrays."""

import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from classgraft import limits
from classgraft.errors import InputError, notify
from classgraft.names import listing
from classgraft.readers.decoding import decode
from classgraft.readers.files import (
    STANDARD_INPUT,
    as_path,
    exists,
    read_bytes,
    source_name,
)
from classgraft.readers.folders import TEXT_SUFFIXES, Modality, list_files, starts_as_image
from classgraft.readers.label_studio import find_uploads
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
        *("body", "review", "comment", "document", "tweet", "texts"),
    ),
}
FEATURE_SUFFIXES = (".parquet", ".npy")
_FILE_SUFFIXES = (*TABLE_SUFFIXES, *TEXT_SUFFIXES, *FEATURE_SUFFIXES)
_LONGEST_PATH = 4096


@dataclass(frozen=True, slots=True)
class Item:
    """One input. `value` is an image file, an image in memory, or a text."""

    name: str
    value: "Path | Image | str"


def read_inputs(inputs: Any, modality: Modality) -> list[Item]:
    """Return the inputs in order, with folders and tables expanded. No image is decoded.

    To a text model a string is always a text, since it may come from anyone.
    """
    if modality == "text" and isinstance(inputs, str) and _looks_like_file(inputs):
        notify(f"{inputs!r} was taken as a text. To read a file, pass it as a pathlib.Path.")
    items = []
    for position, value in enumerate(as_list(inputs)):
        if isinstance(value, os.PathLike) or (isinstance(value, str) and modality == "image"):
            items += _read_source(value, modality)
        else:
            items.append(as_item(value, modality, position))
    return items


def from_arguments(arguments: Sequence[str], modality: Modality | None) -> list[str | Path]:
    """A command line has only strings, so make paths of those that name a text model's files."""
    is_text = modality == "text"
    return [Path(a) if is_text and _names_file(a, len(arguments)) else a for a in arguments]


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


def table_items(table: Table, column: int, path: Path, modality: Modality) -> list[Item]:
    """Return an input per row. Paths start at the table's folder, or else at the current one."""
    cells = table.filled(column, INPUT_HEADINGS[modality][0])
    if modality == "image":
        uploads = find_uploads(cells, path.parent)
        return [Item(cell, uploads.get(cell) or _locate(cell, path.parent)) for cell in cells]
    return [_text_item(cell, table.place(row)) for row, cell in enumerate(cells)]


def input_column(table: Table, modality: Modality) -> int:
    headings = INPUT_HEADINGS[modality]
    column = 0 if table.header == ("",) else table.column(headings)
    if column is None:
        raise InputError(
            f"{table.source} has the columns {listing(table.header)}. "
            f"Head the one with the inputs {headings[0]!r}."
        )
    return column


def existing_path(value: str | os.PathLike[str], advice: str) -> Path:
    path = as_path(value)
    if path != STANDARD_INPUT and not (value and exists(path)):
        raise InputError(f"There is no file or folder {os.fspath(value)!r:.300}. {advice}")
    return path


def _read_source(value: str | os.PathLike[str], modality: Modality) -> list[Item]:
    path = existing_path(value, "Check the path.")
    if path.is_dir():
        items = folder_items(path, modality)
    elif modality == "text" or path == STANDARD_INPUT or _is_table_of_paths(path):
        table = read_table(path, INPUT_HEADINGS[modality])
        items = table_items(table, input_column(table, modality), path, modality)
    else:
        items = [Item(os.fspath(value), path)]
    if not items:
        kinds = "images" if modality == "image" else "texts"
        raise InputError(f"Found no {kinds} in {source_name(path)}. Check the path.")
    return items


def _is_table_of_paths(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES and not starts_as_image(path)


def _looks_like_file(text: str) -> bool:
    return text.lower().endswith(_FILE_SUFFIXES) and " " not in text and "://" not in text


def _names_file(text: str, among: int) -> bool:
    """Whether an argument for a text model is a file or a folder, and not itself the text."""
    if text == "-" or text.startswith(("/dev/fd/", "/dev/stdin")):
        return among == 1
    if len(text) > _LONGEST_PATH or "\0" in text or not re.search(r"\w", text):
        return False
    suffix = os.path.splitext(text)[1].lower()  # noqa: PTH122  (Path is slow in bulk.)
    has_slash = "/" in text or os.sep in text
    if suffix in _FILE_SUFFIXES:
        return exists(as_path(text)) or (among == 1 and _looks_like_file(text))
    # Among other texts `tests` is a text, whatever folders there are. `tests/` is not.
    if not (among == 1 or has_slash) or not exists(path := as_path(text)):
        return False
    if among == 1 and (has_slash or suffix) and not path.is_dir():
        raise InputError(
            f"{text} is a file, but this model reads texts from .txt, .csv, .xlsx and .jsonl files."
        )
    return path.is_dir()


def _text_item(text: str, place: str) -> Item:
    if not text.strip():
        raise InputError(f"{place} is empty. Fill it in, or drop it.")
    limits.check_text(text, place)
    return Item(text, text)


def _locate(cell: str, folder: Path) -> Path:
    """Find a path from a table, which may have been written on Windows or for macOS's files."""
    path = folder / as_path(cell)
    if exists(path):
        return path
    spellings = (unicodedata.normalize(form, cell.replace("\\", "/")) for form in ("NFC", "NFD"))
    found = (start / name for name in spellings for start in (folder, Path()))
    return next(filter(exists, found), path)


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

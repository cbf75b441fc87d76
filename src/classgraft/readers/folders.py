"""Listing the files of a folder that hold images or texts."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from classgraft.errors import InputError
from classgraft.readers.files import exists

Modality = Literal["image", "text"]

IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".gif", ".bmp", ".tif"),
    *(".tiff", ".avif", ".heic", ".heif", ".hif", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2"),
}
TEXT_SUFFIXES = frozenset((".txt", ".text", ".md"))
# Labels, edits, clips and thumbnails that lie beside photos. Other unknown files are opened.
_COMPANIONS = TEXT_SUFFIXES | {".json", ".xml", ".xmp", ".aae", ".mov", ".mp4", ".thm", ".npy"}
_IMAGE_MARKS = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"WEBPVP8", b"ftyphei", b"ftypavif")
_JUNK = frozenset(
    ("__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "lost+found")
)


def list_files(folder: Path, modality: Modality) -> list[str]:
    """Return the paths of the images or texts under a folder, at any depth, sorted by name."""
    return list(_walk(os.fspath(folder), modality, frozenset()))


def list_entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """Return what a folder holds, sorted by name, less what systems and editors leave behind."""
    try:
        with os.scandir(folder) as entries:
            kept = [entry for entry in entries if not is_junk(entry.name)]
    except OSError as error:
        raise InputError(f"Cannot read the folder {folder}: {error.strerror}.") from error
    return sorted(kept, key=lambda entry: entry.name)


def is_input(entry: os.DirEntry[str], modality: Modality) -> bool:
    """Whether a file is an image, or a text. A broken one counts, so that it gets reported."""
    suffix = os.path.splitext(entry.name)[1].lower()  # noqa: PTH122  (Path is slow in bulk.)
    is_broken_link = entry.is_symlink() and not exists(entry)
    if not is_broken_link and not entry.is_file():
        return False  # Reading a pipe or a device would hang.
    if modality == "text":
        return suffix in TEXT_SUFFIXES or (not suffix and entry.name.isdecimal())
    return suffix in IMAGE_SUFFIXES or (suffix not in _COMPANIONS and starts_as_image(entry.path))


def is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link to itself.
        return False


def starts_as_image(path: str | Path) -> bool:
    try:
        with Path(path).open("rb") as file:
            start = file.read(16)
    except OSError:
        return False
    return any(mark in start for mark in _IMAGE_MARKS)


def _walk(folder: str, modality: Modality, parents: frozenset[str]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in parents:
        return
    for entry in list_entries(folder):
        if is_folder(entry):
            # A link to a folder above would bring in everything beside this one.
            if not (entry.is_symlink() and Path(real).is_relative_to(os.path.realpath(entry))):
                yield from _walk(entry.path, modality, parents | {real})
        elif is_input(entry, modality):
            yield entry.path


def is_junk(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _JUNK

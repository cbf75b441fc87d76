"""Inputs and outputs in an object store, through whichever file systems PyArrow has."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

from classgraft.backends.base import Modality
from classgraft.errors import ClassgraftError, InputError, SaveError
from classgraft.readers import folders
from classgraft.readers.inputs import Item, as_list, document_item, read_inputs

_ADDRESS = re.compile(r"(s3|gs|gcs|abfss?|hdfs|file)://")


@dataclass(frozen=True, slots=True)
class RemoteItem:
    """An image in a store. `stamp` changes when it does."""

    name: str
    filesystem: Any
    path: str
    stamp: tuple[int, int]

    def fetch(self, target: Path) -> Item:
        with _explained(self.name, InputError):
            _download(self.filesystem, self.path, target)
        return Item(self.name, target)


AnyItem: TypeAlias = Item | RemoteItem


class Address(str):
    """A string that is meant as an address, and not as a text."""


def read_items(inputs: Any, modality: Modality, *, on_ray: bool) -> Sequence[AnyItem]:
    """Like `read_inputs`, with addresses too. A text in a list is none: anyone may write it."""
    sources, may_be = (
        as_list(inputs),
        str if modality == "image" or isinstance(inputs, str) else Address,
    )
    addresses = [source for source in sources if isinstance(source, may_be) and is_address(source)]
    if not addresses:
        return read_inputs(inputs if isinstance(inputs, str) else sources, modality)
    if not on_ray:
        raise InputError(
            f"{shown(addresses[0])} is in a store. Pass --ray local too, or in Python a Cluster."
        )
    items: list[AnyItem] = []
    for source in sources:
        items += (
            _read_remote(source, modality)
            if source in addresses
            else read_inputs([source], modality)
        )
    return items


def is_address(text: str) -> bool:
    return bool(_ADDRESS.match(text))


def _read_remote(address: str, modality: Modality) -> list[AnyItem]:
    """List the images at or under an address. Texts are small, so they are read at once."""
    from pyarrow import fs

    place, scheme = shown(address), address.partition("://")[0]
    with _explained(place, InputError), TemporaryDirectory() as scratch:
        filesystem, root = fs.FileSystem.from_uri(address)
        files = [filesystem.get_file_info(root)]
        is_folder = files[0].type == fs.FileType.Directory
        if is_folder:
            listed = filesystem.get_file_info(fs.FileSelector(root, recursive=True))
            files = [file for file in listed if _is_input(file.path[len(root) :], modality)]
        items: list[AnyItem] = []
        for file in sorted(files, key=lambda file: file.path.split("/")):
            name = f"{scheme}://{file.path}"
            if file.is_file and modality == "image":
                items.append(RemoteItem(name, filesystem, file.path, (file.size, file.mtime_ns)))
            elif file.is_file:
                copy = Path(scratch, f"input{PurePosixPath(file.path).suffix}")
                _download(filesystem, file.path, copy)
                if is_folder:
                    items.append(Item(name, document_item(str(copy)).value))
                else:
                    items += read_inputs(copy, modality)
    if not items:
        raise InputError(f"Found no {modality}s at {place}. Check the address.")
    return items


def upload(path: Path, address: str) -> None:
    from pyarrow import fs

    with _explained(shown(address), SaveError):
        # A store shows an object only once it is whole. A move would be a copy, which S3 caps.
        store, target = fs.FileSystem.from_uri(address)
        fs.copy_files(str(path.absolute()), target, destination_filesystem=store)


def shown(address: str) -> str:
    """An address may carry keys, before its host or in its query."""
    if not is_address(address):
        return address
    return re.sub(r"://[^/]*:.*@", "://", address.partition("?")[0])


def _is_input(path: str, modality: Modality) -> bool:
    suffixes = folders.IMAGE_SUFFIXES if modality == "image" else folders.TEXT_SUFFIXES
    inner = PurePosixPath(path)
    return inner.suffix.lower() in suffixes and not any(map(folders.is_junk, inner.parts))


def _download(filesystem: Any, path: str, target: Path) -> None:
    with filesystem.open_input_stream(path, compression=None) as source, target.open("wb") as sink:
        shutil.copyfileobj(source, sink, 2**24)


@contextmanager
def _explained(name: str, kind: type[ClassgraftError]) -> Iterator[None]:
    from pyarrow import ArrowException

    try:
        yield
    except OSError as error:
        raise kind(f"Cannot reach {name}: {error}") from error
    except ArrowException:  # Its message repeats the address, keys and all.
        raise kind(f"{name} is not an address that PyArrow can open. Check its form.") from None

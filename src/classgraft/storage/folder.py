"""Saves and opens a model folder, or an ONNX file with its folder beside it."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from safetensors import SafetensorError
from safetensors.numpy import load, save

from classgraft import backends
from classgraft.backends.base import Backend
from classgraft.core.head import Head
from classgraft.errors import ModelError, SaveError
from classgraft.outputs import replacing
from classgraft.readers.files import exists
from classgraft.storage import journal
from classgraft.storage.format import Snapshot, decode, encode
from classgraft.storage.manifest import (
    MANIFEST,
    STATE,
    check_files,
    damaged,
    digest,
    own_files,
    read_manifest,
    write_manifest,
)


def find_saved(path: Path) -> Path | None:
    """Return the folder that holds classgraft's state for `path`, if there is one."""
    if _is_onnx(path) and _beside(path).is_dir() and path.is_file():
        path = _beside(path) / digest(path)[:16]
    marks = (MANIFEST, STATE, journal.PENDING)
    return path if any(exists(path / name) for name in marks) else None


def open_saved(folder: Path, device: str | None) -> tuple[Backend, Snapshot]:
    try:
        # Most readers meet no writer, and may have no right to make a lock.
        if not (folder / journal.PENDING).exists():
            try:
                return _read(folder, device)
            except (ModelError, OSError):
                if not os.access(folder, os.W_OK):
                    raise
        with journal.settled(folder):
            return _read(folder, device)
    except OSError as error:
        raise ModelError(f"Cannot read the model in {folder}: {error.strerror}.") from error


def check_destination(path: Path) -> None:
    if not _is_onnx(path):
        journal.check_destination(path)
    elif path.exists() and not find_saved(path):
        raise SaveError(f"{path} exists, and classgraft did not save it. Choose another name.")


def save_model(path: Path, backend: Backend, head: Head, snapshot: Snapshot, card: str) -> None:
    """Write `backend` with `head` in place of its own, and the snapshot and card beside it."""
    check_destination(path)
    if _is_onnx(path) and backend.family != "onnx":
        raise SaveError(
            f"{path} names an ONNX file, and this model is not one. "
            "Save it to a folder, and use export for ONNX."
        )
    names = snapshot.state.catalog.names

    def write(staging: Path, folder: Path) -> None:
        try:
            settings = backend.write(staging, head, names)
        except SafetensorError as error:
            raise OSError(str(error)) from error
        document, arrays = encode(snapshot)
        # The backbone's own text tower may be a path, which moves with the folder.
        if backend.backbone and document["encoder"] == backend.backbone.text_tower:
            document["encoder"] = None
        (staging / STATE).write_bytes(save(arrays))
        card_name = _free_card_name(folder)
        (staging / card_name).write_text(card, encoding="utf-8")
        write_manifest(
            staging, {"family": backend.family, "backend": settings, **document}, card_name
        )

    if not _is_onnx(path):
        journal.replace_model(path, lambda staging: write(staging, path))
        return

    # The state is filed under the graph's digest before the graph is swapped in, so whichever
    # graph a kill leaves, its own state is there.
    beside = _beside(path)
    with replacing(path) as temporary:
        draft = temporary.with_name(f"{temporary.name}.folder")
        draft.mkdir()
        try:
            write(draft, draft)
            shutil.copyfile(next(draft.glob("*.onnx")), temporary)
            folder = beside / digest(temporary)[:16]
            journal.replace_model(folder, lambda staging: _copy_into(draft, staging))
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        earlier = find_saved(path)
    if earlier not in (None, folder):
        _discard(earlier)


def _read(folder: Path, device: str | None) -> tuple[Backend, Snapshot]:
    manifest = read_manifest(folder)
    try:
        check_files(folder, manifest)
        content = (folder / STATE).read_bytes()
        if hashlib.sha256(content).hexdigest() != manifest["state_sha256"]:
            raise damaged(folder, f"{STATE} is not the file that was saved")
        snapshot = decode(manifest, load(content))
        catalog = snapshot.state.catalog
        known_names: Sequence[str] = catalog.names[: catalog.n_known]
        backend = backends.reopen(
            folder.absolute(),
            manifest["family"],
            manifest["backend"],
            known_names,
            snapshot.known,
            device=device,
        )
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        raise damaged(folder, f"{MANIFEST} does not fit the model ({error})") from error
    if manifest["encoder"] is None and backend.backbone:
        catalog = replace(catalog, encoder=str(backend.backbone.text_tower))
        snapshot = replace(snapshot, state=replace(snapshot.state, catalog=catalog))
    return backend, snapshot


def _free_card_name(folder: Path) -> str:
    """README.md, unless the user has made that their own."""
    ours = own_files(folder)
    names = (f"README-{number}.md" if number > 1 else "README.md" for number in count(1))
    return next(name for name in names if name in ours or not (folder / name).exists())


def _is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx" and not path.is_dir()


def _beside(path: Path) -> Path:
    return path.with_name(f"{path.name}.classgraft")


def _copy_into(source: Path, target: Path) -> None:
    shutil.copytree(source, target, dirs_exist_ok=True)


def _discard(folder: Path) -> None:
    with suppress(OSError, ModelError):
        for name in [*own_files(folder), MANIFEST, journal.LOCK]:
            (folder / name).unlink(missing_ok=True)
        folder.rmdir()

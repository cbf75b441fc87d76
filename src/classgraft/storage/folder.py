"""Saves and opens a model folder, or a model in one file with its folder beside it."""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError
from safetensors.numpy import load, save

from classgraft import backends
from classgraft.backends import hub
from classgraft.backends.base import Backend
from classgraft.backends.families import SUFFIXES
from classgraft.core.head import Head
from classgraft.errors import ModelError, SaveError, notify
from classgraft.outputs import MANIFEST, beside, seal
from classgraft.readers.files import exists
from classgraft.storage import journal
from classgraft.storage.adoption import adopted
from classgraft.storage.format import Snapshot, decode, encode
from classgraft.storage.manifest import (
    STATE,
    changed_files,
    checksums,
    damaged,
    digest,
    model_files,
    own_files,
    read_manifest,
    write_manifest,
)

#: Where a model keeps an encoder that no hub holds. No hub id starts with a dot.
_ENCODER = "./encoder"


@dataclass(frozen=True, eq=False)
class History:
    """What a classifier, and every one made from it, has read and written.

    `lineage` is saved, so it is the same in each model that goes back to one first `load` or `fit`.
    """

    source: Path | None = None
    lineage: str = field(default_factory=lambda: secrets.token_hex(8))
    revisions: dict[Path, set[str]] = field(default_factory=dict)
    #: Whether the source's own files held an edit, which the classifier took over.
    is_edited: bool = False


class Saved(NamedTuple):
    backend: Backend
    snapshot: Snapshot
    history: History


def find_saved(path: Path) -> Path | None:
    """Return the folder that holds classgraft's state for `path`, if there is one."""
    if _is_one_file(path) and beside(path).is_dir() and path.is_file():
        states = [manifest.parent for manifest in beside(path).glob(f"[!.]*/{MANIFEST}")]
        path = beside(path) / digest(path)[:16]
        if states and not path.exists():  # The graph has been edited.
            path = max(states, key=os.path.getmtime)
    marks = (MANIFEST, STATE, journal.PENDING)
    return path if any(exists(path / name) for name in marks) else None


def open_saved(path: Path, device: str | None) -> Saved | None:
    """Return the model that classgraft saved at `path`, if it saved one."""
    try:
        if not (folder := find_saved(path)):
            return None
        # Most readers meet no writer, and may have no right to make a lock.
        if not (folder / journal.PENDING).exists():
            try:
                return _read(path, folder, device)
            except (ModelError, OSError):
                if not os.access(folder, os.W_OK):
                    raise
        with journal.settled(beside(path)) if _is_one_file(path) else nullcontext():
            folder = find_saved(path) or folder
            with journal.settled(folder):
                return _read(path, folder, device)
    except OSError as error:
        raise ModelError(f"Cannot read the model in {path}: {error.strerror}.") from error


def revision(path: Path) -> str | None:
    """Changes whenever the model at `path` is saved or edited."""
    folder = find_saved(path)
    if not (folder and (folder / MANIFEST).exists()):
        return None
    manifest = read_manifest(folder)
    return _revision(manifest, checksums(_files(path, folder, manifest)))


def check_destination(path: Path) -> None:
    if not _is_one_file(path):
        journal.check_destination(path)
    elif path.exists() and not find_saved(path):
        raise SaveError(f"{path} exists, and classgraft did not save it. Choose another name.")


def save_model(
    path: Path, backend: Backend, head: Head, snapshot: Snapshot, card: str, history: History
) -> None:
    """Write `backend` with `head` in place of its own, and the snapshot and card beside it."""
    check_destination(path)
    if _is_one_file(path) and path.suffix.lower() not in backend.suffixes:
        kind = "an ONNX" if path.suffix.lower() == ".onnx" else f"a {path.suffix}"
        places = " or ".join(["a folder", *(f"a {own} file" for own in backend.suffixes[:1])])
        raise SaveError(
            f"{path} names {kind} file, and this model is not one. "
            f"Save it to {places}, and use export for ONNX."
        )
    state = snapshot.state

    def write(staging: Path) -> None:
        suffix = path.suffix.lower() if _is_one_file(path) else ""
        settings = backends.write_model(backend, staging, head, state.catalog.classes, suffix)
        document, arrays = encode(snapshot)
        # The backbone's own text tower may be a path, which moves with the folder.
        if backend.backbone and document["encoder"] == backend.backbone.text_tower:
            document["encoder"] = None
        elif Path(document["encoder"]).is_absolute():
            # A graph's state moves at each save, and a loaded model must still find its encoder.
            home = staging.parent if _is_one_file(path) else staging
            _copy_encoder(Path(document["encoder"]), home / _ENCODER)
            document["encoder"] = _ENCODER
        (staging / STATE).write_bytes(save(arrays))
        card_name = _free_card_name(find_saved(path) or path)
        (staging / card_name).write_text(card, encoding="utf-8")
        about = {"lineage": history.lineage, "family": backend.family, "backend": settings}
        manifest = write_manifest(staging, about | document, card_name)
        written = _revision(manifest, manifest["checksums"])
        history.revisions.setdefault(path.resolve(), set()).add(written)

    replace_model = _replace_graph if _is_one_file(path) else journal.replace_model
    # A single file is written before it is checked, and writing adds a revision.
    was_seen = bool(history.revisions.get(path.resolve()))
    try:
        replace_model(path, write, lambda: _check_nothing_is_lost(path, history, was_seen))
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise SaveError(f"Cannot save to {path}: {cause}.") from error
    if state.holds_inputs:
        private = beside(path) if _is_one_file(path) else path / STATE
        advice = "leave that out" if _is_one_file(path) else f"leave out that and {MANIFEST}"
        advice = "use export" if backend.loader == "classgraft" else advice
        notify(f"{private} holds features of your inputs. To publish the model, {advice}.")


def _check_nothing_is_lost(path: Path, history: History, was_seen: bool) -> None:
    """Refuse to write over work that was done on this model elsewhere."""
    folder, seen = find_saved(path), history.revisions.get(path.resolve(), set())
    if not (folder and (folder / MANIFEST).exists()):
        return
    manifest = read_manifest(folder)
    is_related = path.resolve() == history.source or manifest.get("lineage") == history.lineage
    is_users_graph = _is_one_file(path) and folder.name != digest(path)[:16]
    if not (is_users_graph or (was_seen and is_related)):
        return
    if revision(path) in seen:
        # Copying a folder of release 0.1 hides an edit from the dates, so look closer.
        is_checked = "checksums" in manifest or history.is_edited
        if is_checked or not _read(path, folder, "cpu", closely=True).history.is_edited:
            return
        os.utime(folder / MANIFEST, (0, 0))
    raise SaveError(
        f"{path} was saved or edited by someone else since this model was read, and saving would "
        "undo that. Load it again and repeat your change, or save to another place."
    )


def _replace_graph(path: Path, write: Callable[[Path], None], check: Callable[[], None]) -> None:
    """File the state under the graph's digest first, so that whichever a kill leaves has one."""
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with journal.scratch(target.parent) as scratch:
        draft, graph = scratch / "draft", scratch / "graph"
        draft.mkdir()
        write(draft)
        shutil.copyfile(draft / _name_inside(path), graph)
        seal(graph, target, graph.stat().st_mode)
        beside(path).mkdir(exist_ok=True)
        with journal.settled(beside(path)):
            check()
            earlier, folder = find_saved(path), beside(path) / digest(graph)[:16]
            if earlier and not folder.exists():
                # The new state replaces a copy of the old, and so keeps its files' modes.
                Path(shutil.copytree(earlier, scratch / "copy")).rename(folder)
            journal.replace_model(folder, lambda staging: _move_into(draft, staging))
            if (scratch / _ENCODER).exists():
                with suppress(FileNotFoundError):
                    (beside(path) / _ENCODER).rename(scratch / "earlier")
                (scratch / _ENCODER).rename(beside(path) / _ENCODER)
            graph.replace(target)
            for stale in set(beside(path).glob("[!.]*")) - {folder}:
                _discard(stale)


def _copy_encoder(source: Path, target: Path) -> None:
    # A manifest of release 0.1 can name any folder, or one that is not on this machine.
    if any(path.suffix in hub.CHECKPOINT_SUFFIXES for path in hub.model_files(source)):
        hub.copy_model(source, target)


def _files(path: Path, folder: Path, manifest: dict[str, Any]) -> dict[str, Path]:
    return model_files(folder, manifest) | (
        {_name_inside(path): path} if _is_one_file(path) else {}
    )


def _revision(manifest: dict[str, Any], now: dict[str, int]) -> str:
    return hashlib.sha256(json.dumps([manifest, now], sort_keys=True).encode()).hexdigest()


def _read(path: Path, folder: Path, device: str | None, *, closely: bool = False) -> Saved:
    manifest = read_manifest(folder)
    try:
        files = _files(path, folder, manifest)
        now = checksums(files)
        changed = list(files) if closely else changed_files(folder, manifest, files, now)
        if not (folder / STATE).is_file():
            raise damaged(folder, f"{STATE} is missing")
        content = (folder / STATE).read_bytes()
        if hashlib.sha256(content).hexdigest() != manifest["state_sha256"]:
            raise damaged(folder, f"{STATE} is not the file that was saved")
        snapshot = decode(manifest, load(content))
        catalog = snapshot.state.catalog
        backend = backends.reopen(
            path,
            manifest["family"],
            manifest["backend"],
            catalog.names[: catalog.n_known],
            snapshot.known,
            device=device,
        )
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        raise damaged(folder, f"{MANIFEST} does not fit the model ({error})") from error
    if manifest["encoder"] is None and backend.backbone:
        catalog = replace(catalog, encoder=str(backend.backbone.text_tower))
    elif manifest["encoder"] == _ENCODER:
        home = beside(path) if _is_one_file(path) else folder
        catalog = replace(catalog, encoder=str(home.resolve() / _ENCODER))
    snapshot = replace(snapshot, state=replace(snapshot.state, catalog=catalog))

    history = History(path.resolve(), revisions={path.resolve(): {_revision(manifest, now)}})
    history = replace(history, lineage=manifest.get("lineage", history.lineage))
    edit = None
    if changed:
        # They also differ while another writer is moving its files in.
        if (folder / journal.PENDING).exists() or read_manifest(folder) != manifest:
            raise ModelError(f"{path} is being saved. Load it again.")
        edit = adopted(path, backend, snapshot, changed, certain="checksums" in manifest)
    return Saved(*(edit or (backend, snapshot)), replace(history, is_edited=bool(edit)))


def _free_card_name(folder: Path) -> str:
    """README.md, unless the user has made that their own."""
    ours = own_files(folder)
    names = (f"README-{number}.md" if number > 1 else "README.md" for number in count(1))
    return next(name for name in names if name in ours or not (folder / name).exists())


def _is_one_file(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


def _name_inside(path: Path) -> str:
    return f"model{path.suffix.lower()}"


def _move_into(source: Path, target: Path) -> None:
    shutil.copytree(source, target, copy_function=shutil.move, dirs_exist_ok=True)


def _discard(folder: Path) -> None:
    with suppress(OSError, ModelError):
        for name in [*own_files(folder), MANIFEST, journal.LOCK]:
            (folder / name).unlink(missing_ok=True)
        folder.rmdir()

"""Replaces the model in a folder so that no kill, full disk or second writer leaves half of one.

The new files are written aside, and one rename to PENDING commits them. They then move into
place, the manifest last. Whoever finds PENDING next finishes the move. The user's own files in
the folder are never moved or copied.
"""

import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from classgraft.errors import ModelError, SaveError
from classgraft.names import listing
from classgraft.outputs import MANIFEST, seal
from classgraft.readers.folders import is_junk
from classgraft.storage.manifest import own_files, read_manifest

LOCK = ".classgraft-lock"
STAGING = ".classgraft-staging"
PENDING = ".classgraft-pending"


def check_destination(folder: Path) -> None:
    """Refuse anything but a new folder, one with only hidden files, or a model we can read."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise SaveError(f"{folder} is a file, and a model is saved as a folder. Choose another.")
    names = {path.name for path in folder.iterdir()}
    if PENDING in names:
        return
    if MANIFEST in names:
        try:
            read_manifest(folder)
        except ModelError as error:
            raise SaveError(f"Nothing was saved over {folder}. {error}") from error
    # A writer that filled an empty folder just now has brought its manifest by now.
    elif (others := sorted(n for n in names if not is_junk(n))) and not (
        folder / MANIFEST
    ).exists():
        raise SaveError(
            f"{folder} holds {listing(others, most=3)}, and is not a model that classgraft "
            "saved. Choose a new or empty folder."
        )


def replace_model(
    folder: Path, write: Callable[[Path], None], check: Callable[[], None] = lambda: None
) -> None:
    """Put in `folder` what `write` leaves in the empty folder that it is given.

    `check` may refuse to replace what is there, while no other writer can change it.
    """
    if not folder.exists() and _create(folder, write):
        return
    check_destination(folder)
    _sweep(folder.absolute().parent)
    with settled(folder):
        check()
        with _staged(folder, folder, write) as staging:
            ours = own_files(folder)
            files = read_manifest(staging)["files"]
            if theirs := [name for name in files if name not in ours and (folder / name).exists()]:
                raise SaveError(
                    f"Saving would overwrite your own {listing(theirs)} in {folder}. "
                    "Move that away, or choose another folder."
                )
            staging.rename(folder / PENDING)
            _finish(folder)


@contextmanager
def settled(folder: Path) -> Iterator[None]:
    """Keep other writers out of `folder`, after finishing any save that was cut short."""
    from filelock import FileLock

    with FileLock(folder / LOCK):
        _finish(folder)
        yield


@contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    """Yield a private folder. Its lock tells the next save whether it was left by a kill."""
    from filelock import FileLock

    _sweep(parent)
    folder = parent / f"{STAGING}-{secrets.token_hex(4)}"
    try:
        with FileLock(folder.with_suffix(".lock")):
            folder.mkdir(mode=0o700)
            yield folder
    finally:
        _clear(folder)


def _sweep(parent: Path) -> None:
    from filelock import FileLock

    for folder in {path.with_suffix("") for path in parent.glob(f"{STAGING}*")}:
        with suppress(OSError):  # Its writer is alive, or is another user.
            with FileLock(folder.with_suffix(".lock"), timeout=0):
                pass
            _clear(folder)


def _clear(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        folder.with_suffix(".lock").unlink()


def _create(folder: Path, write: Callable[[Path], None]) -> bool:
    """Make a new folder in one rename. False if another writer made it first."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with _staged(folder.parent, folder, write) as staging:
        try:
            staging.rename(folder)
        except OSError:
            if folder.exists():
                return False
            raise
    return True


@contextmanager
def _staged(parent: Path, folder: Path, write: Callable[[Path], None]) -> Iterator[Path]:
    with scratch(parent) as private:
        staging = private / "model"
        staging.mkdir()
        write(staging)
        for path in filter(Path.is_file, staging.rglob("*")):
            # safetensors writes for the owner alone, which a serving account could not read.
            seal(path, folder / path.relative_to(staging), staging.stat().st_mode & 0o666)
        yield staging


def _finish(folder: Path) -> None:
    pending = folder / PENDING
    if (pending / MANIFEST).exists():
        new = set(read_manifest(pending)["files"])
        waiting = {name for name in new if (pending / name).exists()}
        # Old files go first. The model's own library would load old weights under a new
        # config without a word, but it does notice a missing file.
        for name in own_files(folder) - (new - waiting):
            if (folder / name).parent.resolve().is_relative_to(folder.resolve()):
                (folder / name).unlink(missing_ok=True)
                if "/" in name:
                    with suppress(OSError):
                        (folder / name).parent.rmdir()
        for name in [*sorted(waiting), MANIFEST]:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (pending / name).replace(folder / name)
    shutil.rmtree(pending, ignore_errors=True)

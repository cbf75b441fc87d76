"""classgraft.json: the format version, the settings, and which files in a folder are the model."""

import hashlib
import json
import zlib
from functools import lru_cache
from pathlib import Path, PureWindowsPath
from typing import Any

from classgraft.errors import ModelError
from classgraft.outputs import MANIFEST
from classgraft.storage.format import VERSION

STATE = "classgraft.safetensors"
_TEXT = (".json", ".txt", ".codes", ".jinja")


def damaged(folder: Path, cause: object) -> ModelError:
    return ModelError(f"The model in {folder} is damaged: {cause}. Restore it, or make it again.")


def digest(path: Path) -> str:
    """A save asks for a graph's digest several times, so that of a large file is remembered."""
    now = path.stat()
    # A small file could be read and changed again within one tick of the clock.
    take = _digest if now.st_size > 2**24 else _digest.__wrapped__
    return take(path, (now.st_ino, now.st_size, now.st_mtime_ns, now.st_ctime_ns))


@lru_cache(maxsize=8)
def _digest(path: Path, stamp: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_manifest(folder: Path, document: dict[str, Any], card: str) -> dict[str, Any]:
    """List every file that is in `folder` now, and describe the model."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    manifest = {
        "format": VERSION,
        "files": {path.relative_to(folder).as_posix(): path.stat().st_size for path in files},
        "state_sha256": digest(folder / STATE),
        "card": {"file": card, "sha256": digest(folder / card)},
        **document,
    }
    manifest["checksums"] = checksums(model_files(folder, manifest))
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n", encoding="utf-8")
    return manifest


def read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        version, files = manifest["format"], manifest.get("files")
        if version > VERSION:
            raise ModelError(
                f"{folder} was saved in format {version} by a later classgraft, and this one "
                f"reads format {VERSION}. Upgrade classgraft."
            )
        for name in files:
            if ".." in PureWindowsPath(name).parts or PureWindowsPath(name).anchor:
                raise damaged(folder, f"{MANIFEST} names {name!r}, which is outside the folder")
    except FileNotFoundError:
        raise damaged(folder, f"{MANIFEST} is missing") from None
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(folder, f"{MANIFEST} cannot be read ({error})") from error
    return manifest


def model_files(folder: Path, manifest: dict[str, Any]) -> dict[str, Path]:
    """The files that a library wrote, and that its user may write again."""
    ours = (STATE, manifest["card"]["file"])
    return {name: folder / name for name in manifest["files"] if name not in ours}


def checksums(files: dict[str, Path]) -> dict[str, int]:
    """A CRC-32 of each file that is there. Every load takes them, so SHA-256 is too slow."""
    return {name: _checksum(path) for name, path in files.items() if path.is_file()}


def _checksum(path: Path) -> int:
    if path.suffix in _TEXT:  # Version control may change its line ends.
        return zlib.crc32(path.read_bytes().replace(b"\r\n", b"\n"))
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def changed_files(
    folder: Path, manifest: dict[str, Any], files: dict[str, Path], now: dict[str, int]
) -> list[str]:
    """Those of `files`, with the checksums `now`, that may not be as they were saved."""
    for name in files.keys() - now.keys():
        raise damaged(folder, f"{name} is missing")
    if "checksums" in manifest:
        return [name for name in files if now[name] != manifest["checksums"][name]]
    # Release 0.1 kept only sizes. It wrote the manifest last, and a copy takes a moment.
    saved_at = (folder / MANIFEST).stat().st_mtime + 1
    return [
        name
        for name, path in files.items()
        if path.stat().st_mtime > saved_at
        or (path.suffix not in _TEXT and path.stat().st_size != manifest["files"][name])
    ]


def own_files(folder: Path) -> set[str]:
    """The files of the saved model. A card that the user has written in is theirs."""
    if not (folder / MANIFEST).exists():
        return set()
    manifest = read_manifest(folder)
    files, card = set(manifest["files"]), manifest["card"]
    if card["file"] in files and (folder / card["file"]).is_file():
        if digest(folder / card["file"]) == card["sha256"]:
            return files
        files.remove(card["file"])
    return files

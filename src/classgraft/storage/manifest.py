"""classgraft.json: the format version, the settings, and which files in a folder are the model."""

import hashlib
import json
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from classgraft.errors import ModelError
from classgraft.storage.format import VERSION

MANIFEST = "classgraft.json"
STATE = "classgraft.safetensors"


def damaged(folder: Path, cause: object) -> ModelError:
    return ModelError(f"The model in {folder} is damaged: {cause}. Restore it, or make it again.")


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_manifest(folder: Path, document: dict[str, Any], card: str) -> None:
    """List every file that is in `folder` now, and describe the model."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    manifest = {
        "format": VERSION,
        "files": {path.relative_to(folder).as_posix(): path.stat().st_size for path in files},
        "state_sha256": digest(folder / STATE),
        "card": {"file": card, "sha256": digest(folder / card)},
        **document,
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n", encoding="utf-8")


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


def check_files(folder: Path, manifest: dict[str, Any]) -> None:
    """Check what is quick to check. The backbone's weights are checked when they load."""
    for name, size in manifest["files"].items():
        path = folder / name
        if name == manifest["card"]["file"]:
            continue
        if not path.is_file():
            raise damaged(folder, f"{name} is missing")
        # Version control may change the line ends of text, and so its size.
        if PurePosixPath(name).suffix not in (".json", ".txt") and path.stat().st_size != size:
            raise damaged(folder, f"{name} has {path.stat().st_size:,} bytes, not {size:,}")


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

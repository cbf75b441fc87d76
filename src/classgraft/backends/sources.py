"""Finding a model's files, in a folder or on the Hugging Face Hub."""

import atexit
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from classgraft.errors import ClassgraftError, ModelError

CHECKPOINT_SUFFIXES = (".pth", ".pt", ".bin", ".ckpt", ".tar", ".safetensors")
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
_SMALL_FILES = ["*.json", "*.txt", "*.model"]
_OTHER_RUNTIMES = ["onnx/*", "openvino/*", "coreml/*"]


@dataclass(frozen=True)
class Source:
    """A model folder, or a hub repository whose weights are fetched when they are needed."""

    config: dict[str, Any]
    local: Path | None = None
    hub_id: str | None = None
    #: Whether the hub's cache holds weights already.
    is_cached: bool = False

    @property
    def origin(self) -> str:
        return self.hub_id or self.folder.name

    @property
    def address(self) -> str:
        """What finds this model again: its hub id or its full path."""
        return self.hub_id or str(self.folder)

    @property
    def folder(self) -> Path:
        return self.local or _download(self.hub_id, self.is_cached)


def locate(source: str | os.PathLike[str]) -> Source:
    """Read the config of a folder or a hub id. It downloads no weights."""
    name = os.fspath(source).removeprefix("local-dir:").removeprefix("hf-hub:")
    path = Path(name).expanduser()
    if name and path.is_dir():
        return Source(_read_config(path), local=path.resolve())
    if path.is_file():
        raise ModelError(f"{name} is a file. Give a model folder or a hub id.")
    looks_local = (
        not isinstance(source, str)
        or path.is_absolute()
        or name.startswith((".", "~"))
        or path.suffix in (*CHECKPOINT_SUFFIXES, ".onnx")
    )
    if looks_local:
        raise ModelError(f"There is no model at {name}. Check the path.")
    return _locate_on_hub(name)


@cache
def _locate_on_hub(name: str) -> Source:
    from huggingface_hub import hf_hub_download

    # timm's own names, such as resnet50.a1_in1k, leave out the owner.
    hub_id = f"timm/{name}" if "/" not in name and "." in name else name
    repository, _, revision = hub_id.partition("@")
    try:
        config = hf_hub_download(repository, "config.json", revision=revision or None)
    except Exception as error:
        advice = "Check the name, the connection and, for a private model, the login."
        if "/" not in hub_id:
            advice = "A hub id looks like timm/resnet50.a1_in1k."
        raise ModelError(
            f"Cannot find the model {name!r}. It is not a folder here, and the Hugging Face Hub "
            f"did not supply it. {advice}"
        ) from error
    folder = Path(config).parent
    is_cached = any(path for weights in _WEIGHTS for path in folder.glob(weights))
    return Source(_read_config(folder), hub_id=hub_id, is_cached=is_cached)


@cache
def _download(hub_id: str, is_cached: bool) -> Path:
    from huggingface_hub import snapshot_download
    from tqdm import tqdm

    class NoBar(tqdm):
        def __init__(self, *arguments: Any, **settings: Any) -> None:
            settings.pop("name", None)
            super().__init__(*arguments, **settings | {"disable": True})

    repository, _, revision = hub_id.partition("@")
    for weights in _WEIGHTS:
        with explained(f"Cannot download {hub_id}"):
            folder = Path(
                snapshot_download(
                    repository,
                    revision=revision or None,
                    allow_patterns=[*_SMALL_FILES, weights, f"[0-9]_*/{weights}"],
                    ignore_patterns=_OTHER_RUNTIMES,
                    tqdm_class=NoBar if is_cached else None,
                )
            )
        if any(folder.glob(weights)):
            return folder
    raise ModelError(f"{hub_id} has no PyTorch weights. Choose a model that has.")


def _read_config(folder: Path) -> dict[str, Any]:
    if not (folder / "config.json").is_file():
        raise ModelError(
            f"{folder} has no config.json, so it is not a timm or transformers model. "
            "For a checkpoint or an ONNX model, name the file itself."
        )
    return read_json(folder / "config.json")


def read_json(path: Path) -> Any:
    with explained(f"Cannot read {path}"):
        return json.loads(path.read_bytes())


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")


def inside(folder: Path, name: str) -> Path:
    """Return the path that a model's own file names, which must not lead out of its folder."""
    if Path(name).anchor or ".." in Path(name.replace("\\", "/")).parts:
        raise ModelError(f"{folder} refers to {name!r}, which lies outside it. It was not opened.")
    return folder / name


def scratch_folder() -> Path:
    """Return an empty folder that lasts until the process ends."""
    folder = tempfile.mkdtemp(prefix="classgraft-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


@contextmanager
def explained(what: str) -> Iterator[None]:
    """Turn whatever a library raises about a model into a short ModelError."""
    try:
        yield
    except ClassgraftError:
        raise
    except Exception as error:
        reason = " ".join(str(error).split())[:240] or type(error).__name__
        raise ModelError(f"{what}: {reason}") from error

"""Finding a model's files, in a folder or on the Hugging Face Hub."""

import atexit
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from classgraft import progress
from classgraft.errors import ClassgraftError, ModelError

CHECKPOINT_SUFFIXES = (".pth", ".pt", ".bin", ".ckpt", ".tar", ".safetensors")
_WEIGHTS = (
    "model*.safetensors",
    "pytorch_model*.bin",
    "adapter_model.safetensors",
    "adapter_model.bin",
)
#: A static embedding has only the second, and an adapter only the third.
_CONFIGS = ("config.json", "modules.json", "adapter_config.json")
#: Configs, and the vocabulary of any tokenizer that transformers has.
_SMALL_FILES = ("*.json", "*.txt", "*.model", "*.codes", "*.spm", "*.tokenizer", "*.jinja")
# Libraries fall back on defaults where these are missing, and then compute something else.
_SETTINGS = (
    *(*_CONFIGS, "tokenizer_config.json", "*processor_config.json"),
    *("*sentence_*.json", "*[0-9]_*/*config.json"),
)
_NOT_THE_MODEL = ["onnx/*", "openvino/*", "coreml/*", "*checkpoint*/*"]


@dataclass(frozen=True)
class ModelFiles:
    """A model folder, or a hub repository whose weights are fetched when they are needed."""

    config: dict[str, Any]
    local: Path | None = None
    hub_id: str | None = None
    #: What the hub id stood for when it was looked up. Every file comes from this commit.
    commit: str | None = None
    #: Whether the hub's cache holds weights already.
    is_cached: bool = False

    @property
    def origin(self) -> str:
        return self.hub_id or self.folder.name

    @property
    def is_timm(self) -> bool:
        return "architecture" in self.config and "model_type" not in self.config

    @property
    def address(self) -> str:
        """What finds this model again: its hub id or its full path."""
        return self.hub_id or str(self.folder)

    @property
    def pinned(self) -> str:
        """What finds these very files again: `repository@commit`, or the full path."""
        return f"{self.hub_id.partition('@')[0]}@{self.commit}" if self.hub_id else self.address

    @property
    def folder(self) -> Path:
        return self.local or _download(self.pinned, self.is_cached)

    def has(self, name: str) -> bool:
        """Say whether the model has a small file. Cached weights mean that no hub is asked."""
        if self.local:
            return (self.local / name).is_file()
        from huggingface_hub import hf_hub_download

        repository, _, commit = self.pinned.partition("@")
        with suppress(Exception):
            hf_hub_download(repository, name, revision=commit, local_files_only=self.is_cached)
            return True
        return False


def locate(source: str | os.PathLike[str]) -> ModelFiles:
    """Read the config of a folder, or of a hub id that may end in `@revision`, but no weights."""
    name = os.fspath(source).removeprefix("local-dir:").removeprefix("hf-hub:")
    path = Path(name).expanduser()
    if name and path.is_dir():
        return ModelFiles(_read_config(path), local=path.resolve())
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
def _locate_on_hub(name: str) -> ModelFiles:
    from huggingface_hub import errors, hf_hub_download

    repository, at, revision = name.partition("@")
    # timm's own names, such as resnet50.a1_in1k, leave out the owner.
    if "/" not in repository and "." in repository:
        repository = f"timm/{repository}"
    for config in _CONFIGS:
        try:
            folder = Path(hf_hub_download(repository, config, revision=revision or None)).parent
        except Exception as error:
            cause = error
            if not isinstance(error, errors.EntryNotFoundError):
                break
        else:
            is_cached = any(path for weights in _WEIGHTS for path in folder.glob(weights))
            hub_id = repository + at + revision
            return ModelFiles(_read_config(folder), None, hub_id, folder.name, is_cached)
    if isinstance(cause, errors.GatedRepoError):
        raise ModelError(
            f"{repository} is a gated model. Accept its terms on its Hugging Face page, "
            "then log in with `hf auth login`."
        ) from cause
    if isinstance(cause, errors.RevisionNotFoundError):
        raise ModelError(f"{repository} has no revision {revision!r}. Choose another.") from cause
    advice = "Check the name, the connection and, for a private model, the login."
    if "/" not in repository:
        advice = "A hub id looks like timm/resnet50.a1_in1k."
    raise ModelError(
        f"Cannot find the model {name!r}. It is not a folder here, and the Hugging Face Hub "
        f"did not supply it. {advice}"
    ) from cause


@cache
def _download(pinned: str, is_cached: bool) -> Path:
    from huggingface_hub import errors, snapshot_download
    from tqdm import tqdm

    class NoBar(tqdm):
        def __init__(self, *arguments: Any, **settings: Any) -> None:
            settings.pop("name", None)
            super().__init__(*arguments, **settings | {"disable": True})

    repository, _, commit = pinned.partition("@")
    fetch = partial(
        snapshot_download,
        repository,
        revision=commit,
        ignore_patterns=_NOT_THE_MODEL,
        tqdm_class=NoBar if is_cached else None,
    )
    title = f"{'Opening' if is_cached else 'Downloading'} {repository}"
    with explained(f"Cannot download {repository}"), progress.task(title, 0):
        for weights in _WEIGHTS:
            layers = [weights, f"*[0-9]_*/{weights}"]
            try:
                folder = Path(fetch(allow_patterns=[*_SMALL_FILES, *layers]))
            except errors.LocalEntryNotFoundError:
                # Offline. The model's own library caches only the files that it reads.
                folder = Path(fetch(allow_patterns=[*_SETTINGS, *layers]))
            if any(path for pattern in layers for path in folder.glob(pattern)):
                return folder
    raise ModelError(f"{repository} has no PyTorch weights. Choose a model that has.")


def model_files(folder: Path) -> list[Path]:
    """Return a folder's weights, configs and vocabularies, with those of its numbered modules."""
    patterns = (*_SMALL_FILES, "*.safetensors", *_WEIGHTS)
    return sorted({p for n in patterns for p in [*folder.glob(n), *folder.glob(f"*[0-9]_*/{n}")]})


def copy_model(source: Path, target: Path) -> None:
    for path in model_files(source):
        copied = target / path.relative_to(source)
        copied.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copied)


def _read_config(folder: Path) -> dict[str, Any]:
    if not any((folder / name).is_file() for name in _CONFIGS):
        raise ModelError(
            f"{folder} has no config.json, so it is not a timm or transformers model. "
            "For a checkpoint or an ONNX model, name the file itself."
        )
    return read_json(folder / "config.json") if (folder / "config.json").is_file() else {}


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

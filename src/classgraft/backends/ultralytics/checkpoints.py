"""Reading and writing Ultralytics' .pt files, which are pickles of whole models.

Allowing the library's classes would not make unpickling safe, as some of their constructors
evaluate text. So a file is first read into inert records. Its layers are then made from those
without calling a constructor, and nothing callable but a layer is left among their attributes.
"""

import copy
import importlib
import logging
import os
import pathlib
import pickle
import sys
import zipfile
from contextlib import suppress
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import nn, serialization

from classgraft.backends.hub import explained, scratch_folder
from classgraft.errors import require

_LAYERS = (
    *("torch.nn.modules.", "torchvision.models.", "torchvision.ops.misc."),
    *("ultralytics.nn.modules.", "ultralytics.nn.tasks.", "torchvision.transforms.transforms."),
)
_PLAIN_OBJECTS = (
    *("torchvision.transforms.transforms.Compose", "torchvision.transforms.transforms.ToTensor"),
    *("ultralytics.data.augment.CenterCrop", "ultralytics.data.augment.ToTensor"),
    "ultralytics.utils.IterableSimpleNamespace",
)
_LOSSES = ("ultralytics.utils.loss.", "ultralytics.utils.tal.")
_INTERPOLATION = "torchvision.transforms.functional.InterpolationMode"
_READABLE = (*_LAYERS, *_PLAIN_OBJECTS, *_LOSSES, _INTERPOLATION, "pathlib.", "builtins.getattr")
_DATA = (str, bytes, int, float, type(None), np.generic, torch.Tensor, torch.dtype, torch.device)
#: What only resumes a run, and no longer fits once the head changes.
_OF_A_RUN = ("ema", "optimizer", "scaler", "updates", "best_fitness", "stopper")


def library() -> Any:
    """Import ultralytics, which would otherwise look up hosts and write its settings file."""
    if "ultralytics" not in sys.modules:
        quiet = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false"}
        quiet["YOLO_CONFIG_DIR"] = str(scratch_folder())
        level = logging.root.manager.disable
        logging.disable(logging.WARNING)
        try:
            # It also changes the environment, and how NumPy prints.
            with mock.patch.dict(os.environ, quiet), np.printoptions():
                require("ultralytics", "ultralytics")
        finally:
            logging.disable(level)
    return sys.modules["ultralytics"]


def is_checkpoint(path: pathlib.Path) -> bool:
    """Say whether a file is a pickle that names Ultralytics' layers, without importing those."""
    with suppress(Exception), zipfile.ZipFile(path) as archive:
        name = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
        return b"cultralytics.nn." in archive.open(name).read(2**20)
    return False


def read_checkpoint(path: pathlib.Path) -> dict[str, Any]:
    """Return the file's entries. `model` is the module that Ultralytics would run, in its dtype."""
    library()
    with explained(f"{path} is damaged, or holds code that classgraft will not run"):
        content = _built(_records(path), {})
        model = content.get("ema") or content["model"]
        if not isinstance(model, nn.Module) or content.get("modelopt"):
            raise ValueError("it has no model, or a quantized one.")
    return finished(content, model)


def finished(checkpoint: dict[str, Any], model: nn.Module) -> dict[str, Any]:
    """Return the entries of a checkpoint whose training is over, with `model` as its model."""
    model = copy.copy(model)
    for name in ("args", "pt_path", "criterion"):  # Ultralytics sets these anew.
        vars(model).pop(name, None)
    return checkpoint | dict.fromkeys(_OF_A_RUN) | {"model": model.eval(), "epoch": -1}


def of_live(source: Any) -> dict[str, Any]:
    """Return the checkpoint of a YOLO object or of its module, with a copy of the model."""
    model = source.model if hasattr(source, "ckpt") else source
    entries = dict(getattr(source, "ckpt", None) or {})
    entries["train_args"] = entries.get("train_args") or dict(getattr(model, "args", {}))
    return finished(entries, copy.deepcopy(model).cpu())


def write_checkpoint(checkpoint: dict[str, Any], model: nn.Module, path: pathlib.Path) -> None:
    """Write `checkpoint` with `model` in place of its own."""
    with path.open("wb") as file:
        serialization.save(finished(checkpoint, model), file)


def as_yolo(checkpoint: dict[str, Any], model: nn.Module) -> Any:
    """Return the library's own object, which it makes only from a file."""
    path = scratch_folder() / "model.pt"
    write_checkpoint(checkpoint, model, path)
    return library().YOLO(path)


class _Record:
    """What a pickle asked for: to call `name` with `arguments`, and give the result `state`."""

    name: str
    arguments: tuple[Any, ...] = ()

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _records(path: pathlib.Path) -> Any:
    scalar = np.float64(0).__reduce__()[0]
    numbers: dict[str, Any] = {f"numpy.{c}.multiarray.scalar": scalar for c in ("core", "_core")}
    numbers["numpy.dtype"] = np.dtype
    # Whatever else the process has allowed, it must not be called here.
    allowed = serialization.get_safe_globals()
    serialization.clear_safe_globals()
    try:
        stand_ins: list[Any] = [type(np.dtype(kind)) for kind in ("f4", "f8", "i8")]
        for name in serialization.get_unsafe_globals_in_checkpoint(path):
            today = name.replace("ultralytics.yolo.", "ultralytics.")
            if not (name in numbers or today.startswith(_READABLE)):
                raise ValueError(f"it calls {name}.")
            stand_ins.append((numbers.get(name) or type("", (_Record,), {"name": today}), name))
        with serialization.safe_globals(stand_ins):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:  # Its text advises to load the file unsafely.
        raise ValueError("it calls for more than layers and plain data.") from error
    finally:
        serialization.add_safe_globals(allowed)


def _built(value: Any, made: dict[int, Any]) -> Any:
    """Turn records into objects. `made` holds those that are done, as layers may be shared."""
    if isinstance(value, _DATA) or id(value) in made:
        return made.get(id(value), value)
    if isinstance(value, dict):
        items = {_built(key, made): _built(item, made) for key, item in value.items()}
        return made.setdefault(id(value), type(value)(items))
    if isinstance(value, list | tuple | set):
        return made.setdefault(id(value), type(value)([_built(item, made) for item in value]))
    if not isinstance(value, _Record):
        raise ValueError(f"it refers to {getattr(value, 'name', value)}.")
    name, arguments = value.name, value.arguments
    if name.startswith(_LOSSES):
        return None
    if name.startswith("pathlib."):
        return pathlib.Path(*arguments)
    if name == _INTERPOLATION:
        return _named(name)(*arguments)
    if name == "builtins.getattr" and getattr(arguments[0], "name", None) == _INTERPOLATION:
        return _named(_INTERPOLATION)[arguments[1]]
    if name == "builtins.getattr" and arguments[1] in ("forward", "forward_fuse"):
        return getattr(_built(arguments[0], made), arguments[1])  # A fused layer's own method.
    kind: Any = _named(name) if name.startswith(_LAYERS) or name in _PLAIN_OBJECTS else None
    is_layer = isinstance(kind, type) and issubclass(kind, nn.Module)
    if arguments or not (is_layer or name in _PLAIN_OBJECTS):
        raise ValueError(f"it calls {name}.")
    made[id(value)] = built = kind.__new__(kind)
    state = _built(getattr(value, "state", {}), made)
    (built.__setstate__ if is_layer else vars(built).update)(state)
    return built


def _named(name: str) -> Any:
    module, _, member = name.rpartition(".")
    return getattr(importlib.import_module(module), member)

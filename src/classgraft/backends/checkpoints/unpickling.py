"""Reading a checkpoint as data. PyTorch's weights-only reader does it, so no code runs."""

import argparse
import copy
import datetime
import sys
import zipfile
from _compat_pickle import IMPORT_MAPPING
from collections import OrderedDict
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from classgraft.backends.hub import explained
from classgraft.errors import ModelError

#: torch.save writes some of these modules by their names in Python 2.
_STANDARD = {*sys.stdlib_module_names, *IMPORT_MAPPING}
#: Containers of the standard library. Any other of its names may act when it is called.
_CONTAINERS = ("collections.defaultdict", "functools.partial", "types.SimpleNamespace")


class _Partial:
    """A `functools.partial`, as Hydra puts among the settings. Its state is a tuple."""

    def __setstate__(self, state: Any) -> None:
        self.keywords = state[2]

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self.keywords, memo)


def read_content(path: Path) -> tuple[Any, list[str]]:
    """Return what a file holds, and the classes whose objects were read as plain dicts."""
    if path.suffix.lower() == ".safetensors":
        with explained(f"Cannot read {path}"):
            return load_file(path), []
    plain, made = _plain_data(), list[tuple[str, Any]]()
    try:
        is_zip = zipfile.is_zipfile(path)
        named = torch.serialization.get_unsafe_globals_in_checkpoint(path) if is_zip else []
        stand_ins = {name: _stand_in(name, made) for name in {*named, "numpy.ndarray"} - set(plain)}
        allowed: list[Any] = [(value, name) for name, value in (plain | stand_ins).items()]
        with torch.serialization.safe_globals(allowed):
            content = torch.load(path, map_location="cpu", weights_only=True)
        for fields in (value for _, value in made if isinstance(value, dict)):
            attributes, fields.__dict__ = vars(fields), {}
            fields.update(attributes)
        if named:  # A function or class that the settings only mention becomes its name.
            content = copy.deepcopy(content, {id(kind): name for name, kind in stand_ins.items()})
    except Exception as error:
        raise ModelError(
            f"{path} is not a checkpoint of weights and settings: it is damaged, another kind of "
            "file, or a pickle whose code classgraft will not run. If you trust it, load it "
            "yourself and pass the model to cg.load."
        ) from error
    return content, sorted({name for name, _ in made})


def _plain_data() -> dict[str, Any]:
    """Return what is safe to build as itself, by the name that a pickle has for it."""
    kinds = [argparse.Namespace, datetime.datetime, datetime.date, datetime.timedelta, range, slice]
    kinds += [np.dtype, *(type(np.dtype(code)) for code in "?bBhHiIlLqQefdUSO")]
    plain: dict[str, Any] = {f"{kind.__module__}.{kind.__name__}": kind for kind in kinds}
    for module in ("pathlib", "pathlib._local"):
        for kind in (PurePosixPath, PureWindowsPath):
            plain[f"{module}.{kind.__name__}"] = plain[f"{module}.{kind.__name__[4:]}"] = kind
    for module in ("numpy.core.multiarray", "numpy._core.multiarray"):
        plain[f"{module}.scalar"] = np.float64(0).__reduce__()[0]
        plain[f"{module}._reconstruct"] = lambda *_: np.empty(0)
    # A file may fill an array, but not call its constructor, which can read bytes as pointers.
    # No pickle can spell a name with a line break.
    return plain | {"\n": np.ndarray, "\n\n": _Partial}


def _stand_in(name: str, made: list[tuple[str, Any]]) -> type:
    """Return a class whose objects are dicts, which take the items and fields of the real ones."""

    def new(kind: type, *arguments: Any) -> Any:
        is_standard = name.partition(".")[0] in _STANDARD and name not in _CONTAINERS
        is_class = name in _CONTAINERS or name.rpartition(".")[2].lstrip("_")[:1].isupper()
        if is_standard or not is_class:
            raise ValueError(f"The file calls {name}.")
        made.append((name, _Partial() if name == "functools.partial" else OrderedDict()))
        return made[-1][1]

    return type("StandIn", (), {"__new__": new})

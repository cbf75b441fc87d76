"""Where a checkpoint keeps its weights, settings and class names, and writing it back."""

import argparse
import copy
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from classgraft.backends.checkpoints.unpickling import read_content
from classgraft.backends.hub import explained
from classgraft.backends.pytorch.backbone import write_state
from classgraft.backends.pytorch.heads import State
from classgraft.errors import ModelError, notify
from classgraft.names import listing
from classgraft.readers.class_names import ordered_names

# Averaged weights come first, as in timm, since they are the ones that a run reports on.
_WRAPPERS = (
    *("state_dict_ema", "model_ema", "ema_state_dict", "ema"),
    *("state_dict", "model_state_dict", "model", "net", "weights"),
)
_SETTINGS = ("args", "hyper_parameters", "config", "cfg")
_COUNTS = ("num_classes", "n_classes", "nb_classes", "num_labels")
Renaming = tuple[list[str], list[str]]


@dataclass(frozen=True)
class Checkpoint:
    content: dict[str, Any]
    #: The classes whose objects were read as plain dicts.
    flattened: list[str]

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        content, flattened = read_content(path)
        with explained(f"{path} is damaged"):
            state = next(_states(content), {})
            # A view can claim any shape, and a model would be built to that size.
            if any(torch.is_tensor(v) and v.numel() > path.stat().st_size for v in state.values()):
                raise ValueError("a tensor is larger than the file.")
        if not state:
            raise ModelError(
                f"{path} holds no state dict. If it is a whole pickled model that you trust, load "
                "it yourself and pass it to cg.load, or save its state_dict()."
            )
        return cls(content, flattened)

    @property
    def state(self) -> State:
        return next(_states(self.content))

    @property
    def settings(self) -> dict[str, Any]:
        """The options of the training script, where the checkpoint keeps them."""
        parts = (_fields(self.content.get(key)) for key in _SETTINGS)
        return {key: value for part in parts for key, value in part.items()}

    @property
    def names(self) -> list[str] | None:
        return ordered_names(self.content) or ordered_names(self.settings)

    def names_or(self, classes: Sequence[str]) -> list[str]:
        """Its names, if it has one for each row. A map from names has none for a merged row."""
        return names if (names := self.names) and len(names) == len(classes) else list(classes)

    def write(
        self, path: Path, changed: State, resized: State, kept: Sequence[int], names: Renaming
    ) -> None:
        """Write the checkpoint with `changed` tensors in its state, and new `names` for the old.

        `resized` are the head's. Other copies of the head, such as the one before averaging, and
        a loss's class weights keep their own `kept` rows.
        """
        content, own = copy.deepcopy(self.content), self.state
        prefix = os.path.commonprefix(list(changed)).rpartition(".")[0]  # noqa: RUF071
        for number, state in enumerate(_states(content)):
            for key, old in state.items():
                if number == 0 and key in changed:
                    state[key] = changed[key]
                elif (new := _counterpart(key, old, own, resized, prefix)) is not None:
                    rows = old[[min(row, len(old) - 1) for row in kept]]
                    state[key] = torch.cat([rows, new[len(kept) :].to(old.dtype)])
        count = len(own[next(iter(resized))])
        for fields in _dicts(content, set()):
            _rename(fields, count, *names)
        if self.flattened:
            notify(f"Settings of the classes {listing(self.flattened)} are saved as plain dicts.")
        if path.suffix == ".safetensors":
            write_state(content, path)
        else:
            with path.open("wb") as file:
                torch.save(content, file)


def is_class_weights(key: str, state: State, count: int) -> bool:
    """Say whether a tensor is a loss's weight for each of `count` classes, and no layer's."""
    is_layer = key.endswith(".weight") and f"{key.removesuffix('weight')}bias" in state
    return "weight" in key.rpartition(".")[2] and state[key].shape == (count,) and not is_layer


def _counterpart(
    key: str, old: torch.Tensor, own: State, resized: State, prefix: str
) -> torch.Tensor | None:
    """Return where the added rows of a tensor outside the model's own state come from."""
    for name, new in resized.items():
        if f".{key}".endswith(name.removeprefix(prefix)) and old.shape == own[name].shape:
            return new
        if key in own and is_class_weights(key, own, len(own[name])):
            return old.float().mean().expand(len(new))
    return None


def _states(content: Any) -> Iterator[State]:
    """Yield each state dict, the one to prefer first."""
    for part in _dicts(content, set()):
        if any(torch.is_tensor(v) and v.ndim > 1 and "." in str(key) for key, v in part.items()):
            yield part


def _dicts(value: Any, seen: set[int]) -> Iterator[dict[str, Any]]:
    """Yield each dict once, however often a file refers to it."""
    if (fields := _fields(value)) and id(fields) not in seen:
        seen.add(id(fields))
        yield fields
        for key in (*_WRAPPERS, *fields):
            yield from _dicts(fields.get(key), seen)


def _fields(value: Any) -> dict[str, Any]:
    value = vars(value) if isinstance(value, argparse.Namespace) else value
    return value if isinstance(value, dict) else {}


def _rename(fields: dict[str, Any], count: int, old: list[str], new: list[str]) -> None:
    """Put the `new` names and their count in place of the old ones, in the same form."""
    # A merged class stands once in a map from names, which then reads as no list of them.
    rows = {name: row for row, name in reversed([*enumerate(old)])}
    for key, member in fields.items():
        numbers = {name: row for name, row in _fields(member).items() if isinstance(row, int)}
        if key in _COUNTS and isinstance(member, int) and member == count:
            fields[key] = len(new)
        elif ordered_names(member, depth=0) != old and numbers != rows:
            continue
        elif not isinstance(member, dict):
            fields[key] = tuple(new) if isinstance(member, tuple) else new
        elif str(member.get(old[0])) == "0":
            fields[key] = {name: type(member[old[0]])(new.index(name)) for name in new}
        elif all(isinstance(name, str) for name in member.values()):
            fields[key] = {type(next(iter(member)))(row): name for row, name in enumerate(new)}

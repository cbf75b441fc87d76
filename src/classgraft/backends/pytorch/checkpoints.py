"""Reading a training checkpoint as weights only."""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from classgraft.backends.hub import explained
from classgraft.backends.pytorch.heads import State
from classgraft.errors import ModelError

# Averaged weights come first, as in timm, since they are the ones that a run reports on.
_WRAPPERS = (
    *("state_dict_ema", "model_ema", "ema_state_dict", "ema"),
    *("state_dict", "model_state_dict", "model", "net", "weights"),
)
_PREFIXES = ("module.", "_orig_mod.", "model.", "net.")


@dataclass(frozen=True)
class Checkpoint:
    state: State
    #: The options of timm's training script, where the checkpoint keeps them.
    arguments: dict[str, Any]

    @property
    def image_size(self) -> int | None:
        return (self.arguments.get("input_size") or [self.arguments.get("img_size")])[-1]


def read_checkpoint(path: Path) -> Checkpoint:
    content = _read(path)
    state = _weights(content)
    if state is None:
        raise ModelError(
            f"{path} holds no state dict. Save one with torch.save(model.state_dict())."
        )
    state.pop("n_averaged", None)
    while prefix := next((p for p in _PREFIXES if all(key.startswith(p) for key in state)), None):
        state = {key.removeprefix(prefix): tensor for key, tensor in state.items()}
    arguments = content.get("args")
    return Checkpoint(state, vars(arguments) if isinstance(arguments, argparse.Namespace) else {})


def _read(path: Path) -> Any:
    if path.suffix == ".safetensors":
        with explained(f"Cannot read {path}"):
            return load_file(path)
    # Plain data that training scripts keep beside the weights: options, and a best accuracy.
    scalar = np.float64(0).__reduce__()[0]
    harmless: list[Any] = [argparse.Namespace, scalar, (scalar, "numpy.core.multiarray.scalar")]
    harmless += [np.dtype, *(type(np.dtype(kind)) for kind in ("f4", "f8", "i8"))]
    try:
        with torch.serialization.safe_globals(harmless):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise ModelError(
            f"{path} is not a checkpoint of weights alone: it is damaged, another kind of file, "
            "or a pickle whose code classgraft will not run. If you trust it, load it yourself "
            "and pass the model to cg.load."
        ) from error


def _weights(content: Any) -> State | None:
    if not isinstance(content, dict) or not content:
        return None
    for key in _WRAPPERS:
        if state := _weights(content.get(key)):
            return state
    is_state = all(isinstance(value, torch.Tensor) for value in content.values())
    return dict(content) if is_state else None

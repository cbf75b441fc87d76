"""Building the module that a state dict fits, from a stock architecture and the state's keys.

The body must match key for key, under any one prefix. The head is whatever the other keys spell.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import nn

from classgraft.backends.checkpoints.contents import is_class_weights
from classgraft.backends.pytorch.backbone import shallow_copy
from classgraft.backends.pytorch.heads import State

#: Tensors that training keeps beside a model.
_OF_TRAINING = re.compile(r"loss|criterion|metric|n_averaged|(^|[._])acc", re.IGNORECASE)


class Fitted(NamedTuple):
    module: nn.Module
    #: The checkpoint's key for each of the module's.
    keys: dict[str, str]
    #: Whether the module is the stock architecture, with nothing replaced.
    is_stock: bool = True
    #: What the keys do not record, and had to be assumed.
    assumed: str = ""


class BodyAndHead(nn.Module):
    """A head that is kept apart from the body, as by fastai and in many Lightning modules."""

    def __init__(self, body: nn.Module, head: nn.Sequential, width: int) -> None:
        super().__init__()
        self.body, self.head, self.width = body, head, width

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        body: Any = self.body
        is_doubled = self.width == 2 * getattr(body, "num_features", 0)
        maps = body.forward_features(images) if is_doubled else body(images)
        if maps.ndim == 2:
            return self.head(maps)
        means = maps.mean((2, 3))
        # fastai's head reads the maximum beside the mean.
        is_doubled = self.width == 2 * maps.shape[1]
        return self.head(torch.cat([maps.amax((2, 3)), means], 1) if is_doubled else means)


def fit(model: nn.Module, last: str, state: State) -> Fitted:
    """Return `model`, whose last layer is called `last`, changed as `state` needs and loaded."""
    problems = []
    for body, slot in _bodies(model, last):
        try:
            fitted = _fit_body(body, slot, last, state)
        except ValueError as problem:
            problems.append(problem)
            continue
        tensors = fitted.module.state_dict()
        tensors.update({name: state[key].clone() for name, key in fitted.keys.items()})
        fitted.module.load_state_dict(tensors, assign=True)
        return fitted
    raise problems[min(1, len(problems) - 1)]


def _bodies(model: nn.Module, last: str) -> Iterator[tuple[nn.Module, str | None]]:
    """Yield the whole model, then what is left as users cut more off, with the place of the cut."""
    yield model, None
    for slot in filter(None, [last, last.rpartition(".")[0]]):
        body = shallow_copy(model)
        body.set_submodule(slot, nn.Identity())
        yield body, slot
    layers = list(model.children())
    pools = [n for n, layer in enumerate(layers) if "Adaptive" in type(layer).__name__]
    yield nn.Sequential(*layers[: pools[-1] if pools else -1]), ""


def _fit_body(body: nn.Module, slot: str | None, last: str, state: State) -> Fitted:
    own = body.state_dict()
    prefixes = _prefixes(own, state)
    prefix = prefixes[0]
    keys = {name: prefix + name for name in own if prefix + name in state}
    rest = [key for key in state if not _OF_TRAINING.search(key.removeprefix(prefix))]
    # Other copies of the model, such as the one before averaging, are left aside.
    others = tuple(other for other in prefixes[1:] if not prefix.startswith(other))
    used = {start + name for start in prefixes for name in own}
    rest = [key for key in rest if key not in used and not key.startswith(others)]
    counts = {
        len(state[key]) for key in [*rest, prefix + f"{last}.weight"] if _is_matrix(state, key)
    }
    rest = [key for key in rest if not any(is_class_weights(key, state, n) for n in counts)]
    if slot is None and not rest:
        return Fitted(body, keys)
    # A whole model may be followed by a head that reads its 1,000 logits.
    if slot is None and not state[rest[0]].shape[1:] == own[f"{last}.weight"].shape[:1] == (1000,):
        raise ValueError(f"it has no place for {rest[0]}.")

    inner = f"{prefix}{slot}."
    is_inside = all(key.startswith(inner) for key in rest)
    if not is_inside and (strays := [key for key in rest if prefix and key.startswith(prefix)]):
        raise ValueError(f"it has no place for {strays[0]}.")
    if not is_inside and (strays := [key for key in rest if key.startswith(inner)]):
        raise ValueError(f"it has {strays[0]}, and other layers beside it.")
    head, head_keys = _head(rest, state, inner if is_inside else "")
    sources = ", ".join(dict.fromkeys(key.rpartition(".")[0] for key in rest))
    layers = [layer for layer in head.modules() if isinstance(layer, nn.Linear | nn.BatchNorm1d)]
    is_deep = sum(isinstance(layer, nn.Linear) for layer in layers) > 1
    assumed = f"its head is {sources}" + ", with a ReLU after each hidden layer" * is_deep
    if slot is not None and is_inside:
        body.set_submodule(slot, head)
        keys |= {f"{slot}.{name}": key for name, key in head_keys.items()}
        return Fitted(body, keys, False, assumed * is_deep)
    module = BodyAndHead(body, head, layers[0].weight.shape[-1])  # type: ignore[arg-type]
    keys = {f"body.{name}": key for name, key in keys.items()}
    return Fitted(module, keys | {f"head.{n}": key for n, key in head_keys.items()}, False, assumed)


def _prefixes(own: State, state: State) -> list[str]:
    """Return each prefix under which `state` has all of `own`. An averaged copy comes first."""
    needed = [name for name in own if not name.endswith("num_batches_tracked")]
    first = next(iter(needed), "")
    starts = [key.removesuffix(first) for key in state if f".{key}".endswith(f".{first}")]
    faults = {
        start: [
            name
            for name in needed
            if getattr(state.get(start + name), "shape", 0) != own[name].shape
        ]
        for start in starts or [""]
    }
    if whole := [start for start, names in faults.items() if not names]:
        return sorted(whole, key=lambda start: "ema" not in start.lower())
    start = min(faults, key=lambda start: len(faults[start]))
    name = faults[start][0]
    if start + name not in state:
        raise ValueError(f"it lacks {start + name}.")
    shapes = tuple(state[start + name].shape), tuple(own[name].shape)
    raise ValueError(f"{name} is {shapes[0]} in the weights and {shapes[1]} in the architecture.")


def _head(keys: list[str], state: State, inner: str) -> tuple[nn.Module, dict[str, str]]:
    """Build the layers that `keys` spell, and return the key for each of their tensors.

    A Sequential keeps its numbers. What lay between them had no weights, so only ReLUs return.
    """
    names = list(dict.fromkeys(key.rpartition(".")[0] for key in keys))
    if not names or not _is_matrix(state, f"{names[-1]}.weight"):
        raise ValueError(
            f"its head does not end in a linear layer, but in {''.join(names[-1:]) or 'nothing'}."
        )
    if names == [inner[:-1]]:
        return _layer(names[0], state), {key.removeprefix(inner): key for key in keys}
    numbers = [name.rpartition(".")[2] for name in names]
    is_numbered = len({name.rpartition(".")[0] for name in names}) == 1
    if is_numbered and all(number.isdecimal() and len(number) < 3 for number in numbers):
        layers = dict(sorted(zip(map(int, numbers), names, strict=True)))
    else:  # Leave a gap before each linear layer.
        layers = {
            2 * n - (not _is_matrix(state, f"{name}.weight")): name
            for n, name in enumerate(names, 1)
        }
    head = nn.Sequential(
        *(
            _layer(layers[n], state) if n in layers else nn.Identity()
            for n in range(max(layers) + 1)
        )
    )
    linear = [n for n in layers if isinstance(head[n], nn.Linear)]
    for hidden, following in pairwise(linear):
        if gaps := [n for n in range(hidden, following) if n not in layers]:
            head[gaps[0]] = nn.ReLU()
    places = {name: n for n, name in layers.items()}
    return head, {f"{places[key.rpartition('.')[0]]}.{key.rpartition('.')[2]}": key for key in keys}


def _layer(name: str, state: State) -> nn.Module:
    weight = state.get(f"{name}.weight")
    if weight is not None and weight.ndim == 2:
        return nn.Linear(weight.shape[1], len(weight), f"{name}.bias" in state)
    if weight is not None and weight.ndim == 1 and f"{name}.bias" in state:
        kind = nn.BatchNorm1d if f"{name}.running_mean" in state else nn.LayerNorm
        return kind(len(weight))
    raise ValueError(f"it has no place for {name or 'the tensors beside its layers'}.")


def _is_matrix(state: State, key: str) -> bool:
    return key in state and state[key].ndim > 1

"""Running a PyTorch model as a backbone, in float32, without changing it."""

import copy
import hashlib
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from classgraft.backends.base import Backbone, Batch
from classgraft.backends.hub import explained
from classgraft.backends.preprocessing.base import Preprocessor
from classgraft.backends.preprocessing.padding import leaks_padding, without_padding
from classgraft.core.head import Array

_cudnn_settings = threading.Lock()


class Call(nn.Module):
    """Calls a model with a batch's tensors, by keyword if `names` are given, for one output."""

    def __init__(self, model: nn.Module, names: Sequence[str] = (), output: str = "logits") -> None:
        super().__init__()
        self.model, self.names, self.output = model, tuple(names), output

    def forward(self, *tensors: torch.Tensor) -> torch.Tensor:
        if self.names:
            result = self.model(**dict(zip(self.names, tensors, strict=True)))
        else:
            result = self.model(*tensors)
        if isinstance(result, dict):
            return result[self.output]
        return result[0] if isinstance(result, tuple | list) else result


#: Wraps a model, which it may change, as a module that keeps it as `.model`.
View = Callable[[nn.Module], nn.Module]


class TorchBackbone(Backbone):
    """`model` stays as it came, in its own dtype. Features come from a `view` of a copy."""

    def __init__(
        self,
        model: nn.Module,
        view: View,
        preprocessor: Preprocessor,
        origin: str,
        device: str | None,
    ) -> None:
        self.model, self.view, self.origin, self.device = model, view, origin, device
        self.use(preprocessor)
        self._device = choose_device(device)
        # Libraries map weights from their files, which may then change or stay locked.
        for tensor in itertools.chain(model.parameters(), model.buffers()):
            tensor.data = tensor.data.clone()
        with explained(f"{origin} failed on a test input"):
            self._leaks = leaks_padding(partial(forward, view(working_copy(model))), preprocessor)

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        """The digest of the weights, a dash, and the digest of everything else."""
        module = self.view(working_copy(self.model))
        tensors = [tensor for tensor in module.state_dict().values() if tensor.is_floating_point()]
        # Libraries rename and reorder tensors between releases, so only the values count.
        digests = sorted(hashlib.sha256(t.contiguous().numpy().data).digest() for t in tensors)
        layout = f"{module!r} {getattr(self.model, 'global_pool', '')}".encode()
        parts = b"".join(digests), layout + self.preprocessor.identity()
        return "-".join(hashlib.sha256(part).hexdigest()[:20] for part in parts)

    @cached_property
    def _module(self) -> nn.Module:
        return self.view(working_copy(self.model, self._device)).eval()

    def module(self) -> nn.Module:
        return self._module

    def run(self, batch: Batch) -> Array:
        run = partial(forward, self.module(), device=self._device)
        with _without_tf32() if self._device.type == "cuda" else nullcontext():
            return without_padding(run, batch) if self._leaks else run(batch)

    def tuned(self, module: nn.Module) -> "TorchBackbone":
        tuned = copy.copy(self)
        for stale in ("fingerprint", "_module"):
            vars(tuned).pop(stale, None)
        tuned.model = copy.deepcopy(self.model)
        tuned.model.load_state_dict(module.get_submodule("model").state_dict(), strict=False)
        return tuned

    def write_onnx(self, path: Path) -> None:
        from classgraft.backends.pytorch.conversion import write_features

        write_features(self.view(working_copy(self.model)).eval(), self.preprocessor, path)


def choose_device(device: str | None) -> torch.device:
    if device is None:
        if torch.cuda.is_available():
            return torch.device("cuda")
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    with explained(f"Cannot use the device {device!r}"):
        return torch.empty(0, device=device).device


@contextmanager
def _without_tf32() -> Iterator[None]:
    """cuDNN convolves in TensorFloat-32 unless it is told not to."""
    convolution = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    with _cudnn_settings:
        before, convolution.fp32_precision = convolution.fp32_precision, "ieee"
        try:
            yield
        finally:
            convolution.fp32_precision = before


def forward(module: nn.Module, batch: Batch, device: torch.device | str = "cpu") -> Array:
    # Not inference mode: models cache tensors as they run, and a copy may later be trained.
    with torch.no_grad():
        tensors = [torch.as_tensor(values, device=device) for values in batch.values()]
        return module(*tensors).cpu().contiguous().numpy()


def working_copy(model: nn.Module, device: torch.device | str = "cpu") -> nn.Module:
    """Copy a model to float32 in eval mode. Tensors that need no change are shared."""

    def cast(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(device, torch.float32 if tensor.is_floating_point() else tensor.dtype)

    return shallow_copy(model, cast).eval()


def shallow_copy(
    model: nn.Module, convert: Callable[[torch.Tensor], torch.Tensor] = lambda tensor: tensor
) -> nn.Module:
    """Copy a model's structure, so that layers can be swapped, but share its tensors' memory."""
    tensors: dict[int, Any] = {}
    for tensor in itertools.chain(model.parameters(), model.buffers()):
        values = convert(tensor.detach())
        is_parameter = isinstance(tensor, nn.Parameter)
        tensors[id(tensor)] = nn.Parameter(values, tensor.requires_grad) if is_parameter else values
    return copy.deepcopy(model, tensors)


def write_state(state: dict[str, torch.Tensor], path: Path) -> None:
    from safetensors.torch import save_file

    # safetensors refuses tied tensors, and a library that loads strictly wants every name.
    seen = set()
    tensors = {}
    for name, tensor in state.items():
        memory = tensor.untyped_storage().data_ptr()
        tensors[name] = (tensor.clone() if memory in seen else tensor).cpu().contiguous()
        seen.add(memory)
    save_file(tensors, path, metadata={"format": "pt"})

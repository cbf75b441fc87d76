"""Inputs of the known classes, drawn from an image model itself.

Noise is optimised until the model gives it a class, and until it has the statistics that the
model's batch norms remember.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from classgraft import progress
from classgraft.backends.base import Backbone
from classgraft.core.head import Array, Head

if TYPE_CHECKING:
    import torch

IMAGES, LEAST_PER_CLASS, MOST_CLASSES = 48, 2, 32
#: Operations in one pass over all images. A large network draws fewer images, or none.
USUAL_WORK, MOST_WORK = 1e11, 4e11
STEPS, RATE = 40, 0.1
#: An image is a coarse one of this side, enlarged, plus a faint one at full size.
COARSE_SIDE = 32
STATISTICS_WEIGHT = 0.0007


def draw(backbone: Backbone, head: Head) -> Array:
    """Return the features (n, features) of equally many images of each class, in class order.

    There are none unless the backbone is a PyTorch network with batch norms, of moderate size.
    """
    nothing = np.empty((0, head.width), np.float32)
    module = backbone.module() if 1 < len(head) <= MOST_CLASSES and not head.multi_label else None
    if module is None or not _norms(module):
        return nothing
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    from classgraft.backends.pytorch.backbone import shallow_copy

    [probe, *others] = backbone.preprocessor.probe().values()
    if others or probe.ndim != 4:
        return nothing
    module = shallow_copy(module).requires_grad_(False)
    with FlopCounterMode(display=False) as counter:
        module(torch.tensor(probe, device=_norms(module)[0].running_mean.device))
    work = len(head) * counter.get_total_flops() / len(probe)
    each = max(int(min(IMAGES / len(head), USUAL_WORK / (work + 1))), LEAST_PER_CLASS)
    if each * work > MOST_WORK:
        return nothing
    with torch.enable_grad():
        features = _optimised(module, probe.shape[1:], head, each)
    return features if np.isfinite(features).all() else nothing


def _norms(module: "torch.nn.Module") -> list[Any]:
    from torch.nn import BatchNorm2d

    return [m for m in module.modules() if isinstance(m, BatchNorm2d) and m.track_running_stats]


def _optimised(module: "torch.nn.Module", shape: tuple[int, ...], head: Head, each: int) -> Array:
    import torch
    from torch.nn import functional

    gaps: list[torch.Tensor] = []

    def measure(norm: Any, inputs: tuple[torch.Tensor, ...]) -> None:
        mean = inputs[0].mean(dim=(0, 2, 3))
        variance = inputs[0].square().mean(dim=(0, 2, 3)) - mean.square()
        gaps.append((mean - norm.running_mean).norm() + (variance - norm.running_var).norm())

    for norm in _norms(module):
        norm.register_forward_pre_hook(measure)
    tensor = _norms(module)[0].running_mean.new_tensor
    weights, bias, random = tensor(head.weights), tensor(head.bias), np.random.default_rng(0)
    labels = tensor(np.arange(len(head)).repeat(each)).long()
    coarse, fine = (
        tensor(size * random.standard_normal((len(labels), *sides), np.float32)).requires_grad_()
        for size, sides in [(0.5, (shape[0], COARSE_SIDE, COARSE_SIDE)), (0.1, shape)]
    )
    groups: list[Any] = [{"params": [coarse]}, {"params": [fine], "lr": RATE / 4}]
    optimiser = torch.optim.Adam(groups, RATE, betas=(0.5, 0.9))

    def features() -> torch.Tensor:
        gaps.clear()
        images = functional.interpolate(coarse, shape[1:], mode="bilinear") + fine
        # An image that must work wherever it lies cannot rest on a trick of a few pixels.
        images = images.roll([int(random.integers(-s // 8, s // 8 + 1)) for s in shape[1:]], (2, 3))
        images = images.flip(3) if random.random() < 0.5 else images
        return module(images.contiguous(memory_format=torch.channels_last))

    with progress.task("Drawing the known classes", STEPS) as advance:
        for _ in range(STEPS):
            loss = functional.cross_entropy(features() @ weights.T + bias, labels)
            optimiser.zero_grad()
            (loss + STATISTICS_WEIGHT * sum(gaps)).backward()
            optimiser.step()
            advance(1)
    return features().numpy(force=True)

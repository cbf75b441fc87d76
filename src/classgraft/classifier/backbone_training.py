"""Fine-tuning of the backbone together with the added rows (section 3.2 of the paper)."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from classgraft import progress
from classgraft.backends.base import Backbone
from classgraft.core.head import Array, Head, Transform
from classgraft.core.paper.descent import BATCH, descend
from classgraft.core.paper.fine_tuning import PAPER_RATE, RowTrainer, fine_tune
from classgraft.errors import InputError, ModelError
from classgraft.readers.images import open_image
from classgraft.readers.inputs import Item

if TYPE_CHECKING:
    import torch

#: The backbone's steps are dear, so it stops here, and the rows finish on its features alone.
BACKBONE_EPOCHS = 15


def tune_backbone(
    backbone: Backbone,
    transform: Transform,
    head: Head,
    n_known: int,
    items: Sequence[Item],
    labels: Array,
    *,
    lr: float | None = None,
    seed: int = 0,
) -> tuple["torch.nn.Module", Head]:
    """Return a copy of the backbone's module, trained on the backbone's device, and its head.

    `labels` (len(items),) numbers all classes. The known rows stay as they are, but their scores
    move with the features. Without `lr`, the backbone trains at the paper's rate and the rows at
    one that suits the features.
    """
    import torch

    original = backbone.module()
    if original is None or backbone.modality != "image":
        raise ModelError("Only a PyTorch image model can be tuned. Refine without tune_backbone.")
    if not len(items):
        raise InputError("Tuning the backbone needs labelled images. Pass at least one.")
    device = next(original.parameters()).device
    # It stays in eval mode: a handful of images would ruin batch normalisation's statistics.
    module = copy.deepcopy(original).requires_grad_(True)

    def features_of(batch: Array) -> "torch.Tensor":
        chosen = (items[index] for index in batch)
        arrays = backbone.prepare([open_image(item.value, name=item.name) for item in chosen])
        tensors = (torch.tensor(array, device=device) for array in arrays.values())
        return _transformed(module(*tensors), transform)

    batches = np.split(np.arange(len(items)), range(BATCH, len(items), BATCH))

    @torch.no_grad()
    def all_features() -> Array:
        return np.concatenate([features_of(batch).numpy(force=True) for batch in batches])

    trainer = RowTrainer(head, n_known, all_features(), labels, lr)
    optimiser = torch.optim.RAdam(module.parameters(), lr=lr or PAPER_RATE)

    def step(batch: Array) -> float:
        features = features_of(batch)
        values = features.numpy(force=True)
        features.backward(features.new_tensor(trainer.feature_gradient(values, labels[batch])))
        optimiser.step()
        optimiser.zero_grad()
        advance(1)
        return trainer.step(values, labels[batch])

    steps = BACKBONE_EPOCHS * len(batches)
    with torch.enable_grad(), progress.task("Tuning the backbone", steps) as advance:
        descend(step, labels, seed, BACKBONE_EPOCHS)
    head = trainer.trained_head()
    return module, fine_tune(head, n_known, all_features(), labels, lr=lr, seed=seed)


def _transformed(features: "torch.Tensor", transform: Transform) -> "torch.Tensor":
    """`Transform`, with a gradient."""
    import torch

    if transform.root:
        # The root's slope is infinite at zero, where many rectified features lie.
        features = features.sign() * features.abs().clamp_min(1e-12).sqrt()
    return torch.nn.functional.normalize(features, dim=-1) if transform.unit_length else features

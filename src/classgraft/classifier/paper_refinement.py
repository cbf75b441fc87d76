"""The paper's refinement: gradient steps on the added rows and, if asked, on the backbone."""

from dataclasses import replace

import numpy as np

from classgraft.backends.base import Backend
from classgraft.classifier import backbone_training
from classgraft.core import paper
from classgraft.core.head import Array, Head
from classgraft.errors import InputError, notify
from classgraft.evidence import marking
from classgraft.evidence.state import State
from classgraft.features.embedder import Embedder, Inputs, items_for


def fine_tuned(
    backend: Backend,
    state: State,
    embedder: Embedder,
    head: Head,
    inputs: Inputs,
    rows: Array,
    *,
    lr: float | None,
    seed: int,
    tune_backbone: bool,
) -> tuple[Backend, State, Embedder]:
    """Train from `head`, which holds every class. `rows` are the classes of `inputs`."""
    n_known = state.catalog.n_known
    if not (rows >= n_known).any():
        raise InputError("Fine-tuning needs an example of an added class, and none was given.")
    if tune_backbone:
        inputs = items = items_for("Tuning the backbone", inputs)
    examples = embedder.embed_all(inputs)
    features = state.transform(examples.features)
    if tune_backbone:
        module, head = backbone_training.tune_backbone(
            embedder.reader, state.transform, head, n_known, items, rows, lr=lr, seed=seed
        )
        backend = backend.with_tuned_backbone(module)
        embedder, state = replace(embedder, backbone=backend.backbone), state.on_another_backbone()
        examples = embedder.embed_all(inputs)
        _report_drift(backend.head, features, state.transform(examples.features))
    else:
        head = paper.fine_tune(head, n_known, features, rows, lr=lr, seed=seed)

    state = marking.with_examples(state, embedder, examples, rows, multi_label=head.multi_label)
    tuned = np.column_stack([head.weights[n_known:], head.bias[n_known:]]).astype(np.float64)
    recipes = (replace(r, tuned=row) for r, row in zip(state.recipes, tuned, strict=True))
    return backend, replace(state, recipes=tuple(recipes)), embedder


def _report_drift(known: Head, features_before: Array, features_after: Array) -> None:
    before, after = known.logits(features_before), known.logits(features_after)
    change = np.abs(after - before)
    flipped = np.count_nonzero(before.argmax(axis=1) != after.argmax(axis=1))
    notify(
        f"Tuning the backbone changed the known classes' logits on the examples by "
        f"{change.mean():.3g} on average and {change.max():.3g} at most. The best known class "
        f"changed for {flipped} of {len(before)}. Evaluate against the earlier model to see more."
    )

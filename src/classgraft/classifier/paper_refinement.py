"""The paper's refinement: gradient steps on the added rows and, if asked, on the backbone."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from classgraft.backends.base import Backend
from classgraft.classifier import backbone_training
from classgraft.core import paper
from classgraft.core.decision import Side
from classgraft.core.head import Array, Head
from classgraft.errors import InputError, notify
from classgraft.evidence import lineage, marking
from classgraft.evidence.state import State
from classgraft.features.embedder import Embedder, Inputs, items_for


def fine_tuned(
    backend: Backend,
    state: State,
    embedder: Embedder,
    head: Head,
    inputs: Inputs,
    labels: Sequence[str],
    *,
    lr: float | None,
    seed: int,
    tune_backbone: bool,
) -> tuple[Backend, State, Embedder]:
    """Train the added rows of `head`, which holds every output, except that of "unknown"."""
    catalog = state.catalog
    if tune_backbone:
        if state.regulars:
            raise InputError('Tuning the backbone would void "unknown". Remove that class first.')
        inputs = items = items_for("Tuning the backbone", inputs)
    examples = embedder.embed_all(inputs)
    features = state.transform(examples.features)
    rows = lineage.rows_for(catalog, backend.head, features, labels)

    is_trained = catalog.sides[catalog.served] != Side.UNKNOWN
    trained = np.array(catalog.served)[is_trained]
    if not np.isin(rows, trained).all():
        raise InputError('Fine-tuning takes no examples of "unknown", or of a class that is gone.')
    if not (rows >= catalog.n_known).any():
        raise InputError("Fine-tuning needs an example of an added class, and none was given.")
    head = replace(head, weights=head.weights[is_trained], bias=head.bias[is_trained])
    n_known, places = int(np.sum(trained < catalog.n_known)), np.searchsorted(trained, rows)
    if tune_backbone:
        module, head = backbone_training.tune_backbone(
            embedder.reader, state.transform, head, n_known, items, places, lr=lr, seed=seed
        )
        backend = backend.with_tuned_backbone(module)
        embedder, state = replace(embedder, backbone=backend.backbone), state.on_another_backbone()
        examples = embedder.embed_all(inputs)
        _report_drift(backend.head, features, state.transform(examples.features))
    else:
        head = paper.fine_tune(head, n_known, features, places, lr=lr, seed=seed)

    state = marking.with_examples(state, embedder, examples, rows, multi_label=head.multi_label)
    lines = np.column_stack([head.weights, head.bias]).astype(np.float64)
    tuned = dict(zip(trained.tolist(), lines, strict=True))
    recipes = (
        replace(recipe, tuned=tuned.get(row, recipe.tuned))
        for row, recipe in enumerate(state.recipes, catalog.n_known)
    )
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

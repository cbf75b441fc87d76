"""Takes over what was changed in a saved model's own files, with the evidence that still holds."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from classgraft.backends.base import Backend
from classgraft.backends.saved import SavedBackbone, SavedBackend
from classgraft.core.head import Array, Head
from classgraft.errors import ClassgraftError, ModelError
from classgraft.evidence.synthesis import Synthesis
from classgraft.names import listing, unique_names
from classgraft.outputs import MANIFEST, beside
from classgraft.storage.format import Snapshot
from classgraft.storage.manifest import STATE, damaged


def adopted(
    path: Path, backend: Backend, saved: Snapshot, files: list[str], *, certain: bool
) -> tuple[Backend, Snapshot] | None:
    """Return the model that the files at `path` hold now, or None if it is the one that was saved.

    `files` have changed or, unless that is `certain`, may have.
    """

    def refusal(cause: str) -> ModelError:
        ours = beside(path).name if path.is_file() else f"{MANIFEST} and {STATE}"
        return ModelError(
            f"{path} was edited after it was saved, and {cause}. Undo the edit, or move {ours} "
            "away to open it as a model whose classes are all known."
        )

    state, catalog = saved.state, saved.state.catalog
    synthesis = Synthesis(saved.known, state, saved.grafts)
    written = synthesis.served(state.shift, backend.representable)
    if not isinstance(backend, SavedBackend) or (backend.family == "torch" and path.is_dir()):
        # No library holds this head and backbone together, so one cannot follow the other.
        if certain or (
            isinstance(backend, SavedBackend) and _moved(backend.as_it_is().head, written)
        ):
            raise damaged(path, f"{listing(files)} changed after the save, and the rest did not")
        if isinstance(backend.backbone, SavedBackbone):
            backend.backbone.loaded()
        return None

    try:
        own = backend.as_it_is()
    except ClassgraftError as error:
        cause = f"{listing(files)} changed, and it no longer opens ({str(error).rstrip('.')})"
        raise damaged(path, cause) from error
    served, head = np.array(catalog.served), own.head
    before = tuple(catalog.names[row] for row in served)
    # Outputs that share a name are one class only where they were merged.
    is_alike = len(set(own.classes)) == len(set(zip(own.classes, before, strict=False)))
    names = tuple(own.classes) if is_alike else unique_names(own.classes)
    pairs = zip(names, before, strict=False)
    if len(names) != len(before) or any(a != b and a in before for a, b in pairs):
        raise refusal("its classes are no longer the same ones in the same order")

    is_moved = _moved(head, written)
    is_same = names == before and not is_moved
    # A library's release can change a fingerprint too, so all of it counts only where nothing
    # else explains the edit.
    new_features = bool(backend.backbone) and not backend.backbone.matches(  # type: ignore[union-attr]
        own.backbone, exactly=certain and is_same
    )
    if is_same and not new_features:
        return None
    if head.width != written.width:
        raise refusal("its head reads another number of features")
    if new_features and state.holds_inputs:
        raise refusal("its backbone no longer gives the features that its examples had")

    entries = list(catalog.entries)
    for row, name in zip(served, names, strict=True):
        entries[row] = entries[row].called(name)
    state, grafts = replace(state, catalog=replace(catalog, entries=tuple(entries))), saved.grafts
    if new_features or is_moved:
        state = state.on_another_backbone() if new_features else replace(state, drawings=None)
        saved = replace(saved, assessment=None)

    n_known, added = len(saved.known), synthesis.at(state.shift)
    rows = np.r_[_rows(saved.known), np.column_stack([added.weights, added.bias])]
    rows[served] = _rows(head)
    if new_features or _moved(head, written, int(np.sum(served < n_known))):
        # Evidence cannot make these rows again. They have the shift in them.
        tuned = rows[n_known:].astype(np.float64)
        recipes = (replace(r, tuned=row) for r, row in zip(state.recipes, tuned, strict=True))
        state = replace(state, recipes=tuple(recipes), shift=0.0)
        grafts = replace(added, weights=tuned[:, :-1], bias=tuned[:, -1])
    backend, rows = backend.holding(own), rows[:n_known].astype(head.weights.dtype)
    backend.head = replace(head, weights=rows[:, :-1].copy(), bias=rows[:, -1].copy())
    backend.precision = own.precision
    return backend, replace(saved, known=backend.head, state=state, grafts=grafts)


def _rows(head: Head) -> Array:
    return np.column_stack([head.weights, head.bias])


def _moved(head: Head, written: Head, start: int = 0) -> bool:
    """Whether the rows from `start` on differ, by more than folding a norm into them rounds."""
    now, before = _rows(head)[start:], _rows(written)[start:]
    same_kind = (now.shape, head.multi_label) == (before.shape, written.multi_label)
    return not (same_kind and np.allclose(now, before, rtol=1e-6))

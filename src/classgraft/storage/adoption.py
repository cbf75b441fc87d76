"""Takes over what was changed in a saved model's own files, with the evidence that still holds."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from classgraft.backends.base import Backend
from classgraft.backends.saved import SavedBackbone, SavedBackend
from classgraft.core.decision import shifted
from classgraft.core.head import Array, Head
from classgraft.errors import ClassgraftError, ModelError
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

    state, n_known = saved.state, len(saved.known)
    catalog, added = state.catalog, shifted(saved.known, saved.grafts, state.shift)
    written = saved.known.extended(*map(backend.representable, (added.weights, added.bias)))
    if not isinstance(backend, SavedBackend) or backend.family == "torch":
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
    names, head = unique_names(own.classes), own.head
    pairs = zip(names, catalog.names, strict=False)
    if len(names) != len(catalog.names) or any(a != b and a in catalog.names for a, b in pairs):
        raise refusal("its classes are no longer the same ones in the same order")

    is_moved = _moved(head, written)
    is_same = names == catalog.names and not is_moved
    # A library's release can change a fingerprint too, so all of it counts only where nothing
    # else explains the edit.
    new_features = bool(backend.backbone) and not backend.backbone.matches(  # type: ignore[union-attr]
        own.backbone, exactly=certain and is_same
    )
    if is_same and not new_features:
        return None
    if new_features and state.holds_inputs:
        raise refusal("its backbone no longer gives the features that its examples had")

    entries = (replace(e, name=name) for e, name in zip(catalog.entries, names, strict=True))
    state, grafts = replace(state, catalog=replace(catalog, entries=tuple(entries))), saved.grafts
    if new_features or is_moved:
        state, saved = (
            state.on_another_backbone() if new_features else replace(state, drawings=None),
            replace(saved, assessment=None),
        )
    if new_features or _moved(head, written, n_known):
        # Evidence cannot make these rows again. They have the dial in them.
        rows = _rows(head)[n_known:].astype(np.float64)
        recipes = (replace(r, tuned=row) for r, row in zip(state.recipes, rows, strict=True))
        state = replace(state, recipes=tuple(recipes), shift=0.0)
        grafts = replace(added, weights=rows[:, :-1], bias=rows[:, -1])
    own.head = replace(head, weights=head.weights[:n_known], bias=head.bias[:n_known])
    own.origin, own.classes = backend.origin, names[:n_known]
    return own, replace(saved, known=own.head, state=state, grafts=grafts)


def _rows(head: Head) -> Array:
    return np.column_stack([head.weights, head.bias])


def _moved(head: Head, written: Head, start: int = 0) -> bool:
    """Whether the rows from `start` on differ, by more than folding a norm into them rounds."""
    now, before = _rows(head)[start:], _rows(written)[start:]
    same_kind = (now.shape, head.multi_label) == (before.shape, written.multi_label)
    return not (same_kind and np.allclose(now, before, rtol=1e-6))

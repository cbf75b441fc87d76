"""Learning from unlabelled inputs, alone or with a larger model's help."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from classgraft import backends
from classgraft.core import auto
from classgraft.core.evidence import Lesson
from classgraft.core.head import Array, Head, unit
from classgraft.core.sampling import even_sample
from classgraft.core.selection import likeliest
from classgraft.errors import InputError, ModelError, notify
from classgraft.evidence.catalog import Catalog
from classgraft.evidence.marks import Marks, key_bytes, places
from classgraft.evidence.state import State
from classgraft.features import Embedded
from classgraft.features.embedder import Embedder, Inputs, items_for
from classgraft.features.words import WordEmbedder, pinned
from classgraft.names import listing
from classgraft.readers.inputs import read_features

#: The teacher is slow. It sees an even sample, and the likeliest inputs of each added class.
SEEN_EVENLY, SEEN_PER_CLASS, MOST_SEEN = 512, 100, 2048


@dataclass(frozen=True, eq=False)
class Teacher:
    """A teacher's embeddings, computed beforehand.

    `inputs` (unlabelled inputs, k) embeds the unlabelled inputs in their order, and `classes`
    maps the name of every class, known or added, to its text vector (k,).
    """

    inputs: Any
    classes: Mapping[str, Any]


def with_pool(
    known: Head,
    state: State,
    embedder: Embedder,
    words: WordEmbedder,
    inputs: Inputs,
    teacher: Teacher | str | None,
) -> State:
    """Return the state with a sample of `inputs`, and with what a teacher makes of them."""
    if not state.catalog.grafted:
        raise InputError("Unlabelled inputs can only improve added classes. Add a class first.")
    if isinstance(teacher, str):
        items = items_for("A teacher", inputs)
        eyes, tower = _open_teacher(teacher, embedder, words)
    pool = embedder.embed(inputs)
    if pool.failures:
        names = [name for name, _ in pool.failures]
        notify(f"Skipped unlabelled inputs that cannot be read: {listing(names, most=50)}.")
    if not len(pool):
        raise InputError("There are no unlabelled inputs that can be read.")

    # The Lasso reads no inputs, so a pool hands its classes to the default method.
    recipes = (replace(r, lasso=None) if r.tuned is None else r for r in state.recipes)
    state = replace(state, recipes=tuple(recipes))
    if teacher is not None:
        grafts = auto.graft(state.evidence(known))
        count = min(SEEN_PER_CLASS * len(grafts.bias), MOST_SEEN - SEEN_EVENLY)
        seen = np.union1d(
            even_sample(pool.features, SEEN_EVENLY),
            likeliest(known, grafts, state.transform(pool.features), count),
        )
        if isinstance(teacher, Teacher):
            name, views = None, _stored_views(teacher, pool, seen, state.catalog)
        else:
            shown = eyes.embed_all([items[position] for position in pool.positions[seen]])
            name, views = (
                pinned(tower.source),
                (shown.features, tower.embed([e.original for e in state.catalog.entries])),
            )
        marks = _sample(state, pool, seen)
        lesson = Lesson(marks.features, marks.keys, *map(unit, views))
        state = replace(state, lesson=_joined(state.lesson, lesson), teacher=name)

    room = state.pool_room
    marks = _sample(state, pool, even_sample(pool.features, room))
    marks = (state.pool or Marks.none(known.width)).updated(marks, embedder.tolerance)
    return replace(state, pool=marks.take(even_sample(marks.features, room)))


def with_late_classes(state: State, words: WordEmbedder) -> State:
    """Extend a lesson to the classes that were added after it, as far as its teacher is at hand."""
    lesson = state.lesson
    if lesson is None or not (late := state.catalog.entries[len(lesson.classes) :]):
        return state
    vectors = np.zeros((len(late), lesson.classes.shape[1]), np.float32)
    if state.teacher:
        vectors = replace(words, source=state.teacher).embed([entry.original for entry in late])
    return replace(state, lesson=replace(lesson, classes=np.concatenate([lesson.classes, vectors])))


def _sample(state: State, pool: Embedded, rows: Array) -> Marks:
    features, labels = pool.features[rows].astype(np.float32), np.zeros(len(rows), np.int64)
    return Marks(features, state.salted(key_bytes(pool, rows)), labels, labels > 0)


def _joined(earlier: Lesson | None, later: Lesson) -> Lesson:
    """One teacher's lessons add up. Another teacher's embeddings do not compare with them."""
    first = later.classes[0]
    if earlier and earlier.views.shape[1] == len(first) and earlier.classes[0] @ first > 0.999:
        earlier = earlier.take(places(earlier.keys, later.keys) < 0)
        features, keys, views = (
            np.concatenate([getattr(earlier, name), getattr(later, name)])
            for name in ("features", "keys", "views")
        )
        later = Lesson(features, keys, views, later.classes)
    return later.take(even_sample(later.features, MOST_SEEN))


def _open_teacher(
    name: str, embedder: Embedder, words: WordEmbedder
) -> tuple[Embedder, WordEmbedder]:
    backbone = backends.open_backbone(name, device=words.device)
    modality = embedder.reader.modality
    if backbone.text_tower is None or backbone.modality != modality:
        raise ModelError(
            f"{name} cannot match {modality}s with class names, so it cannot teach. "
            "Choose a CLIP or SigLIP model for images, or a sentence encoder for texts."
        )
    return replace(embedder, backbone=backbone, width=None), replace(
        words, source=backbone.text_tower
    )


def _stored_views(
    teacher: Teacher, pool: Embedded, seen: Array, catalog: Catalog
) -> tuple[Array, Array]:
    inputs, expected = read_features(teacher.inputs), len(pool) + len(pool.failures)
    if len(inputs) != expected:
        raise InputError(f"The teacher embeds {len(inputs):,} inputs, not the {expected:,} given.")
    rows = [row for row in catalog.served if not catalog.entries[row].is_unknown]
    if missing := [catalog.names[row] for row in rows if catalog.names[row] not in teacher.classes]:
        raise InputError(f"The teacher has no vector for {listing(missing)}.")
    given = read_features([np.asarray(teacher.classes[catalog.names[row]]) for row in rows])
    classes = np.zeros((len(catalog.entries), given.shape[1]), given.dtype)
    classes[rows] = given
    if classes.shape[1] != inputs.shape[1]:
        raise InputError(
            f"The teacher's class vectors have length {classes.shape[1]}, "
            f"and its input vectors {inputs.shape[1]}."
        )
    return inputs[pool.positions[seen]], classes

"""Learning from unlabelled inputs, alone or with a larger model's help."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from classgraft import backends
from classgraft.classifier.sources import Source
from classgraft.core import auto
from classgraft.core.head import Array, Head, unit
from classgraft.errors import InputError, ModelError, notify
from classgraft.features import Embedded
from classgraft.knowledge.catalog import Catalog
from classgraft.knowledge.embedding import WordEmbedder
from classgraft.names import listing
from classgraft.readers.inputs import read_features
from classgraft.storage.state import State

#: The teacher is slow, so it sees this many inputs per added class, and never more than MOST_SEEN.
SEEN_PER_CLASS = 100
MOST_SEEN = 4000


@dataclass(frozen=True, eq=False)
class Teacher:
    """A teacher's embeddings, computed beforehand.

    `inputs` (unlabelled inputs, k) embeds the unlabelled inputs in their order, and `classes`
    maps the name of every class, known or added, to its text vector (k,).
    """

    inputs: Any
    classes: Mapping[str, Any]


def with_pool(
    known: Head, state: State, source: Source, words: WordEmbedder, inputs: Any, teacher: Any
) -> State:
    """Return the state with what `inputs` teach."""
    if not state.recipes:
        raise InputError("Unlabelled inputs can only improve added classes. Add a class first.")
    if teacher is not None and not isinstance(teacher, Teacher):
        inputs = source.items(inputs, "A teacher")
        teacher = _open_teacher(str(teacher), source, words)
    pool = source.embed(inputs)
    if pool.failures:
        names = [name for name, _ in pool.failures]
        notify(f"Skipped unlabelled inputs that cannot be read: {listing(names, most=50)}.")
    if not len(pool):
        raise InputError("There are no unlabelled inputs that can be read.")

    features = state.transform(pool.features)
    evidence = state.evidence(known)
    if teacher is not None:
        seen = auto.shortlist(evidence, features, min(SEEN_PER_CLASS * evidence.n_new, MOST_SEEN))
        if isinstance(teacher, Teacher):
            views = _stored_views(teacher, pool, seen, state.catalog)
        else:
            eyes, tower = teacher
            shown = eyes.embed_all([inputs[position] for position in pool.positions[seen]])
            views = shown.features, tower.embed(state.catalog.entries)
        taught = auto.learn_from_teacher(evidence, features[seen], *map(unit, views))
        evidence = replace(evidence, pool=taught)
    return replace(state, pool=auto.learn_pool(evidence, features))


def _open_teacher(name: str, source: Source, words: WordEmbedder) -> tuple[Source, WordEmbedder]:
    backbone = backends.open_backbone(name, device=words.device)
    if backbone.text_tower is None or backbone.modality != source.reader.modality:
        raise ModelError(
            f"{name} cannot match {source.reader.modality}s with class names, so it cannot teach. "
            "Choose a CLIP or SigLIP model for images, or a sentence encoder for texts."
        )
    return replace(source, backbone=backbone, width=None), replace(
        words, source=backbone.text_tower
    )


def _stored_views(
    teacher: Teacher, pool: Embedded, seen: Array, catalog: Catalog
) -> tuple[Array, Array]:
    inputs, expected = read_features(teacher.inputs), len(pool) + len(pool.failures)
    if len(inputs) != expected:
        raise InputError(f"The teacher embeds {len(inputs):,} inputs, not the {expected:,} given.")
    if missing := [name for name in catalog.names if name not in teacher.classes]:
        raise InputError(f"The teacher has no vector for {listing(missing)}.")
    classes = read_features([np.asarray(teacher.classes[name]) for name in catalog.names])
    if classes.shape[1] != inputs.shape[1]:
        raise InputError(
            f"The teacher's class vectors have length {classes.shape[1]}, "
            f"and its input vectors {inputs.shape[1]}."
        )
    return inputs[pool.positions[seen]], classes

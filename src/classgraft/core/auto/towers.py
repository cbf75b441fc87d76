"""Rows from a text tower: the backbone's own, or a teacher's."""

import numpy as np

from classgraft.core.auto import constants as c
from classgraft.core.auto.frame import Frame
from classgraft.core.evidence import Examples, Lesson, Space
from classgraft.core.fitting import whitened_rows
from classgraft.core.head import Array, unit
from classgraft.core.rows import lengths, regressed, scores, unit_rows


def text_rows(frame: Frame, space: Space) -> tuple[Array, float] | None:
    """Where knowledge and features share a space, return the new vectors as rows, and their share.

    The space counts as shared if it is said to be, or if known rows point toward their vectors.
    """
    n_known, width = len(frame), frame.head.width
    if space.known.shape[1] != width or n_known < 2:
        return None
    vectors = unit(np.concatenate([space.known[frame.live], space.new], dtype=frame.rows.dtype))
    vectors -= vectors[:n_known].mean(axis=0)
    if frame.stats is None:
        rows = np.pad(vectors, [(0, 0), (0, 1)])
    else:
        rows = whitened_rows(frame.stats, vectors, 0)
    size = lengths(rows[:n_known]).mean()
    agreement = (unit_rows(rows[:n_known]) * unit_rows(frame.rows))[:, :-1].sum() / n_known
    by_chance = 2 / np.sqrt(width * (n_known - 1))
    if size < 1e-6 or (not space.shared and agreement < c.TOWER_AGREEMENT + by_chance):
        return None
    if frame.fitted:
        return rows[n_known:] / size, c.FITTED_TOWER_SHARE
    return rows[n_known:] / size, 1 if agreement > 1 - 1e-3 else c.TOWER_SHARE


def as_sentences(frame: Frame, space: Space, inputs: Array) -> Examples | None:
    """Return the knowledge vectors as inputs, if they are the backbone's features of the names.

    They are then as long as the `inputs`, and the head gives the known ones their own classes
    without being made of them.
    """
    if space.known.shape[1] != frame.head.width:
        return None
    known, text = space.known[frame.live][: c.NEAREST], text_rows(frame, space)
    right = np.count_nonzero(scores(frame.rows, frame.inputs(known)).argmax(1) == range(len(known)))
    # With a few classes, only rows that point toward the vectors rule out luck.
    is_lucky = text is None and right - 2 <= len(known) / 2
    if right <= c.RECOGNISED * len(known) or is_lucky or (text and text[1] == 1):
        return None
    sizes = [np.median(np.linalg.norm(each, axis=1)) for each in (known, inputs) if len(each)]
    if max(sizes) > 2 * min(sizes):
        return None
    labels = np.r_[frame.live, len(frame.head) + space.members]
    return Examples(np.concatenate([space.known[frame.live], space.new]), labels)


def taught_classes(lesson: Lesson) -> Array:
    """The class that the teacher gives each input that it saw."""
    matches = lesson.views @ lesson.classes.T
    return np.where(lesson.classes.any(axis=1), matches, -np.inf).argmax(axis=1)


def taught_rows(frame: Frame, lesson: Lesson, rows: Array) -> Array:
    """Unit rows that score inputs as the teacher matches them with each added class's name.

    Ridge regression from features to the teacher's scores needs no input of the class itself.
    On the mean input, they are level with `rows`.
    """
    inputs, n_known = frame.inputs(lesson.features).astype(np.float64), len(frame.head)
    names = lesson.classes[n_known:] - lesson.classes[:n_known].mean(axis=0)
    matches = lesson.views @ (names * lesson.classes[n_known:].any(axis=1, keepdims=True)).T
    centre = inputs.mean(axis=0)
    weights = unit(regressed(inputs - centre, matches - matches.mean(axis=0)))
    level = scores(rows, centre[None]).mean() * weights.any(axis=1)
    return np.column_stack([weights, level - weights @ centre]).astype(rows.dtype)

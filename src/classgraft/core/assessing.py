"""How well an added row of any method will work, from knowledge and held-out inputs."""

import numpy as np

from classgraft.core.auto import constants as c
from classgraft.core.auto.frame import Frame
from classgraft.core.auto.grafting import graft_in, with_pool_sorted
from classgraft.core.auto.prior import Prior, centred
from classgraft.core.auto.sample import Kind, Sample
from classgraft.core.auto.towers import text_rows
from classgraft.core.decision import Contest
from classgraft.core.evidence import Assessment, Evidence, Grafts
from classgraft.core.head import Array, sigmoid, unit
from classgraft.core.rows import class_sums, cosines, distances, scores


def assess(
    evidence: Evidence, grafts: Grafts, foreign: Array, trained: Array, prior: Prior | None = None
) -> Assessment:
    """`foreign` (added,) marks another method's rows, and `trained` those fitted to examples."""
    frame, n_known = Frame.of(evidence), len(evidence.head)
    sample, rows = Sample.of(frame, evidence), frame.rows_of(grafts.weights, grafts.bias)
    is_seen = np.isin(sample.labels, n_known + np.flatnonzero(trained))
    tested = sample.only(np.isin(sample.kinds, [Kind.EXAMPLE, Kind.POOL]) & ~is_seen)
    held_out = scores(rows, tested.inputs)
    prior = None if foreign.all() else prior or Prior.of(frame, evidence)
    if prior and len(tested):
        taught = with_pool_sorted(frame, prior, sample)
        for fold in np.unique(tested.folds):
            rest = graft_in(frame, prior, taught.only((taught.folds != fold) | ~taught.is_real))
            cells = np.ix_(tested.folds == fold, ~foreign)
            held_out[cells] = scores(frame.rows_of(rest.weights, rest.bias), tested.inputs)[cells]

    centres = None if evidence.head.has_bias else np.zeros(len(tested))
    logits = frame.length * tested.leads, frame.length * held_out, n_known + np.arange(len(rows))
    contest = Contest.between(tested.best_known, *logits, centres=centres)
    by_words, unrelated = _by_knowledge(frame, evidence, rows, sample, prior)
    labels = np.where(tested.kinds == Kind.POOL, -1, tested.labels)
    reliability = _by_inputs(frame, tested, contest.winners(0), by_words)
    answers = contest.best_known, contest.best_new, contest.tipping
    return Assessment(reliability, unrelated, labels, *answers)


def _by_knowledge(
    frame: Frame, evidence: Evidence, rows: Array, sample: Sample, prior: Prior | None
) -> tuple[Array, Array]:
    """Each class's reliability from its knowledge alone, and whether it is unrelated.

    A class fails if another added one is close to it, or if no known one is.
    """
    closeness, twin = np.zeros((2, len(rows)))
    # These need no known relatives, since the model reads their words itself.
    spoken = sample.labels[sample.kinds == Kind.SENTENCE]
    is_read = np.isin(len(frame.head) + np.arange(len(rows)), spoken)
    for space in evidence.spaces:
        known, new = centred(space)
        closeness[space.members] = 1 - distances(new, known).min(axis=1)
        twin[space.members] = (1 - distances(new, new) - np.eye(len(new))).max(axis=1)
        is_read[space.members] |= (text_rows(frame, space) or (0, 0))[1] == 1
    likeness = cosines(rows, rows).astype(np.float64)
    np.fill_diagonal(likeness, 1 / 2)
    rivalry = np.log(np.exp(c.RIVALRY * likeness).sum(axis=1)) / c.RIVALRY
    unrelated = (closeness < c.LEAST_CLOSENESS) & ~is_read
    # Neither the rows nor the relatives of a class that is read say how well it will do.
    strength = np.minimum(prior.strength if prior else closeness, 1)
    signs = np.where(is_read, 0, strength / 2 - rivalry + 1 / 2) + (1 - twin) / 4
    reliability = sigmoid(c.RIVALRY / 2 * signs)
    room = np.where(is_read, 1, max(1 - 2 / len(frame), 0)) / (1 + unrelated) ** 2
    return reliability * room, unrelated


def _by_inputs(frame: Frame, tested: Sample, answers: Array, by_words: Array) -> Array:
    """Move each reliability toward what the class finds, and down by what it takes."""
    n_known, n_new = len(frame.head), len(by_words)
    own = tested.only(tested.labels >= n_known)
    members, is_found = own.labels - n_known, answers[tested.labels >= n_known] == own.labels
    n = np.bincount(members, minlength=n_new)
    found = np.bincount(members, is_found, n_new) / np.maximum(n, 1)
    # Examples of one class make the known classes respond alike.
    profiles = class_sums(unit(scores(frame.rows, own.inputs)), members, n_new)
    agreement = (np.square(profiles).sum(axis=1) - n) / np.maximum(n * (n - 1), 1)
    quality = found * np.sqrt(np.clip(2 * agreement, 0, 1))
    # One example cannot disagree, and without it the class has only its words.
    alone = (np.maximum(by_words, 1 / 2) + np.maximum(found, 1 / 2)) / 2
    quality = np.where(n > 1, quality, alone)

    others = answers[tested.labels < n_known]
    taken = np.bincount(others, minlength=n_known + n_new)[n_known:] / max(len(others), 1)
    return (2 * by_words + n * quality) / (2 + n) * (1 - taken) ** 2

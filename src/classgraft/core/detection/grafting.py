"""A detector's added rows: the classifiers' prior from words, and then their convex loss.

Rows here are stacked, (classes, levels, width + 1). Offsets and margins are in logits.
"""

from dataclasses import replace

import numpy as np

from classgraft.core.auto.constants import MOST_TRUSTED, NEAREST
from classgraft.core.auto.frame import Frame
from classgraft.core.auto.prior import Prior
from classgraft.core.detection.matching import Sightings
from classgraft.core.detection.positions import Layout, flattened, logits, stacked
from classgraft.core.evidence import Evidence, Grafts
from classgraft.core.head import Array, Head, sigmoid
from classgraft.core.logistic import corrections

UNTRAINED = 0.55  # A centred row this short, beside the median one, never had an object.
FEW, MANY = 16, 64  # Between these numbers of known classes, words go from timid to bold.
LENGTH, OFFSET = 2.0, -2.0  # Of a row from words. Its length is in known rows.
CAUTION = 0.3  # How the offset falls with the log of the number of added classes.
TIMID_CLIMB, BOLD_CLIMB = 0.5, 1.08  # The most that it may rise with a known logit.
IDLE = 0.9  # The lead of "no object" over the mean logit on an object, where a blank image has 1.

RIDGE = 0.1
OUTSIDE = 0.3  # How freely a row moves outside the span of the known rows, where it has 1.
BACKGROUND_WORTH, STAND_INS_WORTH = 0.5, 6.4  # Of one position and of all stand-ins, in classes.
STAND_IN_LEAD = 3.0  # By how much a stand-in's own logit exceeds the examples' best rival.
#: By how much an example must beat the known classes, and background must beat an added class.
#: Nothing bounds a softmax's logits, so they vary more from one object to the next.
SIGMOID_MARGINS, SOFTMAX_MARGINS = (2.0, 0.0), (10.0, 3.0)
MOST_SOLVED = 768


def trained_rows(head: Head, layout: Layout) -> Array:
    """DETR has a row for every number up to COCO's highest, and eleven of them are unused."""
    weights = stacked(head, layout.levels)[:, :, :-1].reshape(len(head), -1)
    lengths = np.linalg.norm(weights - weights.mean(axis=0), axis=1)
    return np.flatnonzero((lengths >= UNTRAINED * np.median(lengths)) | (len(head) < FEW))


def on_trained_rows(evidence: Evidence, layout: Layout) -> Evidence:
    """The evidence that words are mapped on: the trained rows alone, without their biases."""
    live = trained_rows(evidence.head, layout)
    rows = stacked(evidence.head, layout.levels)[live]
    rows[:, :, -1] = 0
    spaces = tuple(replace(space, known=space.known[live]) for space in evidence.spaces)
    return replace(evidence, head=Head(*flattened(rows)), spaces=spaces)


def graft(evidence: Evidence, layout: Layout, sightings: Sightings | None) -> Grafts:
    """Make every added row. The order of classes and of images does not matter."""
    head, live = evidence.head, trained_rows(evidence.head, layout)
    known = stacked(head, layout.levels)[live].astype(np.float64)
    plain = on_trained_rows(evidence, layout)
    rows, mix = from_words(known, layout, Prior.of(Frame.of(plain), plain).mix)
    if sightings:
        rows = finished(known, layout, sightings, sightings.labels - len(head), rows)
    whole = np.zeros((len(mix), len(head)))
    whole[:, live] = mix
    return Grafts(*(part.astype(np.float32) for part in (*flattened(rows), whole)))


def from_words(known: Array, layout: Layout, mix: Array) -> tuple[Array, Array]:
    """Return the rows, and their mix of `known` rows. `mix` gives centred rows of unit length."""
    from scipy.optimize import nnls

    mean, centred = known.mean(axis=0), _centred(known).reshape(len(known), -1)
    boldness = np.clip(np.log(len(known) / FEW) / np.log(MANY / FEW), 0, 1)
    # A known object lies along its class's row. A row that rose faster there would take it, so
    # each row becomes the nearest one that does not.
    gram = centred @ centred.T
    squares = np.diag(gram) + 1e-12
    climbs = gram / np.outer(squares, squares)
    root = np.linalg.cholesky(
        climbs + (climbs.trace() / len(known) / 100 + 1e-12) * np.eye(len(known))
    )
    excess = LENGTH * mix @ gram / squares - np.interp(boldness, (0, 1), (TIMID_CLIMB, BOLD_CLIMB))
    mix = LENGTH * mix - [nnls(root.T, np.linalg.solve(root, each))[0] / squares for each in excess]
    rows = mean + (mix @ centred).reshape(len(mix), *mean.shape)
    rows[:, :, -1] += OFFSET - CAUTION * np.log(len(rows))
    objectness = 0.0
    if layout.background and layout.blank:
        # Idle queries near an object resemble it too, and only "no object" tells them apart.
        gap, objectness = np.array(layout.background) - mean[0], float(boldness)
        rows -= objectness * gap
        rows[:, :, -1] += objectness * IDLE * (gap @ [*layout.blank, 1])
    return rows, mix + (1 + objectness - mix.sum(axis=1, keepdims=True)) / len(known)


def finished(
    known: Array, layout: Layout, sightings: Sightings, members: Array, rows: Array
) -> Array:
    """Return `rows` moved to where the loss is least. `members` numbers each label among them."""
    own = members[:, None] == np.arange(len(rows))
    counts = sightings.weights @ own
    n_taught, is_free = int(np.count_nonzero(counts)) or 1, sightings.labels < 0
    # Each added class weighs 1, and so does all the background, roughly.
    sizes = np.where(own.any(axis=1), own @ counts, counts.sum() / n_taught).clip(1)
    sizes[is_free] = len(np.unique(sightings.keys, axis=0)) / n_taught / BACKGROUND_WORTH
    points, point_levels, point_weights = _stand_ins(known, layout, sightings, own)

    inputs = np.concatenate([sightings.features, points])
    levels = np.r_[sightings.levels, point_levels]
    weights = np.r_[sightings.weights / sizes, point_weights]
    void_row = np.array(layout.background or np.zeros(known.shape[2]))
    voids = np.r_[sightings.voids, points @ void_row[:-1] + void_row[-1]]
    best = np.logaddexp.reduce(logits(known, inputs, levels), axis=1)
    padding = [(0, len(points)), (0, 0)]
    concerns = np.pad(_concerns(known, sightings, own), padding, mode="constant")
    concerns[len(own) :] = counts > 0
    own, is_softmax = np.pad(own, padding), layout.background is not None

    lead, lag = SOFTMAX_MARGINS if is_softmax else SIGMOID_MARGINS
    rivals = (
        np.logaddexp(best, voids) if is_softmax else np.maximum(voids, best - STAND_IN_LEAD - lead)
    )
    rivals[: len(is_free)] -= lag * is_free
    rivals = np.where(own.any(axis=1), np.logaddexp(best + lead, voids), rivals)
    margins = np.where(concerns, logits(rows, inputs, levels) - rivals[:, None], -np.inf)

    # Those that weigh most are solved on: the examples, and then whatever is near to being lost.
    stakes = weights * np.where(own.any(axis=1), 2, sigmoid(margins.max(axis=1) + 2))
    kept = np.argsort(-stakes, kind="stable")[: min(MOST_SOLVED, np.count_nonzero(stakes))]
    if not len(kept):
        return rows
    # Every added class gets its own chance to take a known object, so they share one allowance.
    ridges = RIDGE * n_taught / counts.clip(1, MOST_TRUSTED)
    directions, kernel = _metric(known, inputs[kept], levels[kept], weights[kept])
    duals = corrections(kernel, ridges, margins[kept], own[kept], weights[kept], not is_softmax)
    return rows + np.tensordot(duals.T, directions, 1)


def _centred(known: Array) -> Array:
    """The rows less their mean, with a bias of zero."""
    return (known - known.mean(axis=0)) * (np.arange(known.shape[2]) < known.shape[2] - 1)


def _concerns(known: Array, sightings: Sightings, own: Array) -> Array:
    """Which positions speak about which added classes, (n, added)."""
    images = np.unique(sightings.keys, axis=0, return_inverse=True)[1].ravel()
    is_box = sightings.labels >= 0
    has_boxes = np.isin(images, images[is_box])
    guesses = logits(known, sightings.features, sightings.levels).argmax(axis=1)
    concerns = np.empty_like(own)
    for member, is_own in enumerate(own.T):
        # In an image that was labelled for other classes, an object that the detector takes for
        # what it takes this class for may be one that nobody labelled.
        is_matched = is_own & (sightings.weights > 0)
        is_alike = np.isin(guesses, guesses[is_matched]) & (sightings.seen > 1 / 2)
        is_unsure = is_alike & ~np.isin(images, images[is_own]) | ~is_matched.any()
        concerns[:, member] = is_box | ~has_boxes | ~is_unsure
    return concerns


def _stand_ins(
    known: Array, layout: Layout, sightings: Sightings, own: Array
) -> tuple[Array, Array, Array]:
    """Features, levels and weights of points that stand in for the known classes' objects.

    Each is a class's mean example, with what the known classes see in it replaced by one of them.
    """
    # One or two rows say little about their mean, so they are taken against "no object" instead.
    is_tiny = len(known) < 3
    parts = [(sightings.features[:0], sightings.levels[:0], sightings.weights[:0])]
    for level in np.unique(sightings.levels):
        rows, centred = known[:, level], _centred(known)[:, level, :-1]
        # Moving along these would change how much it looks like any object.
        fixed = np.array([rows.mean(axis=0), *filter(None, [layout.background])])[:, :-1]
        moves = centred - centred @ np.linalg.pinv(fixed) @ fixed
        if is_tiny:
            moves = centred = rows[:, :-1] - np.array(layout.background or [0, 0])[:-1]
        gram = moves @ moves.T
        gram += (gram.trace() / len(gram) + 1e-12) * np.eye(len(gram))
        for weights in own.T * sightings.weights:
            here = weights * (sightings.levels == level)
            if not here.any():
                continue
            scores = sightings.features[here > 0] @ rows[:, :-1].T + rows[:, -1]
            best = np.average(scores.max(axis=1), weights=here[here > 0])
            top = max(best, np.average(sightings.voids, weights=here)) + STAND_IN_LEAD
            near = np.argsort(-scores.mean(axis=0), kind="stable")[:NEAREST]
            rest = np.average(sightings.features, axis=0, weights=here) / (2 - is_tiny)
            rest -= moves.T @ np.linalg.solve(gram, centred @ rest)
            slopes = (rows[near, :-1] * moves[near]).sum(axis=1).clip(1e-6)
            steps = (top - rows[near] @ [*rest, 1]) / slopes
            worth = np.full(len(near), STAND_INS_WORTH / len(near) * here.sum() / weights.sum())
            parts.append((rest + steps[:, None] * moves[near], np.full(len(near), level), worth))
    features, levels, worths = map(np.concatenate, zip(*parts, strict=True))
    return features, levels, worths


def _metric(known: Array, inputs: Array, levels: Array, weights: Array) -> tuple[Array, Array]:
    """The stacked row along which each input pulls, and the kernel that those give.

    Rows move mostly as mixes of known rows, which carries a lesson from one level to the others.
    """
    spread, centres = np.zeros((len(inputs), *known.shape[1:])), np.zeros(known.shape[1:])
    for level in np.unique(levels):
        here = levels == level
        centres[level, :-1] = np.average(inputs[here], axis=0, weights=weights[here])
        spread[here, level, :-1] = inputs[here] - centres[level, :-1]
    flat, centred = spread.reshape(len(inputs), -1), _centred(known).reshape(len(known), -1)
    directions = np.zeros_like(flat)
    for share, part in ((OUTSIDE, flat), (1, flat @ centred.T @ centred)):
        directions += (
            share * part / (np.average((part * flat).sum(axis=1), weights=weights) + 1e-12)
        )
    kernel, pulls = directions @ flat.T + 1, directions.reshape(spread.shape)
    pulls[:, :, -1] = 1 - (pulls * centres).sum(axis=2)
    # A level with no input has no centre to turn about.
    return pulls * np.isin(np.arange(known.shape[1]), levels)[:, None], kernel

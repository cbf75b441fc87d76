"""Sort a pool: its inputs teach the added classes that it holds, and protect the known ones."""

from dataclasses import replace

import numpy as np

from classgraft.core.auto import constants as c
from classgraft.core.auto.frame import Frame
from classgraft.core.auto.sample import Kind, Sample
from classgraft.core.head import Array, unit
from classgraft.core.rows import class_sums, scores
from classgraft.core.sampling import are_nearer, resemble


def winners(frame: Frame, sample: Sample, rows: Array) -> Array:
    """Whether each of `rows` wins each input of the pool, or nearly: (inputs, added)."""
    pool = sample.only(sample.kinds == Kind.POOL)
    logits = scores(rows, pool.inputs)
    rivals = frame.rivals(pool.inputs, pool.leads) - c.MARGIN * pool.leads.mean()
    won = logits >= np.maximum(rivals, logits.max(axis=1))[:, None]
    # A pool from the examples' own shop or camera is easy to win, so they must look alike too.
    shown, added = sample.only(sample.kinds == Kind.EXAMPLE), len(frame.head) + np.arange(len(rows))
    won &= resemble(pool.inputs, shown.inputs, shown.labels[:, None] == added, 0.7, 0.1)
    # A teacher knows better, where it has looked.
    return np.where(pool.verdicts[:, None] < 0, won, pool.verdicts[:, None] == added)


def present(frame: Frame, sample: Sample, won: Array) -> Array:
    """How sure it is that the pool holds each added class, from 0 to 1."""
    pool, won = sample.only(sample.kinds == Kind.POOL), won.astype(np.float32)
    inputs, sizes = unit(pool.inputs - pool.inputs.mean(axis=0)), won.sum(axis=0)
    # A class that is there also wins the inputs that look most like its winnings.
    likeness = (inputs @ (inputs.T @ won) - won) / np.maximum(sizes - won, 1)
    alike = np.argsort(np.argsort(-likeness, axis=0), axis=0) < sizes + 1
    held = (won * alike).sum(axis=0) / alike.sum(axis=0)
    # And it swells the known classes that the model mistakes it for.
    counts = np.bincount(pool.labels, minlength=len(frame.head))
    excess = np.maximum(counts - np.median(counts[frame.live]), 0)[:, None]
    spare = np.minimum(class_sums(won, pool.labels, len(counts)), excess).sum(axis=0)
    signs = held * spare / np.maximum(sizes, 1)
    # A pool that holds most of the added classes is likely to hold the others.
    signs = (signs + signs.mean()) / 2
    return signs * (signs > c.PRESENCE + 1 / (len(signs) + 1))


def disputed(sample: Sample, n_known: int, won: Array) -> Array:
    """Mark what an added class wins near its examples, from a known one that keeps a third."""
    in_pool, marked = sample.kinds == Kind.POOL, np.zeros(len(sample), bool)
    inputs, labels = sample.inputs - sample.inputs[in_pool].mean(axis=0), sample.labels[in_pool]
    own, pool = inputs[(sample.kinds == Kind.EXAMPLE) & (sample.labels >= n_known)], inputs[in_pool]
    is_spare = won & (3 * np.bincount(labels, ~won) >= np.bincount(labels))[labels]
    marked[np.flatnonzero(in_pool)[is_spare]] = are_nearer(pool[is_spare], own, pool[~won], 3)
    return marked


def sorted_out(sample: Sample, n_known: int, won: Array, presence: Array, spared: Array) -> Sample:
    """Give added classes the inputs of the pool that they `won`."""
    in_pool, (inputs, members) = sample.kinds == Kind.POOL, np.nonzero(won * presence)
    places = np.flatnonzero(in_pool)[inputs]
    kinds, labels, worth = sample.kinds.copy(), sample.labels.copy(), sample.worth.copy()
    kinds[places], labels[places] = Kind.GUESS, n_known + members
    most = c.POOL_WORTH * presence[members]
    worth[places] = most / (won.sum(axis=0)[members] + most)
    # Those classes have more inputs than they won, perhaps twice as many again. They lie where
    # those did, or else the model is unsure of them. Only the rest protect known classes.
    unsure = np.quantile(sample.leads[in_pool], min(2 * len(places) / len(won), 1))
    mixed = np.isin(labels, sample.labels[places]) | (sample.leads < unsure)
    # Classes that win only a little of a pool win mostly strangers, and learn nothing there.
    is_scarce = 2 * len(places) * (len(presence) + 1) < len(won)
    dropped = in_pool & np.where(kinds == Kind.GUESS, is_scarce, mixed | spared)
    return replace(sample, kinds=kinds, labels=labels, worth=worth).only(~dropped)

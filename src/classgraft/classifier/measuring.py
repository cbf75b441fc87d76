"""Measures a classifier on labelled inputs, whose labels may be names from before an edit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from classgraft.classifier.scoring import Scorer
from classgraft.core import accuracy
from classgraft.core.decision import Contest
from classgraft.core.head import Array
from classgraft.errors import InputError, notify
from classgraft.evidence import lineage
from classgraft.features.content import text_key
from classgraft.features.embedder import Inputs
from classgraft.names import listing
from classgraft.results.evaluation import Evaluation


def evaluation(
    scorer: Scorer,
    inputs: Inputs,
    labels: Sequence[str],
    older: Scorer | None = None,
    *,
    with_aucs: bool = True,
) -> Evaluation:
    catalog, outputs = scorer.state.catalog, scorer.outputs
    choices = _choices(scorer, labels)
    ranking = _Ranking(scorer, np.unique(np.concatenate([*choices.values()])))
    names: list[str] = []
    truths = np.array([choices[label][0] if len(choices[label]) else -1 for label in labels])
    has_choice = np.array([len(choices[label]) > 1 for label in labels])
    contests, texts = [], set()
    for chunk, logits, contest in scorer.contests(inputs):
        pooled, start = outputs.pooled(logits, scorer.head.multi_label), len(names)
        for place in np.flatnonzero(has_choice[start : start + len(chunk)]).tolist():
            among = choices[labels[start + place]]
            truths[start + place] = among[pooled[place, among].argmax()]
        names += chunk.names
        texts |= {n for n, key in zip(chunk.names, chunk.keys, strict=True) if key == text_key(n)}
        contests.append(contest)
        if with_aucs:
            ranking.enter(chunk.features, pooled, truths[start : len(names)])

    kept = np.flatnonzero(truths >= 0)
    truth, contest = truths[kept], Contest.join(contests).take(kept)
    aucs = ranking.aucs(truth) if with_aucs else {}
    classes, n_known = tuple(catalog.rows_of), len(catalog.known_classes)
    found = Evaluation(
        classes,
        n_known,
        [names[n] for n in kept],
        truth,
        contest,
        outputs.shift,
        aucs,
        frozenset(texts),
    )
    if older is None:
        return found
    answers = Contest.join([c for *_, c in older.contests(inputs)]).winners(older.outputs.shift)
    heirs = lineage.successors(older.state.catalog, catalog)
    return replace(
        found, against=found.compare(tuple(older.state.catalog.rows_of), answers[kept], heirs)
    )


class _Ranking:
    """The AUCs of the `present` classes, which need every input's log odds for each of them.

    Where those would take more room than the features, it keeps the features and scores again.
    """

    def __init__(self, scorer: Scorer, present: Array) -> None:
        self._scorer, self._present = scorer, present
        self._keeps_odds = len(present) <= scorer.head.width
        self._own: list[Array] = []
        self._chunks: list[tuple[Array, Array]] = []

    def enter(self, features: Array, pooled: Array, truths: Array) -> None:
        odds, kept = self._odds(pooled), np.flatnonzero(truths >= 0)
        self._own.append(odds[self._present.searchsorted(truths[kept]), kept])
        self._chunks.append((odds if self._keeps_odds else features, kept))

    def aucs(self, truths: Array) -> dict[int, float]:
        blocks = (self._recalled(held)[:, kept] for held, kept in self._chunks)
        own, labels = np.concatenate(self._own), self._present.searchsorted(truths)
        found = accuracy.aucs(own, labels, len(self._present), blocks)
        return dict(zip(self._present.tolist(), found.tolist(), strict=True))

    def _odds(self, pooled: Array) -> Array:
        return accuracy.every_log_odds(pooled, self._scorer.head.multi_label).T[self._present]

    def _recalled(self, held: Array) -> Array:
        if self._keeps_odds:
            return held
        logits = self._scorer.logits_of(held)
        return self._odds(self._scorer.outputs.pooled(logits, self._scorer.head.multi_label))


def best_shift(measured: Evaluation, max_known_loss: float | None) -> float:
    if not (measured.labels < measured.n_known).any():
        raise InputError("Balancing needs inputs of known classes, to see what they lose.")
    if max_known_loss is None and not (measured.labels >= measured.n_known).any():
        raise InputError("Give inputs of added classes too, or set max_known_loss.")
    return measured.trade_off.best_shift(max_known_loss)


def _choices(scorer: Scorer, labels: Sequence[str]) -> dict[str, np.ndarray]:
    """The numbers of the classes that each label allows: a split class's children, or none."""
    if not labels:
        raise InputError("There are no inputs. Pass at least one.")
    catalog = scorer.state.catalog
    numbers = {name: number for number, name in enumerate(catalog.rows_of)}
    choices = {
        label: np.array([numbers[name] for name in lineage.classes_of(catalog, rows)], int)
        for label, rows in lineage.rows_meant(catalog, labels).items()
    }
    if retired := [label for label, among in choices.items() if not len(among)]:
        if len(retired) == len(choices):
            raise InputError(f"Every input is of a retired class: {listing(retired)}.")
        notify(f"Left out the inputs of retired classes: {listing(retired)}.")
    if parents := [label for label, among in choices.items() if len(among) > 1]:
        notify(f"An input of a split class counts as its likeliest child: {listing(parents)}.")
    return choices

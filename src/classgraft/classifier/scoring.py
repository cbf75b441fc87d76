"""Runs a head over a stream of features, keeping only what each answer needs."""

from collections.abc import Iterator
from dataclasses import dataclass, fields

import numpy as np

from classgraft.classifier.close_calls import Referee
from classgraft.core import accuracy
from classgraft.core.decision import Contest
from classgraft.core.head import Array, Head, sigmoid
from classgraft.errors import InputError, UnreadableInputsError, notify
from classgraft.evidence.state import State
from classgraft.features import Embedded
from classgraft.features.content import text_key
from classgraft.features.embedder import Embedder, Inputs
from classgraft.names import listing
from classgraft.results.evaluation import Evaluation
from classgraft.results.predictions import Guess, Match, Prediction


@dataclass(frozen=True, eq=False)
class Scorer:
    """`head` holds every class, with the dial applied."""

    embedder: Embedder
    state: State
    head: Head
    referee: Referee

    def features(self, inputs: Inputs) -> Iterator[Embedded]:
        """Yield rough features, with exact ones for the inputs that are close under this head."""
        for chunk in self.embedder.chunks(inputs, rough=True):
            yield self.referee.settled(chunk, self._logits)

    def logits(self, inputs: Inputs) -> Array:
        parts = [logits for _, logits in self._scored(inputs)]
        return np.concatenate(parts) if parts else np.empty((0, len(self.head)), np.float32)

    def predictions(self, inputs: Inputs, top: int) -> Iterator[Prediction]:
        _check_top(top)
        names = self.state.catalog.names
        for chunk, logits in self._scored(inputs):
            best = accuracy.top_columns(logits, top)
            chances = np.take_along_axis(self.head.probabilities(logits), best, axis=1)
            for name, rows, odds in zip(chunk.names, best.tolist(), chances.tolist(), strict=True):
                yield Prediction(name, tuple(map(Guess, (names[row] for row in rows), odds)))

    def matches(self, row: int, inputs: Inputs, top: int) -> list[Match]:
        _check_top(top)
        best: list[Match] = []
        try:
            for chunk, logits in self._scored(inputs):
                odds = accuracy.log_odds(logits, row, self.head.multi_label)
                for place in accuracy.top_columns(odds, top).tolist():
                    score = float(odds[place])
                    chance = float(sigmoid(score))
                    best.append(
                        Match(chunk.names[place], int(chunk.positions[place]), chance, score)
                    )
                if len(best) > 2 * top:
                    best = _strongest(best, top)
        except UnreadableInputsError as error:
            names = [name for name, _ in error.failures]
            if not best:
                raise
            notify(f"Skipped inputs that cannot be read: {listing(names, most=50)}.")
        return _strongest(best, top)

    def contest(self, inputs: Inputs) -> Contest:
        return _joined([self._contest(logits) for _, logits in self._measured(inputs)])

    def evaluation(self, inputs: Inputs, labels: Array) -> Evaluation:
        present = np.unique(labels)
        names: list[str] = []
        contests, odds, texts = [], [], []
        for chunk, logits in self._measured(inputs):
            names += chunk.names
            texts += [
                n for n, key in zip(chunk.names, chunk.keys, strict=True) if key == text_key(n)
            ]
            contests.append(self._contest(logits))
            odds.append(accuracy.every_log_odds(logits, self.head.multi_label).T[present])
        aucs = {
            row: accuracy.auc(np.concatenate([part[place] for part in odds]), labels == row)
            for place, row in enumerate(present.tolist())
        }
        catalog, shift = self.state.catalog, self.state.shift
        return Evaluation(
            catalog.names,
            catalog.n_known,
            names,
            labels,
            _joined(contests),
            shift,
            aucs,
            frozenset(texts),
        )

    def _contest(self, logits: Array) -> Contest:
        return Contest.of(logits, self.state.catalog.n_known, self.state.shift, self.head.has_bias)

    def _logits(self, features: Array) -> Array:
        return self.head.logits(self.state.transform(features))

    def _scored(self, inputs: Inputs) -> Iterator[tuple[Embedded, Array]]:
        return self._readable(self.features(inputs))

    def _measured(self, inputs: Inputs) -> Iterator[tuple[Embedded, Array]]:
        """Take no shortcut: a contest covers every shift, and each input is close at one."""
        chunks = self.embedder.chunks(inputs, rough=False, whole=True)
        return self._readable(chunk.embedded for chunk in chunks)

    def _readable(self, chunks: Iterator[Embedded]) -> Iterator[tuple[Embedded, Array]]:
        """Yield all that can be read, then raise for whatever could not."""
        failures = []
        for chunk in chunks:
            failures += chunk.failures
            if len(chunk):
                yield chunk, self._logits(chunk.features)
        if failures:
            raise UnreadableInputsError(failures)


def _joined(contests: list[Contest]) -> Contest:
    return Contest(
        *(np.concatenate([getattr(c, f.name) for c in contests]) for f in fields(Contest))
    )


def _strongest(matches: list[Match], count: int) -> list[Match]:
    return sorted(matches, key=lambda match: -match.log_odds)[:count]


def _check_top(top: int) -> None:
    if not isinstance(top, int | np.integer) or top < 1:
        raise InputError(f"top is {top!r}. It must be a whole number, 1 or more.")

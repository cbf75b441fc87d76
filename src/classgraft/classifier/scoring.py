"""Runs a head over a stream of features, keeping only what each answer needs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from classgraft.classifier.close_calls import Referee
from classgraft.core import accuracy
from classgraft.core.decision import Contest, Outputs
from classgraft.core.head import Array, Head, sigmoid
from classgraft.errors import InputError, UnreadableInputsError, notify
from classgraft.evidence.state import State
from classgraft.features import Embedded
from classgraft.features.embedder import Embedder, Inputs
from classgraft.names import listing
from classgraft.results.predictions import Guess, Match, Prediction


@dataclass(frozen=True, eq=False)
class Scorer:
    """`head` holds every output, with the shift applied. `known` is the original head."""

    embedder: Embedder
    state: State
    known: Head
    head: Head
    referee: Referee

    @cached_property
    def outputs(self) -> Outputs:
        return self.state.catalog.outputs(self.state.shift)

    def features(self, inputs: Inputs) -> Iterator[Embedded]:
        """Yield rough features, with exact ones for the inputs that are close under this head."""
        for chunk in self.embedder.chunks(inputs, rough=True):
            yield self.referee.settled(chunk, self.logits_of)

    def logits(self, inputs: Inputs) -> Array:
        parts = [logits for _, logits in self._scored(inputs)]
        return np.concatenate(parts) if parts else np.empty((0, len(self.head)), np.float32)

    def predictions(self, inputs: Inputs, top: int) -> Iterator[Prediction]:
        _check_top(top)
        names = tuple(self.state.catalog.rows_of)
        for chunk, logits in self._scored(inputs):
            best = self.outputs.ranked(logits, top)
            chances = self.head.probabilities(self.outputs.pooled(logits, self.head.multi_label))
            chances = np.take_along_axis(chances, best, axis=1)
            for name, rows, odds in zip(chunk.names, best.tolist(), chances.tolist(), strict=True):
                yield Prediction(name, tuple(map(Guess, (names[row] for row in rows), odds)))

    def matches(self, name: str, inputs: Inputs, top: int) -> list[Match]:
        _check_top(top)
        catalog, multi_label = self.state.catalog, self.head.multi_label
        number = list(catalog.rows_of.values()).index(catalog.find(name))
        best: list[Match] = []
        try:
            for chunk, logits in self._scored(inputs):
                odds = accuracy.log_odds(
                    self.outputs.pooled(logits, multi_label), number, multi_label
                )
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

    def contests(self, inputs: Inputs) -> Iterator[tuple[Embedded, Array, Contest]]:
        """Yield each chunk with its logits, and with who wins it."""
        for chunk, logits in self._measured(inputs):
            centres = None
            if not self.head.has_bias:
                centres = self.state.transform(chunk.features) @ self.known.mean_row
            yield chunk, logits, self.outputs.contest(logits, centres)

    def logits_of(self, features: Array) -> Array:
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
                yield chunk, self.logits_of(chunk.features)
        if failures:
            raise UnreadableInputsError(failures)


def _strongest(matches: list[Match], count: int) -> list[Match]:
    return sorted(matches, key=lambda match: -match.log_odds)[:count]


def _check_top(top: int) -> None:
    if not isinstance(top, int | np.integer) or top < 1:
        raise InputError(f"top is {top!r}. It must be a whole number, 1 or more.")

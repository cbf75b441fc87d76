"""Answers about single inputs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple


class Guess(NamedTuple):
    name: str
    probability: float


@dataclass(frozen=True)
class Prediction:
    """The likeliest classes for one input, best first. Index it or loop over it for them."""

    input: str
    guesses: tuple[Guess, ...]

    @property
    def name(self) -> str:
        return self.guesses[0].name

    @property
    def probability(self) -> float:
        return self.guesses[0].probability

    def __iter__(self) -> Iterator[Guess]:
        return iter(self.guesses)

    def __getitem__(self, rank: int) -> Guess:
        return self.guesses[rank]

    def __len__(self) -> int:
        return len(self.guesses)

    def to_dict(self) -> dict[str, Any]:
        guesses = [{"class": name, "probability": chance} for name, chance in self.guesses]
        return {"input": self.input, "predictions": guesses}


class Match(NamedTuple):
    """An input that `search` found. `position` counts from 0 among the inputs given."""

    input: str
    position: int
    probability: float
    log_odds: float

"""How well a classifier does on labelled inputs, alone and beside an older one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from classgraft.core.accuracy import class_accuracies, class_mean
from classgraft.core.decision import Contest, TradeOff
from classgraft.core.head import Array
from classgraft.results.comparison import ChangedAnswer, ClassLoss, Comparison, Outcome
from classgraft.results.curve import Curve
from classgraft.results.html import render

#: Each figure's name, with what it measures.
FIGURES = {
    "new_only": "added classes, competing only with each other",
    "new": "added classes, competing with all",
    "known": "known classes, competing with all",
    "harmonic": "harmonic mean of new and known",
    "all": "every class",
    "known_before": "known classes, without the added ones",
    "known_loss": "points that known classes lose to added ones",
    "all_before": "every class, without the added ones",
    "per_input": "every input counted once, not averaged over classes",
}


class ClassResult(NamedTuple):
    """Percentages, but for `auc`. `alone` is the accuracy among known or added classes only."""

    name: str
    added: bool
    inputs: int
    accuracy: float
    alone: float
    auc: float | None

    @property
    def loss(self) -> float:
        return self.alone - self.accuracy


class Confusion(NamedTuple):
    """Inputs of `actual` that were called `predicted`, by their places in `Evaluation.inputs`."""

    actual: str
    predicted: str
    rows: list[int]


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """Accuracy averaged over classes, in percent. A figure without inputs to rest on is None.

    `labels` (inputs,) and `aucs` number classes by row. `shift` is the model's present one.
    `texts` holds those of `inputs` that are the text itself, and not the name of a file.
    """

    classes: tuple[str, ...]
    n_known: int
    inputs: list[str]
    labels: Array
    contest: Contest
    shift: float
    aucs: dict[int, float]
    texts: frozenset[str] = frozenset()
    against: Comparison | None = None

    @cached_property
    def answers(self) -> Array:
        """The row of each input's predicted class."""
        return self.contest.winners(self.shift)

    @property
    def new_only(self) -> float | None:
        return class_mean(self._alone[self.n_known :])

    @property
    def new(self) -> float | None:
        return class_mean(self._accuracies[self.n_known :])

    @property
    def known(self) -> float | None:
        return class_mean(self._accuracies[: self.n_known])

    @property
    def harmonic(self) -> float | None:
        new, known = self.new, self.known
        if new is None or known is None:
            return None
        return 2 * new * known / (new + known) if new + known else 0.0

    @property
    def all(self) -> float | None:
        return class_mean(self._accuracies)

    @property
    def known_before(self) -> float | None:
        return class_mean(self._alone[: self.n_known])

    @property
    def known_loss(self) -> float | None:
        return class_mean((self._alone - self._accuracies)[: self.n_known])

    @property
    def all_before(self) -> float | None:
        return class_mean(self._accuracies_of(self.contest.best_known))

    @property
    def per_input(self) -> float:
        return 100 * float(np.mean(self.answers == self.labels))

    @cached_property
    def per_class(self) -> dict[str, ClassResult]:
        """Every class that has inputs, in row order."""
        counts = np.bincount(self.labels)
        return {
            self.classes[row]: ClassResult(
                self.classes[row],
                row >= self.n_known,
                int(counts[row]),
                float(self._accuracies[row]),
                float(self._alone[row]),
                None if np.isnan(self.aucs[row]) else self.aucs[row],
            )
            for row in np.flatnonzero(counts).tolist()
        }

    @property
    def untested(self) -> list[str]:
        """The classes that have no input, the added ones first."""
        names = self.classes[self.n_known :] + self.classes[: self.n_known]
        return [name for name in names if name not in self.per_class]

    @cached_property
    def comparison(self) -> Comparison:
        """`against`, or else the comparison with this model less its added classes."""
        return self.against or self.compare(self.classes[: self.n_known], self.contest.best_known)

    @property
    def worst(self) -> ClassLoss | None:
        """The class that loses most in `comparison`."""
        return self.comparison.worst

    @cached_property
    def confusions(self) -> list[Confusion]:
        """Every kind of mistake, the commonest first."""
        rows_of: dict[tuple[int, int], list[int]] = {}
        for row in np.flatnonzero(self.answers != self.labels).tolist():
            rows_of.setdefault((self.labels[row], self.answers[row]), []).append(row)
        found = [Confusion(self.classes[a], self.classes[p], r) for (a, p), r in rows_of.items()]
        return sorted(found, key=lambda confusion: -len(confusion.rows))

    @cached_property
    def trade_off(self) -> TradeOff:
        """`known`, `new` and `all` at every shift."""
        return TradeOff.of(self.contest, self.labels, self.n_known)

    @property
    def curve(self) -> Curve | None:
        """`trade_off` as a report draws it. None unless both kinds of class have inputs."""
        if self.harmonic is None:
            return None
        return Curve.of(self.trade_off, self.contest.tipping, self.shift)

    def public_name(self, name: str) -> str:
        """One of `inputs`, less any folders, which would tell a reader about this machine."""
        # A Windows path splits at both kinds of slash.
        return name if name in self.texts else PureWindowsPath(name).name

    def compare(
        self,
        older_classes: Sequence[str],
        older_answers: Array,
        successors: Mapping[str, tuple[str, ...]] | None = None,
    ) -> Comparison:
        """Set this beside an older model's answers to the same inputs, rows of `older_classes`.

        `successors` maps an older class to the present ones that stand for it: another name
        after a rename or a merge, several after a split, and none once it is retired. One that
        is left out stands for itself if it is still there. An older answer was right if the
        input's class is among its successors.
        """
        present = set(self.classes)
        unedited = {name: (name,) if name in present else () for name in older_classes}
        heirs: dict[str, tuple[str, ...]] = {**unedited, **(successors or {})}
        changes, right_before = [], dict.fromkeys(self.per_class, 0)
        rows = zip(self.labels, older_answers, self.answers, strict=True)
        for position, (row, older_row, answer) in enumerate(rows):
            label, before, after = self.classes[row], older_classes[older_row], self.classes[answer]
            was_right, is_right = label in heirs[before], label == after
            right_before[label] += was_right
            # After a split, the wrong child breaks an answer that the parent had right.
            if after not in heirs[before] or was_right != is_right:
                outcome: Outcome = "fixed" if is_right else "broken" if was_right else "still wrong"
                name = self.inputs[position]
                changes.append(ChangedAnswer(name, label, before, after, outcome, position))

        existing = {name for names in heirs.values() for name in names}
        losses = []
        for name, result in self.per_class.items():
            if name in existing:
                was = 100 * right_before[name] / result.inputs
                losses.append(ClassLoss(name, was, result.accuracy, was - result.accuracy))
        return Comparison(
            sorted(losses, key=lambda loss: (-loss.loss, loss.after)),
            changes,
            [name for name in self.untested if name in existing],
            {name: names for name, names in heirs.items() if names != (name,)},
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            **{figure: self[figure] for figure in FIGURES},
            "inputs": len(self.inputs),
            "worst": self.worst and self.worst._asdict(),
            "untested": self.untested,
            "per_class": {name: result._asdict() for name, result in self.per_class.items()},
            "confusions": [
                {"actual": actual, "predicted": predicted, "count": len(rows)}
                for actual, predicted, rows in self.confusions
            ],
            **({"against": self.against.to_dict()} if self.against else {}),
        }

    def __getitem__(self, figure: str) -> Any:
        if figure not in FIGURES and figure != "per_class":
            raise KeyError(figure)
        return getattr(self, figure)

    def __repr__(self) -> str:
        shown = [f"{name}={self[name]:.1f}" for name in FIGURES if self[name] is not None]
        if (worst := self.worst) and worst.loss > 0:
            shown.append(f"worst={worst.name!r} losing {worst.loss:.1f}")
        return f"Evaluation({', '.join(shown)})"

    def _repr_html_(self) -> str:
        return render("notebook.html", evaluation=self)

    def _accuracies_of(self, answers: Array) -> Array:
        return class_accuracies(answers, self.labels, len(self.classes))

    @cached_property
    def _accuracies(self) -> Array:
        return self._accuracies_of(self.answers)

    @cached_property
    def _alone(self) -> Array:
        return self._accuracies_of(self.contest.apart(self.labels, self.n_known))

"""What changed between an older model's answers and the present one's, and whether that passes."""

from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal, NamedTuple

from classgraft.names import listing

Outcome = Literal["fixed", "broken", "still wrong"]


class ChangedAnswer(NamedTuple):
    """`position` is the input's place in `Evaluation.inputs`."""

    input: str
    label: str
    before: str
    after: str
    outcome: Outcome
    position: int


class ClassLoss(NamedTuple):
    """A class's accuracy in percent, under its present name. A gain is a negative loss."""

    name: str
    before: float
    after: float
    loss: float


class LimitCheck(NamedTuple):
    """A limit in points, beside the loss that it bounds. One that has no loss to judge fails."""

    option: str
    limit: float
    loss: float | None
    passed: bool
    finding: str

    def __str__(self) -> str:
        return f"{self.finding}, and {self.option} is {self.limit:g}."


@dataclass(frozen=True)
class Comparison:
    """The existing classes, those that stand for a class of the older model, before and now.

    `losses` has those with inputs, the one that loses most first, and `untested` the others.
    `edits` maps each older class that is not simply itself to those that stand for it.
    """

    losses: list[ClassLoss]
    changes: list[ChangedAnswer]
    untested: list[str]
    edits: dict[str, tuple[str, ...]]

    @property
    def drop(self) -> float | None:
        """The points lost, averaged over `losses`."""
        return fmean(loss.loss for loss in self.losses) if self.losses else None

    @property
    def worst(self) -> ClassLoss | None:
        return self.losses[0] if self.losses else None

    @property
    def fixed(self) -> int:
        return sum(change.outcome == "fixed" for change in self.changes)

    @property
    def broken(self) -> int:
        return sum(change.outcome == "broken" for change in self.changes)

    @property
    def retired(self) -> list[str]:
        return [name for name, successors in self.edits.items() if not successors]

    def check(
        self, *, max_drop: float | None = None, max_class_drop: float | None = None
    ) -> list[LimitCheck]:
        """Judge the mean loss and the worst class's loss against the limits that are given."""
        worst = self.worst.loss if self.worst else None
        limits = [
            ("--max-drop", max_drop, self.drop, self._mean_finding),
            ("--max-class-drop", max_class_drop, worst, self._worst_finding),
        ]
        return [
            LimitCheck(option, limit, loss, loss is not None and loss <= limit + 1e-9, finding)
            for option, limit, loss, finding in limits
            if limit is not None
        ]

    def to_dict(self) -> dict[str, Any]:
        return {
            "drop": self.drop,
            "fixed": self.fixed,
            "broken": self.broken,
            "retired": self.retired,
            "losses": [loss._asdict() for loss in self.losses],
            "changes": [change._asdict() for change in self.changes],
        }

    def __str__(self) -> str:
        lines = [f"{self._mean_finding}.", *([f"{self._worst_finding}."] if self.losses else [])]
        lines.append(
            f"Answers changed: {len(self.changes):,}. "
            f"Fixed: {self.fixed:,}. Broken: {self.broken:,}."
        )
        if self.retired:
            lines.append(f"Retired: {listing(self.retired)}.")
        return "\n".join(lines)

    @property
    def _mean_finding(self) -> str:
        if self.drop is None:
            return "No input is of an existing class, so no loss can be measured"
        verb = "gain" if round(self.drop, 2) < 0 else "lose"
        return f"Existing classes {verb} {abs(self.drop):.2f} points on average"

    @property
    def _worst_finding(self) -> str:
        if self.worst is None:
            return self._mean_finding
        name, before, after, loss = self.worst
        if loss <= 0:
            return "No tested class loses accuracy"
        return (
            f"The class that loses most is {name}: {loss:.2f} points, {before:.1f} to {after:.1f}"
        )

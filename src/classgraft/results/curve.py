"""Lays out the curve between finding added classes and keeping known ones."""

from dataclasses import dataclass

import numpy as np

from classgraft.core.decision import TradeOff

MOST_POINTS = 200
#: Points that known classes may lose, for the table beside the curve.
BUDGETS = (0.5, 1, 2, 5, 10)


@dataclass(frozen=True)
class Setting:
    label: str
    shift: float
    known: float
    new: float


@dataclass(frozen=True)
class Curve:
    """`points` are (new, known) in percent, with the dial rising."""

    points: list[tuple[float, float]]
    settings: list[Setting]

    @classmethod
    def of(cls, trade_off: TradeOff) -> "Curve":
        # Even steps along the line keep its corner, however few settings lie there.
        travelled = trade_off.new - trade_off.known
        steps = np.linspace(travelled[0], travelled[-1], MOST_POINTS)
        kept = np.unique(np.searchsorted(travelled, steps).clip(max=len(travelled) - 1))
        points = zip(trade_off.new[kept].tolist(), trade_off.known[kept].tolist(), strict=True)

        labels = {trade_off.best_shift(None): "Best over all classes"}
        for budget in BUDGETS:
            labels.setdefault(trade_off.best_shift(budget), f"Known lose at most {budget:g}")
        settings = []
        for shift, label in sorted(labels.items()):
            place = np.searchsorted(trade_off.shifts, shift)
            settings.append(Setting(label, shift, trade_off.known[place], trade_off.new[place]))
        return cls(list(points), settings)

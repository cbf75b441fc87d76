"""Lays out the curve between finding added classes and keeping known ones."""

from dataclasses import dataclass

import numpy as np

from classgraft.core.decision import TradeOff
from classgraft.core.head import Array

MOST_POINTS = 200
#: Points that known classes may lose, for the table beside the curve.
BUDGETS = (0.5, 1, 2, 5, 10)


@dataclass(frozen=True)
class Setting:
    """`shift` is written as `balance --shift` takes it."""

    label: str
    shift: str
    known: float
    new: float


@dataclass(frozen=True)
class Curve:
    """`points` are (new, known) in percent, with the shift rising. `now` is the present shift."""

    points: list[tuple[float, float]]
    settings: list[Setting]
    now: str

    @classmethod
    def of(cls, trade_off: TradeOff, tipping: Array, now: float) -> "Curve":
        # Even steps along the line keep its corner, however few settings lie there.
        travelled = trade_off.new - trade_off.known
        steps = np.linspace(travelled[0], travelled[-1], MOST_POINTS)
        kept = np.unique(np.searchsorted(travelled, steps).clip(max=len(travelled) - 1))
        points = zip(trade_off.new[kept].tolist(), trade_off.known[kept].tolist(), strict=True)

        labels = {trade_off.best_shift(None): "Best over all classes"}
        for budget in BUDGETS:
            labels.setdefault(
                trade_off.best_shift(budget), f"Costs known classes {budget:g} at most"
            )
        settings = []
        for shift, label in sorted(labels.items()):
            place = np.searchsorted(trade_off.shifts, shift)
            known, new = trade_off.known[place], trade_off.new[place]
            settings.append(Setting(label, _written(shift, tipping), known, new))
        return cls(list(points), settings, _written(now, tipping))


def _written(shift: float, tipping: Array) -> str:
    """Two decimals, or as many more as keep the shift clear of where an answer tips over."""
    room = np.abs(tipping - shift).min() / 2
    texts = (f"{shift:.{digits}f}" for digits in range(2, 17))
    return next((text for text in texts if abs(float(text) - shift) <= room), repr(shift))

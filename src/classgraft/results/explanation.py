"""How an added row was made."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from classgraft.core.head import Array, Head
from classgraft.results.estimate import Share
from classgraft.results.html import render

LEADING_TERMS = 6
LOW_RELIABILITY = 0.3
#: Where the known rows carry less of a row than this, their weights explain nothing.
LEAST_MIXED_SHARE = 0.1


class Term(NamedTuple):
    name: str
    weight: float


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """An added class as a mix of known ones.

    The row is exactly the sum of `terms` times their known rows, plus `remainder` (features,).
    Any scale and offset are folded into the terms. `other_share` is the remainder's share of
    the row, which comes from examples, unlabelled inputs or a text tower. `leading_share` is
    that of the `leading` terms.
    """

    name: str
    #: The weight of each known class in `known_names`.
    mix: Array
    known_names: Sequence[str]
    remainder: Array
    leading_share: float
    other_share: float
    #: None for "unknown".
    reliability: float | None
    unrelated: bool
    method: str
    examples: int
    negatives: int
    description: str | None
    #: Of its examples, each held out. None with fewer than two.
    found: Share | None = None
    #: The points that "unknown" is set to cost the other classes.
    max_known_loss: float | None = None

    @cached_property
    def terms(self) -> list[Term]:
        """The known classes that have any weight, the largest first."""
        return self._terms(_largest(self.mix, self.mix != 0))

    @cached_property
    def leading(self) -> list[Term]:
        """The terms worth showing. There are none where the row is hardly a mix."""
        return self._terms(_leading(self.mix)) if self._is_mix else []

    @property
    def formula(self) -> str:
        if not self._is_mix:
            return f"{self.name} = a row of its own"
        parts = [f"{'-' if w < 0 else '+'} {abs(w):.2f} {short(name)}" for name, w in self.leading]
        if np.count_nonzero(self.mix) > len(self.leading):
            parts.append("+ ...")
        return f"{self.name} = {' '.join(parts).removeprefix('+ ') or '0'}"

    @property
    def shares(self) -> str:
        """Where the row comes from, in a sentence."""
        if self.method == "unknown":
            return "It wins wherever no other class stands out."
        if not self._is_mix:
            source = "its examples" if self.examples else "its words and any inputs given"
            return f"It comes from {source}. Known classes carry {1 - self.other_share:.0%} of it."
        rest = np.count_nonzero(self.mix) - len(self.leading)
        parts = [f"These terms carry {self.leading_share:.0%} of the row"]
        if rest:
            parts.append(f"{rest:,} smaller ones {1 - self.leading_share - self.other_share:.0%}")
        if self.other_share >= 0.005:
            by_examples = self.examples and self.method in ("auto", "propagation", "split")
            source = "examples" if by_examples else "evidence beyond the known rows"
            parts.append(f"{source} {self.other_share:.0%}")
        return ", ".join(parts) + "."

    @property
    def advice(self) -> str | None:
        """What to do about a class that is unlikely to work as it is."""
        if self.reliability is None:
            return None
        if self.examples:
            weak = self.reliability < LOW_RELIABILITY
            return "It needs more examples, or ones that are more alike." if weak else None
        if self.unrelated:
            return "No known class resembles it, so it needs examples. Refine it with a few."
        if self.reliability < LOW_RELIABILITY:
            return "It needs examples to work. Refine it with a few."
        return None

    @property
    def verdict(self) -> str:
        if self.reliability is None:
            return f"It is set to cost the other classes {self.max_known_loss:g} points."
        # Reliability judges the evidence, and the paper's method only ranks new classes.
        scope = ", among the added classes only" if self.method in ("paper", "fine-tuned") else ""
        found = f" It finds {self.found} held-out examples." if self.found else ""
        return f"Reliability: {self.reliability:.2f}{scope}.{found} {self.advice or ''}".rstrip()

    def to_dict(self, *, leading_only: bool = False) -> dict[str, Any]:
        terms = self.leading if leading_only else self.terms
        return {
            "class": self.name,
            "formula": self.formula,
            "method": self.method,
            "reliability": self.reliability,
            "advice": self.advice,
            "found": asdict(self.found) if self.found else None,
            "examples": self.examples,
            "negatives": self.negatives,
            "leading_share": self.leading_share,
            "other_share": self.other_share,
            "terms": [{"class": name, "weight": weight} for name, weight in terms],
        }

    def __repr__(self) -> str:
        return f"{self.formula}\n{self.shares} {self.verdict}"

    def _repr_html_(self) -> str:
        return render("notebook.html", explanation=self)

    @property
    def _is_mix(self) -> bool:
        return self.method != "unknown" and 1 - self.other_share >= LEAST_MIXED_SHARE

    def _terms(self, rows: Array) -> list[Term]:
        return [Term(self.known_names[row], float(self.mix[row])) for row in rows.tolist()]


def _largest(mix: Array, among: Array) -> Array:
    rows = np.flatnonzero(among)
    return rows[np.argsort(-np.abs(mix[rows]), kind="stable")]


def _leading(mix: Array) -> Array:
    """The rows of the largest terms, less those that would print as 0.00 beside the first."""
    sizes = np.abs(mix)
    return _largest(mix, (sizes > 0) & (sizes >= min(0.005, sizes.max())))[:LEADING_TERMS]


def needs_examples(reliability: Array, unrelated: Array) -> Array:
    return unrelated | (reliability < LOW_RELIABILITY)


def short(name: str) -> str:
    """`stupa` for `stupa, tope`."""
    return name.split(", ")[0]


def decompose(row: Array, mix: Array, known: Head) -> tuple[Array, float, float]:
    """Return the remainder, the leading terms' share and the remainder's share."""
    known_rows, mean_row = known.weights, known.mean_row
    precise = np.result_type(known_rows, np.float32)
    mixed = mix.astype(precise) @ known_rows
    remainder = row - mixed

    # What all rows have in common moves no answer, so shares are taken about the mean row.
    lead = _leading(mix)
    whole = mixed - mix.sum() * mean_row
    leading = mix[lead] @ (known_rows[lead] - mean_row)
    known_part, other_part = float(whole @ whole), float(remainder @ remainder)
    other_share = other_part / (known_part + other_part) if other_part else 0.0
    carried = float(np.clip(leading @ whole / known_part, 0, 1)) if known_part else 1.0
    return remainder, carried * (1 - other_share), other_share

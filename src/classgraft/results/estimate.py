"""What the added classes find and cost, as far as a classifier's own evidence shows."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from classgraft.core.decision import Contest
from classgraft.core.evidence import Assessment
from classgraft.core.head import Array
from classgraft.evidence.catalog import Catalog

UNCHECKED = (
    "What the known classes lose is unchecked, as there are no inputs of them. To check and limit "
    "it, refine with some of their examples or with unlabelled inputs, or run evaluate."
)


@dataclass(frozen=True)
class Share:
    """`count` of a class's `inputs`, each scored by rows that were made without it."""

    name: str
    count: int
    inputs: int

    @property
    def percent(self) -> float:
        return 100 * self.count / self.inputs

    def __str__(self) -> str:
        return f"{self.count:,} of {self.inputs:,}"


@dataclass(frozen=True, repr=False)
class Estimate:
    """`found` has the added classes with two examples or more.

    `lost` has the known classes with inputs, the one that loses most first. It counts inputs
    that the model gave to that class and now gives to an added one. Where the inputs are
    `unlabelled`, those may truly be of an added class. `unchecked` lists the other known classes.
    """

    found: dict[str, Share]
    lost: list[Share]
    unlabelled: bool
    unchecked: list[str]

    @classmethod
    def of(cls, held: Assessment, catalog: Catalog, shift: float) -> "Estimate":
        names, n_known = catalog.names, catalog.n_known
        # A merged class goes by its first row.
        firsts = np.append(np.arange(len(names)), -1)
        for rows in catalog.rows_of.values():
            firsts[rows] = rows[0]
        labels, known, new = (
            firsts[each] for each in (held.labels, held.best_known, held.best_new)
        )
        held = replace(held, labels=labels, best_known=known)
        answers = Contest(known, new, held.tipping, known).winners(shift)

        def shares(labels: Array, counted: Array) -> list[Share]:
            inputs, counts = np.bincount(labels), np.bincount(labels, counted)
            return [
                Share(names[c], int(counts[c]), int(inputs[c]))
                for c in np.flatnonzero(inputs).tolist()
            ]

        is_new = held.labels >= n_known
        found = shares(held.labels[is_new], (answers == held.labels)[is_new])
        # A pool speaks for the known classes that have no examples.
        is_known, has_examples = ~is_new & (held.labels >= 0), np.isin(held.best_known, held.labels)
        by_pool = (held.labels < 0) & ~has_examples
        labels = np.where(is_known, held.labels, held.best_known)
        taken = (answers != labels) & (held.best_known == labels)
        lost = shares(labels[is_known | by_pool], taken[is_known | by_pool])
        lost.sort(key=lambda share: (-share.percent, -share.inputs))
        checked, by_name = {s.name for s in lost}, {names[c] for c in labels[by_pool]}
        return cls(
            {share.name: share for share in found if share.inputs > 1},
            lost,
            bool(lost) and lost[0].name in by_name,
            [n for n in catalog.index.names[:n_known] if n and n not in checked],
        )

    @property
    def harm(self) -> str:
        """What the known classes lose, in a sentence or two."""
        if not self.lost:
            return UNCHECKED
        worst, kind = self.lost[0], "unlabelled inputs" if self.unlabelled else "examples"
        if worst.count:
            text = f"The known class that loses most is {worst.name}: {worst} held-out {kind}."
        else:
            text = (
                f"No known class loses any of {sum(s.inputs for s in self.lost):,} held-out inputs."
            )
        if self.unchecked:
            text += f" Known classes with no inputs, and so unchecked: {len(self.unchecked):,}."
        return text

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"found": list(map(asdict, self.found.values()))}

    def __repr__(self) -> str:
        lines = (f"{name} finds {share} held-out examples." for name, share in self.found.items())
        return "\n".join([*lines, self.harm])

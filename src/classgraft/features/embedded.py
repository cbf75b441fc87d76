"""Features together with the inputs that they came from."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from classgraft.core.head import Array
from classgraft.errors import InputError


@dataclass(frozen=True, eq=False, repr=False)
class Embedded:
    """Float32 `features` (inputs, features), which stand in for the inputs themselves.

    Each row has a name, a key (the hex digest of its content), its position among the inputs
    given, and a label where the inputs were labelled. An input that could not be read has no
    row: `failures` holds its name and the reason. `fingerprint` is the backbone's.
    """

    features: Array
    names: list[str]
    keys: list[str]
    failures: list[tuple[str, str]]
    positions: Array
    fingerprint: str
    labels: list[str] | None = None

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"Embedded({len(self)} inputs, {len(self.failures)} failures)"

    @property
    def span(self) -> int:
        """How many inputs this covers, read or not."""
        return len(self) + len(self.failures)

    def moved(self, offset: int) -> "Embedded":
        """Return this as it stands after `offset` more inputs."""
        return replace(self, positions=self.positions + offset)

    @classmethod
    def join(cls, chunks: Iterable["Embedded"]) -> "Embedded":
        """Put chunks end to end. Labels are kept if every row has one."""
        chunks = list(chunks)
        fingerprints = {chunk.fingerprint for chunk in chunks}
        if len(fingerprints) > 1:
            raise InputError(
                "These features come from different backbones. Embed them all with one model."
            )
        # A chunk of failures alone does not know how wide its features would have been.
        filled = [chunk for chunk in chunks if len(chunk)]
        labels = [label for chunk in filled for label in chunk.labels or ()]
        names = [name for chunk in filled for name in chunk.names]
        return cls(
            features=np.concatenate([c.features for c in filled] or [np.zeros((0, 0), "f4")]),
            names=names,
            keys=[key for chunk in filled for key in chunk.keys],
            failures=[failure for chunk in chunks for failure in chunk.failures],
            positions=np.concatenate([c.positions for c in filled] or [np.zeros(0, int)]),
            fingerprint=next(iter(fingerprints), ""),
            labels=labels if labels and len(labels) == len(names) else None,
        )

"""Which answers a shortcut, such as bfloat16 or a reduced decode, may have changed."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from classgraft.core.head import Array
from classgraft.features.embedded import Embedded
from classgraft.features.extractor import RoughChunk, Vectors

Logits: TypeAlias = Callable[[Array], Array]

#: A call is close if the shortcut has more than this chance of having changed it.
RISK = 0.001
# The error is measured on at least three inputs, and on one in 64 of a long job.
_FEWEST, _ONE_IN, _REMEMBERED = 3, 64, 32


class Referee:
    """Asks again for the inputs that are close. Every head on one backbone may share it."""

    def __init__(self) -> None:
        self._shortcuts: dict[str, Shortcut] = defaultdict(Shortcut)

    def settled(self, chunk: RoughChunk, logits: Logits) -> Embedded:
        """Return features whose top class under `logits` no shortcut has changed."""
        checked: Vectors = {}
        for name, rough in chunk.shortcuts.items():
            if rough:
                checked |= chunk.cached(rough)
                for keys in self._shortcuts[name].close_calls(rough, checked, logits):
                    checked |= chunk.exact(keys)
        embedded = chunk.embedded
        if not checked:
            return embedded
        rows = map(checked.get, embedded.keys, embedded.features)
        return replace(embedded, features=np.array(list(rows), np.float32))


class Shortcut:
    """Measures a shortcut's error on the inputs that are computed again without it.

    No constant would do: the error differs a hundredfold between backbones and heads.
    """

    def __init__(self) -> None:
        # Features with and without it, by digest. Unlike logits, they serve any head.
        self._pairs: dict[str, tuple[Array, Array]] = {}

    def close_calls(
        self, rough: Mapping[str, Array], checked: Mapping[str, Array], logits: Logits
    ) -> Iterator[list[str]]:
        """Yield runs of keys, the closest first. The caller adds their features to `checked`."""
        scores = logits(np.array(list(rough.values())))
        if scores.shape[1] < 2:
            return
        leads = zip(_leads(scores, scores).tolist(), rough, strict=True)
        left = sorted((lead, key) for lead, key in leads if key not in checked)
        while True:
            own = {key: (vector, checked[key]) for key, vector in rough.items() if key in checked}
            pairs = self._pairs | own
            self._pairs = dict(list(pairs.items())[-_REMEMBERED:])
            count = max(_FEWEST - len(pairs), len(rough) // _ONE_IN - len(own))
            if count <= 0 and left:
                limit = _likely_error(np.array(list(pairs.values())), logits)
                # Each run sharpens the limit, so none more than doubles the sample.
                count = sum(lead <= limit for lead, _ in left[: len(pairs)])
            if not left[:count]:
                return
            yield [key for _, key in left[:count]]
            del left[:count]


def _likely_error(pairs: Array, logits: Logits) -> float:
    """Return the error of a lead that only RISK exceed. `pairs` is (inputs, 2, features)."""
    from scipy.special import stdtrit

    rough, exact = logits(pairs[:, 0]), logits(pairs[:, 1])
    spread = np.sqrt(np.mean(_leads(rough - exact, rough) ** 2))
    # Student's t allows for a spread that comes from few inputs.
    return float(spread * stdtrit(len(pairs), 1 - RISK))


def _leads(values: Array, logits: Array) -> Array:
    """Return each row's value at the top class of `logits`, less that at the runner-up."""
    second, first = np.take_along_axis(values, np.argpartition(logits, -2)[:, -2:], axis=1).T
    return first - second

"""Running a backbone in its own library."""

import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from classgraft.backends.base import Backbone, Batch
from classgraft.core.head import Array

#: The error that float32 arithmetic may make, as a share of the features' length.
ROUNDING = 1e-4

#: Gives a few of a job's inputs, opened.
Opener: TypeAlias = Callable[[], Sequence[Any]]


def cores() -> int:
    """The cores that this process may use. OMP_NUM_THREADS lowers it, as it does for PyTorch."""
    count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return min(count, max(int(asked), 1)) if asked.isdecimal() else count


@dataclass(frozen=True)
class Engine:
    """`run` takes RGB images or texts and returns features. Threads may call it at once."""

    run: Callable[[Sequence[Any]], Array]
    is_rough: bool = False
    on_gpu: bool = False
    is_graph: bool = False


class Runner:
    """Gives an engine for each piece of work, and learns how slow the library is as it goes."""

    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone
        #: Preprocesses as the backbone does. Beside a stored graph, it loads no library.
        self.prepare: Callable[[Sequence[Any]], Batch] = backbone.prepare
        self._batches = self._inputs = 0
        self._seconds = 0.0
        self._running = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts afresh, since locks and compiled graphs cannot be copied."""
        return type(self), (self.backbone,)

    @property
    def is_settled(self) -> bool:
        """Whether enough is known to choose an engine for a long run of inputs."""
        return True

    def engine(self, expected: int, sample: Opener, *, rough: bool) -> Engine:
        """Return the best engine for `expected` more inputs, in bfloat16 only if `rough`."""
        return Engine(self._run_library, on_gpu=self._on_gpu())

    def _run_library(self, inputs: Sequence[Any]) -> Array:
        batch = self.backbone.prepare(inputs)
        # The library spreads one batch over every core itself.
        with self._running:
            start = time.perf_counter()
            features = self.backbone.run(batch)
            if self._batches:  # The first batch also pays for warming up.
                self._seconds += time.perf_counter() - start
                self._inputs += len(inputs)
            self._batches += 1
        return features

    def _on_gpu(self) -> bool:
        module = self.backbone.module()
        return module is not None and any(p.device.type != "cpu" for p in module.parameters())

"""Moving a backbone from its own library to a converted graph, once that pays."""

import logging
import shutil
import sys
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from classgraft.backends.base import Backbone, Batch
from classgraft.backends.preprocessing.images import PlainImages
from classgraft.core.head import Array
from classgraft.features.openvino import graphs
from classgraft.features.openvino.graphs import Compiled, Graph, Shelf
from classgraft.features.runner import ROUNDING, Engine, Opener, Runner, cores

#: Smaller jobs stay in float32, so that a few inputs get the library's own answers.
BULK = 64
#: The error that bfloat16 may make, as a share of the features' length. Close calls are checked.
BFLOAT16_ERROR = 0.08
# A conversion's cost in seconds, and the share of it that goes on opening a stored graph.
_FIXED_COST, _COST_PER_WEIGHT, _OPENING_SHARE = 1.5, 4e-8, 0.2
# The share of the library's time that a graph saves.
_SAVING_CONVOLUTIONS, _SAVING_OTHERWISE = 0.4, 0.2

_log = logging.getLogger("classgraft")


class GraphRunner(Runner):
    def __init__(self, backbone: Backbone) -> None:
        super().__init__(backbone)
        self._may_convert = True
        self._graph: Graph | None = None
        self._prepare: Callable[[Sequence[Any]], Batch] = backbone.prepare
        self._compiled: dict[tuple[str, int], Compiled] = {}
        self._bfloat16_holds: bool | None = None
        self._choosing = threading.Lock()

    @property
    def is_settled(self) -> bool:
        return not self._may_convert or self._batches >= 2

    def engine(self, expected: int, sample: Opener, *, rough: bool) -> Engine:
        with self._choosing:
            if self._may_convert:
                self._consider_graph(expected, sample)
            if self._graph is None:
                return super().engine(expected, sample, rough=rough)
            streams = cores() if expected >= 2 * cores() else 1
            rough = rough and expected >= BULK and self._bfloat16_is_close(streams, sample)
            compiled = self._compile("bfloat16" if rough else "float32", streams)
            return Engine(partial(self._run_graph, compiled), rough)

    def _run_graph(self, compiled: Compiled, inputs: Sequence[Any]) -> Array:
        batch = self._prepare(inputs)
        assert self._graph
        return compiled(batch) if self._graph.takes(batch) else self._run_library(inputs)

    def _compile(self, precision: str, streams: int) -> Compiled:
        assert self._graph
        if (precision, streams) not in self._compiled:
            self._compiled[precision, streams] = Compiled(self._graph, precision, streams, cores())
        return self._compiled[precision, streams]

    def _consider_graph(self, expected: int, sample: Opener) -> None:
        steps = self.backbone.image_preprocessing
        if not graphs.available():
            self._may_convert = False
        # Opening a stored graph takes a fraction of the time that importing PyTorch does.
        elif (
            steps
            and "torch" not in sys.modules
            and _may_stay_on_cpu(self.backbone)
            and self._adopt(Shelf(self.backbone, plain=True).take)
        ):
            self._prepare, self._may_convert = PlainImages(steps), False
        elif self.backbone.module() is None or self._on_gpu():
            self._may_convert = False
        elif self._inputs:
            shelf = Shelf(self.backbone, isinstance(self.backbone.preprocessor, PlainImages))
            is_stored = shelf.is_filled()
            if self._pays(expected, _OPENING_SHARE if is_stored else 1):
                self._may_convert = False
                if is_stored:
                    self._adopt(shelf.take)
                elif inputs := sample():
                    self._adopt(partial(self._convert, shelf, inputs))
                else:
                    self._may_convert = True

    def _pays(self, expected: int, share: float) -> bool:
        """Past work counts too: many small calls add up to a large job."""
        module = self.backbone.module()
        assert module is not None
        weights = sum(p.numel() for p in module.parameters())
        cost = share * (_FIXED_COST + _COST_PER_WEIGHT * weights)
        seconds = self._seconds * (1 + expected / self._inputs)
        if seconds * _SAVING_CONVOLUTIONS < cost:
            return False
        if self.backbone.modality == "text":  # In float32, a graph is no faster on texts.
            return graphs.has_bfloat16()
        filters = sum(p.numel() for p in module.parameters() if p.ndim == 4)
        return seconds * _SAVING_OTHERWISE >= cost or filters > weights / 2 or graphs.has_bfloat16()

    def _adopt(self, make: Callable[[], Graph | None]) -> bool:
        try:
            self._graph = make()
        except Exception:  # The library gives the same features, so no trouble here is the user's.
            _log.info("Running %s without OpenVINO.", self.backbone.origin, exc_info=True)
        return self._graph is not None

    def _convert(self, shelf: Shelf, inputs: Sequence[Any]) -> Graph:
        trials = [inputs]
        if self.backbone.modality == "text":
            # A trace can freeze a length, a batch size, or the absence of padding.
            trials += [inputs[:1], ["a long text " * 200, "yes"]]
        with self._running:
            try:
                graph = Graph.trace(self.backbone)
                compiled = Compiled(graph, "float32", cores(), cores())
                for batch in map(self.backbone.prepare, trials):
                    error = graphs.error(compiled(batch), self.backbone.run(batch))
                    if error > ROUNDING:
                        raise ArithmeticError(f"The graph's features are off by {error:.1e}.")
            except Exception:
                shelf.put(None)
                raise
        self._graph, self._compiled["float32", cores()] = graph, compiled
        shelf.put(graph)
        return graph

    def _bfloat16_is_close(self, streams: int, sample: Opener) -> bool:
        if self._bfloat16_holds is None and graphs.has_bfloat16() and (inputs := sample()):
            exact, rough = (
                self._run_graph(self._compile(precision, streams), inputs)
                for precision in ("float32", "bfloat16")
            )
            self._bfloat16_holds = graphs.error(rough, exact) <= BFLOAT16_ERROR
        return bool(self._bfloat16_holds)


def _may_stay_on_cpu(backbone: Backbone) -> bool:
    """Only PyTorch can say whether it has a GPU, but without a driver there is none."""
    if backbone.device is None:
        return not any(map(shutil.which, ("nvidia-smi", "rocm-smi")))
    return backbone.device == "cpu"

"""Moving a backbone from its own library to a converted graph, once that pays."""

import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

from classgraft.backends.base import Backbone
from classgraft.backends.preprocessing.images import PlainImages
from classgraft.core.head import Array
from classgraft.features.openvino import graphs
from classgraft.features.openvino.graphs import Compiled, Converted
from classgraft.features.openvino.shelf import Shelf, is_plain, spares_torch
from classgraft.features.runner import Engine, Opener, Runner, cores

#: Smaller jobs stay in float32, so that a few inputs get the library's own answers.
BULK = 64
#: The error that bfloat16 may make, as a share of the features' length. Close calls are checked.
BFLOAT16_ERROR = 0.08
# A conversion's cost in seconds, and the share of it that goes on opening a stored graph.
_FIXED_COST, _COST_PER_WEIGHT, _OPENING_SHARE = 1.5, 4e-8, 0.2
# The share of the library's time that a graph saves.
_SAVING_CONVOLUTIONS, _SAVING_OTHERWISE = 0.4, 0.2


class GraphRunner(Runner):
    def __init__(self, backbone: Backbone) -> None:
        super().__init__(backbone)
        self._may_convert = True
        self._graph: Converted | None = None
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
            return Engine(partial(self._run_graph, compiled), rough, is_graph=True)

    def _run_graph(self, compiled: Compiled, inputs: Sequence[Any]) -> Array:
        batch = self.prepare(inputs)
        assert self._graph
        return compiled(batch) if self._graph.takes(batch) else self._run_library(inputs)

    def _compile(self, precision: str, streams: int) -> Compiled:
        assert self._graph
        if (precision, streams) not in self._compiled:
            self._compiled[precision, streams] = Compiled(self._graph, precision, streams, cores())
        return self._compiled[precision, streams]

    def _consider_graph(self, expected: int, sample: Opener) -> None:
        backbone, steps = self.backbone, self.backbone.image_preprocessing
        is_cold = spares_torch(backbone.device)
        if is_cold and (graph := Shelf(backbone.fingerprint).take()):
            self.prepare = PlainImages(steps) if steps else graph.tokens()
            self._graph, self._may_convert = graph, False
        elif not graphs.available() or backbone.module() is None or self._on_gpu():
            self._may_convert = False
        elif is_cold or self._inputs:
            shelf = Shelf(backbone.fingerprint, is_plain(backbone))
            is_stored = shelf.is_filled()
            share = _OPENING_SHARE if is_stored else 1
            if not (shelf.is_earned(backbone) if is_cold else self._pays(expected, share)):
                return
            if is_stored:
                self._graph, self._may_convert = shelf.take(), False
            elif inputs := sample():
                with self._running:
                    self._graph, self._may_convert = shelf.fill(backbone, inputs), False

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

    def _bfloat16_is_close(self, streams: int, sample: Opener) -> bool:
        if self._bfloat16_holds is None and graphs.has_bfloat16() and (inputs := sample()):
            exact, rough = (
                self._run_graph(self._compile(precision, streams), inputs)
                for precision in ("float32", "bfloat16")
            )
            self._bfloat16_holds = graphs.error(rough, exact) <= BFLOAT16_ERROR
        return bool(self._bfloat16_holds)

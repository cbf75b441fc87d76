"""A backbone's graph: converted once, proved, and kept in the cache."""

import logging
import shutil
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from classgraft import cache, progress
from classgraft.backends.base import Backbone
from classgraft.backends.preprocessing.images import PlainImages
from classgraft.backends.preprocessing.padding import UNEVEN_TEXTS
from classgraft.backends.preprocessing.tokens import Tokens
from classgraft.features.openvino import graphs
from classgraft.features.openvino.graphs import Compiled, Converted
from classgraft.features.runner import ROUNDING, cores

_REFUSED = b"refused"
# The library gives the same features, so no trouble here is the user's.
_log = logging.getLogger("classgraft")


def spares_torch(device: str | None) -> bool:
    """Whether a stored graph would save importing PyTorch, which takes several times as long."""
    # Only PyTorch can say whether it has a GPU, but without a driver there is none.
    drivers = map(shutil.which, ("nvidia-smi", "rocm-smi"))
    on_cpu = not any(drivers) if device is None else device == "cpu"
    return on_cpu and "torch" not in sys.modules and graphs.available()


def is_plain(backbone: Backbone) -> bool:
    """Whether its preprocessing needs no framework."""
    return isinstance(backbone.preprocessor, PlainImages | Tokens)


class Shelf:
    """The place in the cache of the backbone with this `identity`."""

    def __init__(self, identity: str, plain: bool = True) -> None:
        self._key = f"{identity}/{plain}/{graphs.version('openvino')}/{graphs.version('torch')}"

    def is_filled(self) -> bool:
        return cache.has_graph(self._key)

    def is_earned(self, backbone: Backbone) -> bool:
        """Count an import of PyTorch that a graph would spare. Two cost more than converting."""
        module = backbone.module()
        if module is None or not is_plain(backbone) or self.is_filled():
            return False
        weights = list(module.parameters())
        on_cpu = all(weight.device.type == "cpu" for weight in weights)
        return on_cpu and cache.is_second_use(self._key, 4 * sum(w.numel() for w in weights))

    def take(self) -> Converted | None:
        data = cache.get_graph(self._key)
        try:
            return Converted.read(data) if data and data != _REFUSED else None
        except Exception:
            _log.info("Cannot open a stored graph.", exc_info=True)
            return None

    def fill(self, backbone: Backbone, inputs: Sequence[Any], **notes: Any) -> Converted | None:
        """Convert a backbone, or remember that its graph does not give the features of `inputs`."""
        graph = None
        with progress.task(f"Preparing {backbone.origin} to run faster from now on", 0):
            try:
                graph = _proved(backbone, inputs)
                graph.notes |= notes
            except Exception:
                _log.info("Running %s without OpenVINO.", backbone.origin, exc_info=True)
            # OpenVINO reports a full disk as a RuntimeError.
            with suppress(OSError, RuntimeError), tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "graph.bin")
                graph.write(path) if graph else path.write_bytes(_REFUSED)
                cache.put_graph(self._key, path)
        return graph


def _proved(backbone: Backbone, inputs: Sequence[Any]) -> Converted:
    trials = [inputs]
    if backbone.modality == "text":
        # A trace can freeze a length, a batch size, or the absence of padding.
        trials += [inputs[:1], UNEVEN_TEXTS, ["a long text " * 200, "yes"]]
    graph = Converted.trace(backbone)
    compiled = Compiled(graph, "float32", 1, cores())
    for batch in map(backbone.prepare, trials):
        if (error := graphs.error(compiled(batch), backbone.run(batch))) > ROUNDING:
            raise ArithmeticError(f"The graph's features are off by {error:.1e}.")
    return graph

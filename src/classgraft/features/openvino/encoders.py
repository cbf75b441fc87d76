"""Opening a text encoder from its stored graph, with no PyTorch and no word to the hub."""

from concurrent.futures import ThreadPoolExecutor

from classgraft import backends
from classgraft.backends.base import Backbone, Batch
from classgraft.backends.preprocessing.tokens import PROBE_TEXTS
from classgraft.core.head import Array
from classgraft.features.openvino.graphs import Compiled, Converted
from classgraft.features.openvino.shelf import Shelf, spares_torch
from classgraft.features.openvino.vocabulary import AbridgedTokens, abridged
from classgraft.features.runner import cores


class _StoredTexts(Backbone):
    def __init__(self, graph: Converted) -> None:
        short = graph.notes.get("abridged")
        # A vocabulary as large as SigLIP 2's takes as long to read as the graph to compile.
        with ThreadPoolExecutor(1) as pool:
            tokens = pool.submit(graph.tokens, short)
            self._compiled = Compiled(graph, "float32", 1, cores())
            self.use(AbridgedTokens(tokens.result(), graph.tokens) if short else tokens.result())

    def run(self, batch: Batch) -> Array:
        return self._compiled(batch)


def quickest_encoder(source: str, identity: str, device: str | None) -> backends.TextEncoder:
    """`identity` changes whenever the files at `source` do."""
    shelf = Shelf(identity) if spares_torch(device) else None
    if shelf and (graph := shelf.take()):
        return backends.TextEncoder(_StoredTexts(graph), graph.notes["visual"])
    encoder = backends.open_text_encoder(source, device=device)
    if shelf and shelf.is_earned(encoder.backbone):
        short = abridged(encoder.tokens.tokenizer.to_str()) if encoder.visual else None
        shelf.fill(encoder.backbone, PROBE_TEXTS, visual=encoder.visual, abridged=short)
    return encoder

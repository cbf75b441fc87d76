"""Inputs that a model supplies itself: sentences about its classes, and drawings."""

import hashlib
from dataclasses import replace

import numpy as np

from classgraft import cache
from classgraft.backends.base import Backend
from classgraft.core.evidence import Examples
from classgraft.evidence.catalog import Entry
from classgraft.evidence.marks import Marks, as_keys, places
from classgraft.evidence.state import State
from classgraft.features import drawing
from classgraft.features.embedder import Embedder
from classgraft.names import are_placeholders, is_latin, words
from classgraft.readers.inputs import Item

TEMPLATES = (
    "{}",
    "i have a question about {}",
    "this is about {}",
    "can you tell me about {}?",
    "i need help with {}",
)


def supplied(backend: Backend, state: State, embedder: Embedder) -> State:
    """Return the state with the sentences or drawings that the default method now needs."""
    backbone = backend.backbone
    is_needed = not {"auto", "propagation", "split"}.isdisjoint(state.methods)
    if not (is_needed and backbone and backbone.runs) or backbone.row_width:
        return replace(state, sentences=None)
    if backbone.modality == "text":
        return replace(state, sentences=_sentences(state, embedder))
    shown = np.unique(state.marks.labels[~state.marks.wrong])
    needed = not state.pool and np.count_nonzero(shown < len(backend.head)) < len(backend.head)
    # A head from `fit` or from a text tower was not trained with its backbone.
    if needed and state.drawings is None and backend.loader != "classgraft":
        return replace(state, drawings=_drawings(backend, embedder))
    return state


def _sentences_about(entry: Entry) -> list[str]:
    if entry.is_unknown:
        return []
    name = None if are_placeholders([entry.name]) else words(entry.name)
    subjects = (text for text in (name, entry.description) if text and text.strip())
    # English words around another script drown its meaning.
    return [
        template.format(subject)
        for subject in subjects
        for template in (TEMPLATES if is_latin(subject) else TEMPLATES[:1])
    ]


def _sentences(state: State, embedder: Embedder) -> Marks | None:
    about = [_sentences_about(entry.original) for entry in state.catalog.entries]
    texts = [text for some in about for text in some]
    if not texts:
        return None
    keys = as_keys(hashlib.sha256(ascii(text).encode()).digest() for text in texts)
    earlier = state.sentences or Marks.none(state.marks.features.shape[1])
    found = places(keys, earlier.keys)
    features = np.empty((len(texts), earlier.features.shape[1]), np.float32)
    features[found >= 0] = earlier.features[found[found >= 0]]
    if missing := np.flatnonzero(found < 0).tolist():
        items = [Item(texts[n], texts[n]) for n in missing]
        features[missing] = embedder.embed_all(items).features
    labels = np.arange(len(about)).repeat([len(some) for some in about])
    return Marks(features, keys, labels, np.zeros(len(keys), bool))


def _drawings(backend: Backend, embedder: Embedder) -> Examples:
    head = backend.head
    rows = hashlib.sha256(head.weights.tobytes() + head.bias.tobytes()).hexdigest()
    key = f"{embedder.fingerprint}/drawn/{rows}"
    [features] = cache.get_vectors([key]) if embedder.cache else [None]
    if features is None:
        features = drawing.draw(embedder.reader, head)
        if embedder.cache:
            cache.put_vectors([key], [features])
    features = features.reshape(-1, head.width)
    return Examples(features, np.arange(len(head)).repeat(len(features) // len(head)))

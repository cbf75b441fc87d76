"""The three ways to a Classifier."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from classgraft import limits
from classgraft.backends.bare.models import BareBackend
from classgraft.backends.base import Backbone, Backend
from classgraft.backends.options import FOR_IMAGES, Options
from classgraft.backends.registry import open_backbone, open_model, zero_shot_parts
from classgraft.backends.saved import check_options
from classgraft.classifier.detector import Detector
from classgraft.classifier.model import Classifier, check_method
from classgraft.core import paper
from classgraft.core.fitting import fit_head
from classgraft.core.head import Array, Head
from classgraft.errors import InputError, notify
from classgraft.evidence.catalog import Catalog, Entry
from classgraft.evidence.facts import describe_classes
from classgraft.evidence.marks import Marks
from classgraft.evidence.state import State
from classgraft.evidence.synthesis import Synthesis, synthesize
from classgraft.features.embedder import Embedder
from classgraft.features.resolving import resolve_examples
from classgraft.features.words import SHIPPED_ENCODER, TEXT_ENCODER, WordEmbedder, pinned
from classgraft.names import distinct_classes, unique_names
from classgraft.readers.classes import read_knowledge, read_names
from classgraft.readers.files import exists
from classgraft.storage.folder import History, open_saved


def load(
    source: Any,
    *,
    classes: Any = None,
    knowledge: Any = None,
    encoder: str | PathLike[str] | None = None,
    device: str | None = None,
    cache: bool = True,
    precision: str = "auto",
    arch: str | None = None,
    image_size: int | None = None,
    crop: float | None = None,
    mean: Any = None,
    std: Any = None,
    pixel_range: Any = None,
    preprocess: Any = None,
    multi_label: bool = False,
) -> Classifier:
    """Open a hub id, a folder, a checkpoint, an .onnx file or a live model.

    `classes` names the rows of a model that has no names, as a list or a file. With a CLIP or
    SigLIP model, it makes a zero-shot classifier. `knowledge` describes the known classes, and
    `encoder` embeds text. `arch` names a checkpoint's architecture. `image_size` and `crop` set
    the resize. Pixels are scaled to `pixel_range`, such as (0, 255), and then normalised by `mean`
    and `std`. `preprocess` is a live model's transform, processor or tokenizer. `multi_label` marks
    a sigmoid head that cannot say so itself. `precision="exact"` turns the fast path off, and
    `cache=False` the cache.
    """
    names = None if classes is None else read_names(classes)
    options = Options(
        names, device, arch, image_size, crop, preprocess, multi_label, mean, std, pixel_range
    )
    if preprocess is not None:
        options.refuse("a model that is given preprocess", *FOR_IMAGES)
    path = Path(source).expanduser() if isinstance(source, str | PathLike) else None
    if path and (opened := open_saved(path, device)):
        backend, saved, history = opened
        check_options(path, backend, options)
        if history.is_edited:
            notify(f"{source} was edited after it was saved. The edit is kept.")
        catalog = saved.state.catalog
        known = tuple(entry.original.name for entry in catalog.known)
        if names and unique_names(names) not in (known, catalog.names):
            raise InputError(f"{source} names its classes already. Leave the names out.")
        reader = _source(backend, cache, precision)
        words = WordEmbedder(saved.state.catalog.encoder, device, cache)
        rows = Synthesis(backend.head, saved.state, saved.grafts, saved.assessment)
        model = _kind(backend)(backend, reader, words, saved.state, rows, history)
        return _redescribed(model, knowledge, encoder)

    if zero_shot := zero_shot_parts(source, device, preprocess=preprocess):
        backbone, scale, bias = zero_shot
        unused = ["arch", *FOR_IMAGES, "multi_label", *(["preprocess"] if path else [])]
        options.refuse("a CLIP or SigLIP model", *unused)
        if not names:
            raise InputError(
                "A CLIP or SigLIP model has no classes of its own. Pass classes=, or --names FILE."
            )
        catalog = _catalog(names, backbone, knowledge, encoder)
        vectors = WordEmbedder(str(backbone.text_tower), device, cache).embed(catalog.entries)
        head = Head(scale * vectors, np.full(len(names), bias, np.float32))
        return _fresh(BareBackend(head, names, backbone), catalog, device, cache, precision)

    backend = open_model(source, options)
    catalog = _catalog(backend.classes, backend.backbone, knowledge, encoder, backend.descriptions)
    model = _fresh(backend, catalog, device, cache, precision)
    return replace(model, _history=History(path.resolve())) if path and exists(path) else model


def from_head(
    weights: Any,
    bias: Any,
    classes: Any,
    *,
    knowledge: Any = None,
    encoder: str | PathLike[str] | None = None,
    multi_label: bool = False,
    shared_space: bool = False,
    cache: bool = True,
) -> Classifier:
    """Start from a bare head: `weights` (classes, features), and `bias` (classes,) or None.

    Inputs are then feature arrays.
    """
    rows = _numbers(weights, "weights")
    if rows.ndim != 2 or not rows.size:
        raise InputError(f"weights has shape {rows.shape}. It must be (classes, features).")
    biases = np.zeros(len(rows), rows.dtype) if bias is None else _numbers(bias, "bias")
    if biases.shape != rows.shape[:1]:
        raise InputError(
            f"bias has shape {biases.shape}, and weights has {len(rows):,} rows. "
            "weights must be (classes, features), with one bias per class."
        )
    backend = BareBackend(Head(rows, biases, multi_label=multi_label), read_names(classes))
    catalog = _catalog(backend.classes, None, knowledge, encoder)
    return _fresh(backend, _sharing(catalog, shared_space, rows.shape[1]), None, cache, "auto")


def fit(
    inputs: Any,
    labels: Any = None,
    *,
    backbone: Any = None,
    shared_space: bool = False,
    method: str = "auto",
    knowledge: Any = None,
    encoder: str | PathLike[str] | None = None,
    device: str | None = None,
    cache: bool = True,
    precision: str = "auto",
) -> Classifier:
    """Train a head on examples of the known classes, which come out in sorted order.

    Examples are features with a name per row or, with a `backbone`, images or texts.
    `shared_space` says that knowledge vectors and features come from one embedding space.
    `method="paper"` trains a plain softmax head.
    """
    check_method(method)
    opened = None if backbone is None else open_backbone(backbone, device=device)
    source = Embedder(opened, None, cache, precision)
    inputs, typed = resolve_examples(source, inputs, labels)
    names, numbers = distinct_classes(typed)
    rows = np.array(numbers)
    catalog = _catalog(names, opened, knowledge, encoder)
    features = source.embed_all(inputs).features
    catalog = _sharing(catalog, shared_space, features.shape[1])

    learned: dict[str, Any] = {}
    if method == "paper":
        head = paper.fit_softmax(features, rows, len(names))
    else:
        learned["transform"], head, learned["stats"] = fit_head(features, rows, len(names))
    return _fresh(BareBackend(head, names, opened), catalog, device, cache, precision, **learned)


def _fresh(
    backend: Backend,
    catalog: Catalog,
    device: str | None,
    cache: bool,
    precision: str,
    **learned: Any,
) -> Classifier:
    state = State(catalog, Marks.none(backend.head.width), **learned)
    source = _source(backend, cache, precision)
    words = WordEmbedder(catalog.encoder, device, cache)
    return _kind(backend)(backend, source, words, state, synthesize(backend.head, state))


def _kind(backend: Backend) -> type[Classifier]:
    return Detector if backend.layout else Classifier


def _source(backend: Backend, cache: bool, precision: str) -> Embedder:
    head = backend.head
    return Embedder(backend.backbone, head.width, cache, precision)


def _catalog(
    names: Any,
    backbone: Backbone | None,
    knowledge: Any,
    encoder: Any,
    descriptions: Mapping[str, str] = Backend.descriptions,
) -> Catalog:
    limits.check_class_count(len(names), "The model")
    tower = backbone.text_tower if backbone else None
    usual = TEXT_ENCODER if backbone and backbone.modality == "text" else SHIPPED_ENCODER
    chosen = _located(encoder) if encoder else tower or usual
    entries = tuple(map(Entry, unique_names(names), map(descriptions.get, names)))
    is_tower = chosen == tower
    # The tower must stay at the backbone's commit. Any other encoder is pinned at its first use.
    chosen = pinned(chosen) if is_tower else chosen
    return _described(Catalog(entries, len(entries), chosen, shared_words=is_tower), knowledge)


def _located(encoder: str | PathLike[str]) -> str:
    """A saved model must find an encoder's folder from any working directory."""
    folder = Path(encoder).expanduser()
    return str(folder.resolve() if folder.is_dir() else encoder)


def _described(catalog: Catalog, knowledge: Any) -> Catalog:
    if knowledge is None:
        return catalog
    if isinstance(knowledge, np.ndarray) and knowledge.ndim == 2:
        if len(knowledge) != len(catalog.names):
            raise InputError(f"Got {len(knowledge):,} vectors for {len(catalog.names):,} classes.")
        knowledge = dict(zip(catalog.names, knowledge, strict=True))
    return describe_classes(catalog, read_knowledge(knowledge))


def _redescribed(model: Classifier, knowledge: Any, encoder: Any) -> Classifier:
    catalog = _described(model.catalog, knowledge)
    if encoder is not None and _located(encoder) not in _names_of(catalog.encoder):
        backbone = model.embedder.backbone
        catalog = replace(
            catalog,
            entries=tuple(replace(entry, words=None) for entry in catalog.entries),
            encoder=_located(encoder),
            shared_words=backbone is not None and backbone.text_tower == _located(encoder),
        )
    return (
        model
        if catalog is model.catalog
        else model.with_state(replace(model.state, catalog=catalog))
    )


def _names_of(encoder: str) -> tuple[str, str]:
    """Naming an encoder again, without its commit, leaves it at that commit."""
    return encoder, encoder.partition("@")[0]


def _sharing(catalog: Catalog, shared_space: bool, width: int) -> Catalog:
    if not shared_space:
        return catalog
    vector = catalog.entries[0].vector
    if vector is not None and len(vector) != width:
        raise InputError(
            f"The knowledge vectors have length {len(vector):,} and the features {width:,}, "
            "so they cannot share a space. Leave shared_space out."
        )
    return replace(
        catalog, shared_vectors=True, shared_words=catalog.shared_words or vector is None
    )


def _numbers(values: Any, what: str) -> Array:
    """Copy an array or a tensor, keeping its floating type."""
    try:
        array = np.array(values.numpy(force=True) if hasattr(values, "detach") else values)
        array = array if array.dtype.kind == "f" else array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} is not an array of numbers: {error}") from error
    if not np.isfinite(array).all():
        raise InputError(f"{what} holds NaN or infinity.")
    return array

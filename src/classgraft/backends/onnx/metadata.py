"""What an ONNX file says about its classes and inputs, and what a user must say for it."""

import ast
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from classgraft.backends.hub import read_json
from classgraft.backends.onnx import graphs
from classgraft.backends.options import FOR_IMAGES, Options
from classgraft.backends.preprocessing.base import Preprocessor
from classgraft.backends.preprocessing.images import PlainImages, Preprocessed
from classgraft.backends.preprocessing.rows import Columns, Rows
from classgraft.backends.preprocessing.steps import ImagePreprocessing, unnormalised
from classgraft.backends.preprocessing.tokens import RawTexts, Tokens, Untokenized, from_tokenizer
from classgraft.backends.pretrained import load_processor
from classgraft.core.head import Array, Head
from classgraft.errors import InputError, ModelError, notify
from classgraft.readers.class_names import ordered_names

STEPS = "classgraft.preprocessing"
_NAME_KEYS = ("classes", "names", "labels", "class_names", "id2label")
_json = partial(json.dumps, ensure_ascii=False)


def describing_inputs(preprocessor: Preprocessor) -> dict[str, str]:
    return {"preprocessing": preprocessor.description, STEPS: json.dumps(preprocessor.to_json())}


def describing_classes(model: Any, head: Head, classes: Sequence[str]) -> dict[str, str]:
    """Return the names as `classes`, and anew wherever another tool kept them."""
    metadata = {"classes": _json(list(classes)), "multi_label": _json(head.multi_label)}
    for key, (names, show) in _name_fields(model).items():
        metadata[key] = show(dict(enumerate(classes)) if isinstance(names, dict) else list(classes))
    return metadata


def own_names(model: Any, config: dict[str, Any], labels: Array | None) -> list[str] | None:
    found = (names for names, _ in _name_fields(model).values())
    texts = list(labels) if labels is not None and labels.dtype.kind == "O" else None
    return ordered_names(next(found, config.get("id2label", texts)))


def _name_fields(model: Any) -> dict[str, tuple[Any, Callable[[Any], str]]]:
    """Return the names under each key, and how they are written there: as JSON or as Python."""
    metadata, fields = graphs.read_metadata(model), {}
    for key, (parse, show) in product(_NAME_KEYS, [(ast.literal_eval, repr), (json.loads, _json)]):
        with suppress(KeyError, ValueError, SyntaxError):
            if isinstance(names := parse(metadata[key]), list | dict):
                fields[key] = names, show
    return fields


def config_beside(folder: Path | None) -> dict[str, Any]:
    """Return the transformers config that Optimum writes beside a graph, if there is one."""
    if folder is None or not (folder / "config.json").is_file():
        return {}
    config = read_json(folder / "config.json")
    return config if isinstance(config, dict) and "model_type" in config else {}


def is_channels_last(model: Any) -> bool:
    sides = graphs.shape(graphs.inputs(model)[0])
    return len(sides) == 4 and sides[3] in (1, 3) and sides[1] not in (1, 3)


def read_preprocessor(model: Any, options: Options, beside: Path | None = None) -> Preprocessor:
    """The user's word comes first, then the file's, then that of a processor saved `beside` it."""
    values = graphs.inputs(model)
    name, sides = values[0].name, graphs.shape(values[0])[1:]
    is_text = "input_ids" in [value.name for value in values]
    preprocess, noted = options.preprocess, graphs.read_metadata(model)
    if len(values) == 1 and graphs.dtype(values[0]).kind == "O":
        options.refuse("a graph that reads texts itself", *FOR_IMAGES, "preprocess")
        return RawTexts(name, (1,) * len(sides))
    if len(values) > 1 and not is_text and all(graphs.shape(v)[1:] == [1] for v in values):
        options.refuse("a graph that reads a table", *FOR_IMAGES, "preprocess")
        return Columns({value.name: graphs.dtype(value) for value in values})
    if preprocess is None and not options.given(*FOR_IMAGES):
        if steps := noted.get(STEPS):
            return _from_json(json.loads(steps), name)
        if beside:
            preprocess = load_processor(beside, "text" if is_text else "image")
    if is_text:
        options.refuse("a text model", *FOR_IMAGES)
        names = [value.name for value in values]
        if preprocess is None:
            return Untokenized([5] * (sides[0] or 8), names)
        names = list(dict.fromkeys([*names, "attention_mask"]))  # It marks the padding.
        # A tokenizer with no limit claims a huge one.
        limit = preprocess.model_max_length
        window = sides[0] or (limit if limit < 2**32 else 512)
        return from_tokenizer(preprocess, names, window, fill=bool(sides[0]))
    if len(values) == 1 and len(sides) == 3 and graphs.dtype(values[0]) == np.uint8:
        options.refuse("a graph that reads pixels as bytes", "mean", "std")
        options = replace(options, pixel_range=(0, 255), crop=options.crop or 1)
    elif len(values) > 1 or graphs.dtype(values[0]).kind != "f":
        listed = ", ".join(f"{value.name} ({graphs.dtype(value)})" for value in values)
        raise ModelError(f"The graph reads {listed}. It must read one array, or input_ids.")
    if is_channels_last(model):
        sides = [sides[2], *sides[:2]]
    if preprocess is None and noted.get("task") == "classify" and "imgsz" in noted:
        size = options.image_size or ast.literal_eval(noted["imgsz"])
        preprocess = unnormalised(size, options.crop, sides[0] or 3)
        preprocess = replace(preprocess, **options.normalisation(sides[0] or 3))
    preprocessor = _images(name, sides, preprocess, options, is_channels_last(model))
    if len(sides) == 3 and all(sides) and tuple(sides[1:]) != preprocessor.shape[1:]:
        raise InputError(
            f"The graph reads images of {sides[2]}x{sides[1]}, which this preprocessing does not "
            f"give: {preprocessor.description}."
        )
    return preprocessor


def _from_json(fields: dict[str, Any], name: str) -> Preprocessor:
    """Rebuild a preprocessor for a model whose first input is called `name`."""
    if "text" in fields:
        return Tokens.from_json(fields["text"])
    if "ids" in fields:
        return Untokenized(fields["ids"], fields["names"])
    if "rows" in fields:
        return Rows(fields["rows"], fields["columns"], name, np.float64)
    if "image" in fields:
        return PlainImages(ImagePreprocessing.from_json(fields["image"]), name)
    return Preprocessed(tuple(fields["shape"]), name)


def _images(
    name: str, sides: list[Any], preprocess: Any, options: Options, channels_last: bool
) -> Preprocessor:
    if hasattr(preprocess, "save_pretrained"):
        from classgraft.backends.preprocessing.processors import from_processor

        return from_processor(preprocess, sides[0] or 3, name)
    if preprocess is not None:
        from classgraft.backends.preprocessing.transforms import from_transform

        return from_transform(preprocess, name, "L" if sides[0] == 1 else "RGB", channels_last)
    if size := options.image_size or (options.given(*FOR_IMAGES) and sides[-1]):
        return PlainImages(options.guessed(size, "The graph", sides[0] or 3), name)
    if len(sides) == 1 and sides[0]:
        return Rows(sides[0], name=name, dtype=np.float64)
    # A graph that takes any size is checked at the usual one.
    usual = [3, 224, 224] if len(sides) == 3 else sides
    if not sides or None in usual:
        raise ModelError(f"The graph does not declare the shape of {name}. Give --image-size.")
    return Preprocessed(tuple(own or other for own, other in zip(sides, usual, strict=True)), name)


def note_lost_preprocessing(preprocessor: Preprocessor) -> None:
    if preprocessor.is_code and not preprocessor.steps:
        notify(
            f"The preprocessing ({preprocessor.description}) is code, which an ONNX file cannot "
            "hold. The saved graph takes preprocessed arrays."
        )

"""transformers image and text classifiers: from the hub, a folder, a live model or a pipeline."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

from classgraft.backends.base import Backend
from classgraft.backends.hub import ModelFiles, explained, locate
from classgraft.backends.options import FOR_IMAGES, Options
from classgraft.backends.preprocessing.base import Preprocessor
from classgraft.backends.preprocessing.images import Preprocessed
from classgraft.backends.preprocessing.processors import from_processor, to_processor
from classgraft.backends.preprocessing.tokens import Untokenized, from_tokenizer
from classgraft.backends.pretrained import load_processor, quietly
from classgraft.backends.pytorch.backbone import Call
from classgraft.backends.pytorch.models import TorchBackend
from classgraft.backends.pytorch.modules import as_module
from classgraft.backends.rewriting import LOADING, label_transformers
from classgraft.backends.tasks import check_task
from classgraft.backends.transformers import files
from classgraft.core.head import Head
from classgraft.errors import InputError, ModelError

_MULTI_LABEL = "multi_label_classification"


class _Repadded(Call):
    """Pads as the model's config says, since a decoder finds a text's last token by that.

    Where the config names no pad token, any real one could also end a text. So -1 stands in.
    """

    def __init__(self, model: Any, names: Sequence[str]) -> None:
        super().__init__(model, names)
        config = model.config.get_text_config()
        if getattr(config, "pad_token_id", None) is None:
            config.pad_token_id = -1
        self.pad_id = config.pad_token_id
        for layer in model.modules():
            if isinstance(layer, nn.Embedding):
                layer.register_forward_pre_hook(_as_valid_ids)

    def forward(self, *tensors: torch.Tensor) -> torch.Tensor:
        ids, *others = tensors
        if "attention_mask" in self.names:
            ids = ids.masked_fill(tensors[self.names.index("attention_mask")] == 0, self.pad_id)
        return super().forward(ids, *others)


def _as_valid_ids(layer: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(x.clamp(min=0) if torch.is_tensor(x) else x for x in inputs)


class TransformersBackend(TorchBackend):
    family = "transformers"

    def __init__(self, model: Any, processor: Any, origin: str, options: Options) -> None:
        modality = _modality(type(files.without_adapter(model)).__name__, origin)
        options.refuse("a transformers model", "arch", *([] if modality == "image" else FOR_IMAGES))
        if options.given(*FOR_IMAGES):
            processor = _adjusted(processor, model.config, options, origin)
        self.processor, self.loader = processor, f"{modality}-classification"
        self.loading = LOADING[self.loader]
        with explained(f"Cannot preprocess for {origin}"):
            preprocessor = (_images if modality == "image" else _texts)(model, processor)
        if model.config.problem_type == "regression" and options.classes is None:
            raise ModelError(f"{origin} predicts numbers, not classes, so it cannot be extended.")
        if options.saved or model.config.problem_type == _MULTI_LABEL:
            options = replace(options, multi_label=model.config.problem_type == _MULTI_LABEL)
        pad_id = getattr(model.config.get_text_config(), "pad_token_id", None)
        is_agreed = pad_id is not None and pad_id == getattr(processor, "pad_token_id", pad_id)
        kind = Call if modality == "image" or is_agreed else _Repadded
        call = partial(kind, names=tuple(preprocessor.probe()))
        with quietly():
            super().__init__(model, call, preprocessor, origin, options)

    def own_names(self, head: Head) -> Sequence[str] | None:
        labels = self.backbone.model.config.id2label  # type: ignore[union-attr]
        return [str(labels[row]) for row in range(len(labels)) if row in labels]  # type: ignore

    def label(self, model: Any, head: Head, classes: Sequence[str]) -> None:
        config = model.config
        label_transformers(vars(config), classes)
        if head.multi_label:
            config.problem_type = _MULTI_LABEL
        elif config.problem_type:
            config.problem_type = "single_label_classification"

    def write(self, folder: Path, head: Head, classes: Sequence[str]) -> dict[str, Any]:
        files.write(folder, self.grown(head, classes), self.processor)
        saved = files.load_config(locate(folder)).id2label
        if [saved[row] for row in range(len(saved))] != list(classes):
            raise ModelError(f"The config of {self.origin} does not keep class names as it saves.")
        return self.summary()


def open_source(source: ModelFiles, options: Options) -> Backend:
    name = (source.config.get("architectures") or [source.config["model_type"]])[0]
    _modality(name, source.origin)  # Before any weights are fetched.
    config = files.load_config(source)
    kind, modality = classifier_class(name, source.origin)
    model = files.load_model(kind, source, config)
    processor = own_processor(options.preprocess, modality) or load_processor(
        source.folder, modality
    )
    return TransformersBackend(model, processor, source.origin, options)


def open_live(model: Any, options: Options) -> Backend:
    preprocess = options.preprocess
    if not isinstance(model, nn.Module):
        if not isinstance(model, transformers.Pipeline):
            raise ModelError(f"A {type(model).__name__} is not a model. Pass it as preprocess=.")
        preprocess, model = preprocess or model, model.model
    processor, origin = live_parts(model, preprocess)
    backend = TransformersBackend(copy.deepcopy(model), processor, origin, options)
    return backend if _rebuilds(backend) else as_module(backend)


def live_parts(model: Any, preprocess: Any) -> tuple[Any, str]:
    """Return a live model's processor, and where the model came from."""
    name = model.name_or_path
    origin = Path(name).name if Path(name).exists() or Path(name).is_absolute() else name
    origin = origin or type(model).__name__
    modality = _modality(type(model).__name__, origin)
    return own_processor(preprocess, modality) or files.find_processor(model, modality), origin


def classifier_class(name: str, origin: str) -> tuple[Any, str]:
    """Return the class that loads the architecture `name`, and what it reads."""
    modality = _modality(name, origin)
    task = "Image" if modality == "image" else "Sequence"
    auto = getattr(transformers, f"AutoModelFor{task}Classification")
    return getattr(transformers, name, auto), modality


def _rebuilds(backend: TransformersBackend) -> bool:
    """Say whether transformers would build the same layers from the model's config."""
    model: Any = backend.grown(backend.head, backend.classes)
    with torch.device("meta"), quietly():
        rebuilt = getattr(transformers, type(model).__name__, None)
        rebuilt = rebuilt and rebuilt(copy.deepcopy(model.config))
    return rebuilt is not None and _shapes(rebuilt) == _shapes(model)


def _shapes(model: nn.Module) -> dict[str, Any]:
    return {name: tensor.shape for name, tensor in model.state_dict().items()}


def _modality(architecture: str, origin: str) -> str:
    # Audio models are "for sequence classification" too, and differ in what they read.
    reads = getattr(getattr(transformers, architecture, None), "main_input_name", "")
    check_task(f"{architecture} {reads}", origin)
    if "ImageClassification" in architecture:
        return "image"
    if "SequenceClassification" in architecture:
        return "text"
    raise ModelError(
        f"{origin} is a {architecture}, not an image or text classifier. If it is a backbone, "
        "make a classifier from it with classgraft train or cg.fit."
    )


def own_processor(preprocess: Any, modality: str) -> Any:
    """Copy the image processor or tokenizer, which may lie in a processor or a pipeline."""
    if preprocess is None:
        return None
    part = getattr(preprocess, "image_processor" if modality == "image" else "tokenizer", None)
    part = preprocess if part is None else part
    if not hasattr(part, "save_pretrained") or hasattr(part, "tokenize") != (modality == "text"):
        wanted = "an image processor" if modality == "image" else "a tokenizer"
        raise InputError(f"preprocess is a {type(part).__name__}, and this model needs {wanted}.")
    return copy.deepcopy(part)


def _adjusted(processor: Any, config: Any, options: Options, origin: str) -> Any:
    """Return an image processor with the size, crop and normalisation that the user gave."""
    config = getattr(config, "vision_config", config)
    channels = getattr(config, "num_channels", 3)
    if processor is None:
        steps = options.guessed(getattr(config, "image_size", None) or 224, origin, channels)
    elif own := from_processor(processor, channels).steps:
        steps = options.applied(own)
    else:
        raise InputError(f"{origin} has a processor that options cannot change. Use preprocess=.")
    return to_processor(steps)


def _images(model: Any, processor: Any) -> Preprocessor:
    config = getattr(model.config, "vision_config", model.config)
    channels = getattr(config, "num_channels", 3)
    if processor is not None:
        return from_processor(processor, channels)
    size = getattr(config, "image_size", None) or 224
    return Preprocessed((channels, *((size, size) if isinstance(size, int) else size)))


def _texts(model: Any, tokenizer: Any) -> Preprocessor:
    if tokenizer is not None:
        names = files.input_names(model, tokenizer)
        return from_tokenizer(tokenizer, names, files.window(model, tokenizer))
    # An encoder-decoder classifies at the token that ends the text.
    end = getattr(model.config, "eos_token_id", None) if model.config.is_encoder_decoder else None
    return Untokenized([3, 4, 5, 6, 7, 8, 9, 10 if end is None else end], ["input_ids"])

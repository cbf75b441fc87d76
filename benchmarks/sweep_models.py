"""Small models with random weights for the sweep, and how their own libraries run them."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import timm
import torch
import transformers
from transformers.models.auto import modeling_auto

from tests import models

CLASSES = [*models.CLASSES, "tulip"]
_MOST_WEIGHTS = 150e6
_SMALL_WORDS = (
    "test",
    "zepto",
    "atto",
    "femto",
    "pico",
    "nano",
    "xxs",
    "tiny",
    "_t",
    "xs",
    "small",
)
_SMALL_CONFIG = {
    "hidden_size": 32,
    "embedding_size": 32,
    "intermediate_size": 32,
    "moe_intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "decoder_layers": 2,
    "num_decoder_layers": 2,
    "image_size": 64,
    "d_latents": 32,
    "d_model": 32,
    "rotary_dim": 8,
    "width_coefficient": 1.0,
    "depth_coefficient": 0.2,
    "hidden_dim": 1280,
}
#: What these default configs need in order to run, or to be saved once they are shrunk.
_QUIRKS = {
    "t5": {"decoder_start_token_id": 0},
    "xlnet": {"d_model": 32, "n_head": 2, "d_head": 16},
    "xmod": {"default_language": "en_XX"},
}


@dataclass
class Subject:
    name: str
    model: Any
    preprocess: Any
    inputs: list[Any]
    logits: Callable[[Any], np.ndarray]
    #: Opens a folder with the library alone, and returns the model and its class names.
    reload: Callable[[str], tuple[Any, list[str]]]

    def __post_init__(self) -> None:
        _liven(self.model, self.logits)
        self.expected = self.logits(self.model)
        if not np.isfinite(self.expected).all():
            raise ValueError("its random weights overflow")


def _liven(model: Any, run: Callable[[Any], np.ndarray]) -> None:
    """A fresh model's zero layers and unfitted batch norms would make its logits ignore inputs."""
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.is_floating_point() and not parameter.any():
                parameter.normal_(std=0.02)
    model.eval()
    norms = [m for m in model.modules() if isinstance(m, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 0.9
    if norms:
        run(model)
    model.eval()


def timm_families() -> list[str]:
    return [family for family in timm.list_modules() if timm.list_models(module=family)]


def timm_subject(family: str) -> Subject:
    name = min(sorted(timm.list_models(module=family), key=_size_hint)[:3], key=_timm_weights)
    images = models.images(2)

    @torch.no_grad()
    def logits(model: Any) -> np.ndarray:
        transform = timm.data.create_transform(**timm.data.resolve_input_data_config(model))
        return model(torch.stack([transform(image) for image in images])).numpy()

    def reload(folder: str) -> tuple[Any, list[str]]:
        model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
        return model, model.pretrained_cfg["label_names"]

    def build(**arguments: Any) -> Subject:
        model = timm.create_model(name, num_classes=len(CLASSES), **arguments)
        return Subject(name, model, None, images, logits, reload)

    # Smaller images, and fewer blocks in a large transformer, where the architecture allows them.
    for size in (64, 112):
        small: dict[str, Any] = {"pretrained_cfg_overlay": {"input_size": (3, size, size)}}
        for shallow in [{"depth": 2}] * (_timm_weights(name) > 50e6) + [{}]:
            with suppress(Exception):
                return build(**small, **shallow)
    return build()


def _size_hint(name: str) -> tuple[int, list[int]]:
    word = next((rank for rank, word in enumerate(_SMALL_WORDS) if word in name), len(_SMALL_WORDS))
    return word, [int(number) for number in re.findall(r"\d+", name)]


@cache
def _timm_weights(name: str) -> int:
    with torch.device("meta"):
        return sum(parameter.numel() for parameter in timm.create_model(name).parameters())


def image_types() -> list[str]:
    return sorted(modeling_auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES)


def text_types() -> list[str]:
    return sorted(modeling_auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES)


def image_subject(kind: str) -> Subject:
    def processor(config: Any) -> Any:
        return transformers.IMAGE_PROCESSOR_MAPPING[type(config)]["torchvision"]()

    def resized(config: Any) -> Any:
        size = np.max(getattr(getattr(config, "vision_config", config), "image_size", 64)).item()
        return transformers.ViTImageProcessor(size={"height": size, "width": size})

    auto = transformers.AutoModelForImageClassification
    return _transformers_subject(auto, kind, [resized, processor], models.images(2), {})


def text_subject(kind: str) -> Subject:
    auto = transformers.AutoModelForSequenceClassification
    tokenizer = models.tokenizer()
    tokenizer.model_input_names = ["input_ids", "attention_mask"]
    return _transformers_subject(auto, kind, [lambda _: tokenizer], models.TEXTS, {"padding": True})


def _transformers_subject(
    auto: Any, kind: str, processors: list[Callable[[Any], Any]], inputs: list[Any], settings: Any
) -> Subject:
    """Return the first config and processor with which the library itself runs."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    def reload(folder: str) -> tuple[Any, list[str]]:
        model = auto.from_pretrained(folder)
        return model, list(model.config.id2label.values())

    failure: Exception = ValueError("it has no default config")
    for make in processors:
        for config in _configs(kind):
            try:
                with torch.device("meta"):
                    if auto.from_config(config).num_parameters() > _MOST_WEIGHTS:
                        raise ValueError("its default config is too large")
                processor = make(config)
                # Each input alone, since padding changes some models' logits.
                batches = [processor([one], return_tensors="pt", **settings) for one in inputs]

                @torch.no_grad()
                def logits(model: Any, batches: list[Any] = batches) -> Any:
                    return torch.cat([model(**batch).logits for batch in batches]).numpy()

                model = auto.from_config(config, dtype=torch.float32)
                return Subject(type(model).__name__, model, processor, inputs, logits, reload)
            except Exception as error:
                failure = error
    raise failure


def _configs(kind: str) -> Iterator[Any]:
    """Yield the default config made narrow and shallow, then shallow, then as it is."""
    shallow = {key: value for key, value in _SMALL_CONFIG.items() if re.search("layers|image", key)}
    for sizes in (_SMALL_CONFIG, shallow, {}):
        config = transformers.AutoConfig.for_model(kind)
        config.num_labels, config.architectures = len(CLASSES), []
        _shrink(config, sizes)
        try:
            config = type(config).from_dict(config.to_dict())
        except Exception:
            # The library refuses these sizes.
            continue
        yield config


def _shrink(config: Any, sizes: dict[str, int]) -> None:
    # The token ids are those of the sweep's tokenizer.
    tokens = {"vocab_size": 256, "pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
    for key, value in (sizes | tokens).items():
        with suppress(Exception):
            if isinstance(getattr(config, key), int | float | None):
                setattr(config, key, value)
    if sizes and isinstance(getattr(config, "depths", None), list | tuple):
        config.depths = [1] * len(config.depths)
    if hasattr(config, "_out_features"):
        config._out_features = config._out_indices = None
    if config.model_type in _QUIRKS:
        config.update(_QUIRKS[config.model_type])
    if sizes and hasattr(config, "kv_lora_rank"):
        config.head_dim = config.qk_rope_head_dim
    if sizes and hasattr(config, "attention_types"):
        config.attention_types, config.attention_layers = [[["global"], 2]], ["global"] * 2
    for key in ("layer_types", "mlp_layer_types"):
        if sizes and vars(config).get(key):
            setattr(config, key, [getattr(config, key)[0], getattr(config, key)[-1]])
    for inner in vars(config).values():
        if isinstance(inner, transformers.PreTrainedConfig):
            _shrink(inner, sizes)

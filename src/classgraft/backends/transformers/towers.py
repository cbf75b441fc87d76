"""transformers image models as backbones: DINOv2, ViT, ResNet, and half of CLIP or SigLIP."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import safe_open
from torch import nn

from classgraft.backends.hub import ModelFiles, explained
from classgraft.backends.preprocessing.processors import from_processor
from classgraft.backends.pretrained import load_processor
from classgraft.backends.pytorch.backbone import Call, TorchBackbone
from classgraft.backends.tasks import check_task
from classgraft.backends.transformers import files
from classgraft.errors import ModelError

_IMAGE_HALVES = {
    "clip": "CLIPVisionModelWithProjection",
    "siglip": "SiglipVisionModel",
    "siglip2": "Siglip2VisionModel",
}


class _ImageFeatures(Call):
    """One vector per image: the projection, else the pooled output, else the first token."""

    def __init__(self, model: nn.Module, names: list[str], unit_length: bool) -> None:
        super().__init__(model, names)
        self.unit_length = unit_length

    def extra_repr(self) -> str:
        return f"unit_length={self.unit_length}"

    def forward(self, *tensors: torch.Tensor) -> torch.Tensor:
        result = self.model(**dict(zip(self.names, tensors, strict=True)))
        features = result.get("image_embeds", result.get("pooler_output"))
        if features is None:
            hidden = result["last_hidden_state"]
            features = hidden[:, 0] if hidden.ndim == 3 else hidden.mean((2, 3))
        features = features.flatten(1)
        return nn.functional.normalize(features, dim=1) if self.unit_length else features


class ImageTower(TorchBackbone):
    def __init__(
        self, model: Any, processor: Any, origin: str, device: str | None, unit_length: bool
    ) -> None:
        preprocessor = from_processor(processor, getattr(model.config, "num_channels", 3))
        view = partial(_ImageFeatures, names=list(preprocessor.probe()), unit_length=unit_length)
        super().__init__(model, view, preprocessor, origin, device)
        self.processor, self.unit_length = processor, unit_length

    def write(self, folder: Path) -> dict[str, Any]:
        files.write(folder, self.model, self.processor)
        return {"kind": "unit" if self.unit_length else "folder"}


def reads_images(source: ModelFiles) -> bool:
    return any(source.folder.glob("*processor_config.json"))


def open_image_tower(
    source: ModelFiles, device: str | None, unit_length: bool = False
) -> ImageTower:
    config = files.load_config(source)
    usual = transformers.MODEL_MAPPING.get(type(config), None)
    check_task(getattr(usual, "main_input_name", ""), source.origin)
    processor = load_processor(source.folder, "image")
    if processor is None:
        raise ModelError(
            f"{source.origin} has no image processor. Save one beside it, or pass preprocess=."
        )
    family = config.model_type.removesuffix("_vision_model")
    is_dual = config.model_type in _IMAGE_HALVES
    kind = getattr(transformers, _IMAGE_HALVES.get(family, "AutoModel"))
    if family == "clip" and not is_dual and "CLIPVisionModel" in (config.architectures or []):
        kind = transformers.CLIPVisionModel
    model = files.load_model(
        kind, source, half(config, "vision") if is_dual else config, ("pooler",)
    )
    tower = ImageTower(model, processor, source.origin, device, unit_length)
    if is_dual:
        tower.text_tower = source.address
    return tower


def half(config: Any, name: str) -> Any:
    """Return the config of one tower. CLIP keeps the width of its projection above both."""
    own = getattr(config, f"{name}_config")
    if config.model_type == "clip":
        own.projection_dim = config.projection_dim
    return own


def logit_scale_and_bias(source: ModelFiles) -> tuple[float, float]:
    """Read two numbers, without loading the text tower that lies in the same files."""
    found: dict[str, Any] = {}
    with explained(f"{source.origin} has no logit scale"):
        for path in source.folder.glob("model*.safetensors"):
            with safe_open(path, "pt") as file:
                keys = {"logit_scale", "logit_bias"} & set(file.keys())
                found |= {key: file.get_tensor(key) for key in keys}
        for path in [] if found else source.folder.glob("pytorch_model*.bin"):
            found |= torch.load(path, "cpu", weights_only=True)
        return math.exp(found["logit_scale"].item()), float(found.get("logit_bias", 0))

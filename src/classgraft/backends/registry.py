"""Choosing the family for whatever a user passes. Each family is imported only once chosen."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from classgraft.backends.base import Backbone, Backend, TextEncoder
from classgraft.backends.hub import ModelFiles, locate, scratch_folder
from classgraft.backends.options import Options
from classgraft.backends.preprocessing.images import check_size
from classgraft.errors import InputError, ModelError

_DUAL_ENCODERS = ("clip", "siglip", "siglip2")


class ZeroShot(NamedTuple):
    """A class's logit is `scale` times the cosine of image and text, plus `bias`."""

    backbone: Backbone
    scale: float
    bias: float


def open_model(
    source: Any,
    *,
    classes: Sequence[str] | None = None,
    device: str | None = None,
    arch: str | None = None,
    image_size: int | None = None,
    crop: float | None = None,
    preprocess: Any = None,
    multi_label: bool = False,
) -> Backend:
    """Open a classifier, having proved that its features times its head are its logits.

    `crop` is the share of the shorter side that the centre crop keeps. `multi_label` marks a
    model that gives each class its own sigmoid but has no way to say so.
    """
    check_size(image_size, crop)
    if preprocess is not None and (image_size or crop):
        raise InputError("Got both preprocess and a size or crop. Give one or the other.")
    options = Options(classes, device, arch, image_size, crop, preprocess, multi_label)
    return open_with(source, options)


def open_with(source: Any, options: Options) -> Backend:
    if not isinstance(source, str | os.PathLike):
        options.refuse("a live model", "arch")
        return _open_live(source, options)
    path = Path(source).expanduser()
    if path.is_file() and path.suffix.lower() == ".onnx":
        from classgraft.backends.onnx import models as onnx_models

        return onnx_models.open_file(path, options)
    if path.is_file():
        from classgraft.backends.timm import models as timm_models

        return timm_models.open_checkpoint(path, options)
    located = locate(source)
    if _is_timm(located):
        from classgraft.backends.timm import models as timm_models

        return timm_models.open_source(located, options)
    from classgraft.backends.transformers import models as transformers_models

    return transformers_models.open_source(located, options)


def _open_live(model: Any, options: Options) -> Backend:
    model = _unwrapped(model)
    libraries = _libraries(model)
    if "transformers" in libraries:
        from classgraft.backends.transformers import models as transformers_models

        return transformers_models.open_live(model, options)
    if _is_live_timm(model):
        from classgraft.backends.timm import models as timm_models

        return timm_models.open_live(model, options)
    if "torch" in libraries:
        from classgraft.backends.pytorch import modules as torch_modules

        return torch_modules.open_live(model, options)
    if "sklearn" in libraries:
        from classgraft.backends.sklearn import models as sklearn_models

        return sklearn_models.open_live(model, options)
    if "onnx" in libraries:
        from classgraft.backends.onnx import models as onnx_models

        return onnx_models.open_live(model, options)
    raise ModelError(
        f"Cannot open a {type(model).__name__} as a model. Pass a hub id, a path, or a timm, "
        "transformers, PyTorch, scikit-learn or ONNX model."
    )


def open_backbone(source: Any, *, device: str | None = None) -> Backbone:
    """Open a timm, transformers or sentence-transformers model for its features."""
    source = _unwrapped(source)
    located = source if _is_live_timm(source) else _on_disk(source)
    if not isinstance(located, ModelFiles) or _is_timm(located):
        from classgraft.backends.timm import models as timm_models

        return timm_models.open_backbone(located, device)
    from classgraft.backends.transformers import sentences, towers

    if towers.reads_images(located):
        return towers.open_image_tower(located, device)
    return sentences.open_backbone(located, device)


def open_text_encoder(source: Any, *, device: str | None = None) -> TextEncoder:
    """Open the text tower of a CLIP or SigLIP model, or a sentence encoder."""
    located = _on_disk(source)
    if _is_timm(located):
        raise ModelError(
            f"{located.origin} reads no text. Choose a CLIP, SigLIP or sentence-transformers model."
        )
    from classgraft.backends.transformers import text_encoders

    return text_encoders.open_encoder(located, device)


def zero_shot_parts(
    source: Any, device: str | None = None, *, preprocess: Any = None
) -> ZeroShot | None:
    """Return the image half of a CLIP or SigLIP model, or None for any other source.

    Its features have unit length, and its `text_tower` names the other half.
    """
    if isinstance(source, str | os.PathLike):
        if Path(source).expanduser().is_file():
            return None
        config = locate(source).config
        kind, names = config.get("model_type"), config.get("architectures") or []
    else:
        kind = getattr(getattr(source, "config", None), "model_type", None)
        names = [type(source).__name__]
    if kind not in _DUAL_ENCODERS or any("Classification" in name for name in names):
        return None
    from classgraft.backends.transformers import towers

    located = _on_disk(source, preprocess)
    backbone = towers.open_image_tower(located, device, unit_length=True)
    return ZeroShot(backbone, *towers.logit_scale_and_bias(located))


def _on_disk(source: Any, preprocess: Any = None) -> ModelFiles:
    """Locate a source. A live encoder is written out, so that later changes do not reach it."""
    if isinstance(source, str | os.PathLike):
        return locate(source)
    libraries = _libraries(source)
    if not libraries & {"transformers", "sentence_transformers"}:
        raise ModelError(
            f"Cannot take features from a {type(source).__name__}. Pass a hub id, a folder, "
            "or a timm, transformers or sentence-transformers model."
        )
    from classgraft.backends.transformers.files import write_live

    folder = scratch_folder() / type(source).__name__
    write_live(source, preprocess, folder)
    return locate(folder)


def _unwrapped(model: Any) -> Any:
    """Take a model out of DataParallel and torch.compile."""
    while type(model).__name__ in ("DataParallel", "DistributedDataParallel", "OptimizedModule"):
        model = getattr(model, "_orig_mod", None) or model.module
    return model


def _libraries(model: Any) -> set[str]:
    return {kind.__module__.partition(".")[0].removesuffix("_ml_pb2") for kind in type(model).mro()}


def _is_timm(source: ModelFiles) -> bool:
    return "architecture" in source.config and "model_type" not in source.config


def _is_live_timm(model: Any) -> bool:
    return "architecture" in (getattr(model, "pretrained_cfg", None) or {})

"""Opening whatever a user passes, by the table of families."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from classgraft.backends.base import Backbone, Backend
from classgraft.backends.families import FAMILIES, libraries
from classgraft.backends.hub import ModelFiles, locate, scratch_folder
from classgraft.backends.options import Options
from classgraft.backends.text_encoder import TextEncoder
from classgraft.errors import ModelError

_DUAL_ENCODERS = ("clip", "siglip", "siglip2")


class ZeroShot(NamedTuple):
    """A class's logit is `scale` times the cosine of image and text, plus `bias`."""

    backbone: Backbone
    scale: float
    bias: float


def open_model(source: Any, options: Options) -> Backend:
    """Open a classifier, having proved that its features times its head are its logits."""
    if not isinstance(source, str | os.PathLike):
        options.refuse("a live model", "arch")
        source, opener = _unwrapped(source), "open_live"
        refusal = f"Cannot open a {type(source).__name__} as a model."
    elif Path(source).expanduser().is_file():
        source, opener = Path(source).expanduser(), "open_file"
        refusal = f"Cannot tell what kind of model {source} is."
    else:
        source, opener = locate(source), "open_source"
        refusal = f"The config of {source.origin} is neither timm's nor transformers'."
    claimants = [family for family in FAMILIES if family.claims(source)]
    # Training scripts give their checkpoints any suffix, or none.
    for family in claimants or (FAMILIES[-1:] if opener == "open_file" else ()):
        if backend := getattr(family.load(), opener)(source, options):
            return backend
    raise ModelError(f"{refusal} Pass a hub id, a path, or a model of a supported library.")


def open_backbone(source: Any, *, device: str | None = None, kind: str | None = None) -> Backbone:
    """Open a timm, transformers or sentence-transformers model for its features.

    `kind` is what `Backbone.write` returned, where a saved model's head rests on these features.
    """
    source = _unwrapped(source)
    source = source if "timm" in libraries(source) else _on_disk(source)
    if not isinstance(source, ModelFiles) or source.is_timm:
        from classgraft.backends.timm.models import open_backbone as open_timm

        return open_timm(source, device)
    from classgraft.backends.transformers import sentences, towers

    if towers.reads_images(source):
        return towers.open_image_tower(source, device, unit_length=kind == "unit")
    return sentences.open_backbone(source, device, kind)


def open_text_encoder(source: Any, *, device: str | None = None) -> TextEncoder:
    """Open the text tower of a CLIP or SigLIP model, or a sentence encoder."""
    from classgraft.backends.transformers.text_encoders import open_encoder

    return open_encoder(_on_disk(source), device)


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
    if not libraries(source) & {"transformers", "sentence_transformers"}:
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

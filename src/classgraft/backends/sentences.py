"""Text encoders as backbones.

Most sentence-transformers models are a transformer, a pooling and a normalisation. Those run on
transformers alone, which the plain install has and which imports far sooner.
"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from classgraft.backends import transformers_files as files
from classgraft.backends.sources import Source, explained, inside, read_json, write_json
from classgraft.backends.tokens import from_tokenizer
from classgraft.backends.torch_backbone import Call, TorchBackbone
from classgraft.errors import ModelError, require

_POOLING_FLAGS = {"pooling_mode_cls_token": "cls", "pooling_mode_mean_tokens": "mean"}


@dataclass(frozen=True)
class _Recipe:
    pooling: str = "mean"
    unit_length: bool = False
    window: int | None = None


class _Pooled(Call):
    def __init__(self, model: nn.Module, names: list[str], recipe: _Recipe) -> None:
        super().__init__(model, names, "last_hidden_state")
        self.recipe = recipe

    def extra_repr(self) -> str:
        return f"{self.recipe.pooling}, unit_length={self.recipe.unit_length}"

    def forward(self, *tensors: torch.Tensor) -> torch.Tensor:
        hidden = super().forward(*tensors)
        if self.recipe.pooling == "cls":
            features = hidden[:, 0]
        else:
            mask = tensors[self.names.index("attention_mask")].unsqueeze(-1).to(hidden.dtype)
            features = (hidden * mask).sum(1) / mask.sum(1).clamp(min=1)
        return nn.functional.normalize(features, dim=1) if self.recipe.unit_length else features


class SentenceBackbone(TorchBackbone):
    def __init__(self, source: Source, recipe: _Recipe, device: str | None) -> None:
        import transformers

        config = files.load_config(source)
        is_encoder = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
        kind = transformers.AutoModelForTextEncoding if is_encoder else transformers.AutoModel
        model = files.load_model(kind, source, config, optional=("pooler",))
        # It is never read, and where a checkpoint lacks it, it differs from load to load.
        if getattr(model, "pooler", None) is not None:
            model.pooler = None
        self.tokenizer = files.load_processor(source.folder, "text")
        if self.tokenizer is None:
            raise ModelError(f"{source.origin} has no tokenizer or image processor beside it.")
        self.recipe = recipe
        names = files.input_names(model, self.tokenizer)
        window = recipe.window or files.window(model, self.tokenizer)
        view = partial(_Pooled, names=names, recipe=recipe)
        preprocessor = from_tokenizer(self.tokenizer, names, window)
        super().__init__(model, view, preprocessor, source.origin, device)

    def write(self, folder: Path) -> dict[str, Any]:
        """Write sentence-transformers' own layout."""
        files.write(folder, self.model, self.tokenizer)
        steps = ["Transformer", "Pooling", *["Normalize"] * self.recipe.unit_length]
        modules = [
            {
                "idx": index,
                "name": str(index),
                "path": f"{index}_{step}" if index else "",
                "type": f"sentence_transformers.models.{step}",
            }
            for index, step in enumerate(steps)
        ]
        write_json(folder / "modules.json", modules)
        write_json(folder / "sentence_bert_config.json", {"max_seq_length": self.recipe.window})
        (folder / "1_Pooling").mkdir()
        flags = {flag: mode == self.recipe.pooling for flag, mode in _POOLING_FLAGS.items()}
        width = {"word_embedding_dimension": self.model.config.hidden_size}  # type: ignore[union-attr]
        write_json(folder / "1_Pooling" / "config.json", width | flags)
        return {"kind": "folder"}


class _Embedded(Call):
    def forward(self, *tensors: torch.Tensor) -> torch.Tensor:
        return self.model(dict(zip(self.names, tensors, strict=True)))["sentence_embedding"]


class LibraryBackbone(TorchBackbone):
    """Any other stack of modules, such as one with a dense layer."""

    def __init__(self, source: Source, device: str | None) -> None:
        library = require("sentence_transformers", "text")
        files.load_config(source)
        with explained(f"Cannot load {source.origin}"), files.quietly():
            model = library.SentenceTransformer(
                str(source.folder), device="cpu", local_files_only=True, trust_remote_code=False
            )
            self.tokenizer = model.tokenizer
            names = files.input_names(model[0].auto_model, self.tokenizer)
        preprocessor = from_tokenizer(self.tokenizer, names, model.max_seq_length)
        super().__init__(
            model, partial(_Embedded, names=names), preprocessor, source.origin, device
        )

    def write(self, folder: Path) -> dict[str, Any]:
        files.write_live(self.model, None, folder)
        files.write(folder)
        return {"kind": "folder"}


def open_backbone(source: Source, device: str | None) -> SentenceBackbone | LibraryBackbone:
    with explained(f"Cannot read the modules of {source.origin}"):
        recipe = _read_recipe(source.folder)
    backbone = (
        SentenceBackbone(source, recipe, device) if recipe else LibraryBackbone(source, device)
    )
    backbone.text_tower = source.address
    return backbone


def _read_recipe(folder: Path) -> _Recipe | None:
    """Return how the model pools, or None where only sentence-transformers knows."""
    if not (folder / "modules.json").is_file():
        return _Recipe()
    modules = read_json(folder / "modules.json")
    paths = [inside(folder, module["path"]) for module in modules]
    for module in modules:
        if not module["type"].startswith("sentence_transformers."):
            raise ModelError(f"{folder} needs the code {module['type']}, which is never run.")
    steps = [module["type"].rpartition(".")[2] for module in modules]
    if steps not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        return None
    pooling = read_json(paths[1] / "config.json")
    flags = [key for key, value in pooling.items() if key.startswith("pooling_mode_") and value]
    modes = [_POOLING_FLAGS.get(flag) for flag in flags] or [pooling.get("pooling_mode")]
    if modes not in (["mean"], ["cls"]):
        return None
    settings = folder / "sentence_bert_config.json"
    window = read_json(settings).get("max_seq_length") if settings.is_file() else None
    return _Recipe(str(modes[0]), len(steps) == 3, window)

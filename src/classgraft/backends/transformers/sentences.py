"""Text encoders as backbones.

Most sentence-transformers models are a transformer, a pooling and a normalisation. Those run on
transformers alone, which the plain install has and which imports far sooner. The library
itself runs any model that asks for more.
"""

import threading
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from classgraft.backends.base import Batch
from classgraft.backends.hub import ModelFiles, explained, inside, read_json, write_json
from classgraft.backends.preprocessing.tokens import PROBE_TEXTS, Texts, Tokens, from_tokenizer
from classgraft.backends.pretrained import check_references, load_processor, quietly
from classgraft.backends.pytorch.backbone import Call, TorchBackbone
from classgraft.backends.transformers import files
from classgraft.errors import ModelError, require

_POOLING_FLAGS = {"pooling_mode_cls_token": "cls", "pooling_mode_mean_tokens": "mean"}
#: What a Transformer module's config may say, besides its window, if transformers alone is to do.
_USUAL_SETTINGS = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}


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
    def __init__(self, source: ModelFiles, recipe: _Recipe, device: str | None) -> None:
        import transformers

        config = files.load_config(source)
        is_encoder = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
        kind = transformers.AutoModelForTextEncoding if is_encoder else transformers.AutoModel
        model = files.load_model(kind, source, config, optional=("pooler",))
        # It is never read, and where a checkpoint lacks it, it differs from load to load.
        if getattr(model, "pooler", None) is not None:
            model.pooler = None
        self.tokenizer = load_processor(source.folder, "text")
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
    """`constants` are what the library's preprocessing gives beside its tensors."""

    def __init__(self, model: Any, names: list[str], constants: dict[str, Any]) -> None:
        super().__init__(model, names)
        self.constants, self.width = constants, model.truncate_dim

    def extra_repr(self) -> str:
        return f"width={self.width}" if self.width else ""

    def forward(self, *tensors: torch.Tensor) -> torch.Tensor:
        batch = self.constants | dict(zip(self.names, tensors, strict=True))
        return self.model(batch)["sentence_embedding"][:, : self.width]


class _LibraryTexts(Texts):
    """What `encode` does to texts, with its default prompt."""

    is_code = True
    # Each call changes the tokenizer's settings.
    _lock = threading.Lock()

    def __init__(self, model: Any) -> None:
        self.model, self.prompt = model, model.prompts.get(model.default_prompt_name) or ""
        self.description = "the model's tokenizer, as sentence-transformers calls it"
        made = model.preprocess(PROBE_TEXTS, prompt=self.prompt)
        self.constants = {name: value for name, value in made.items() if not torch.is_tensor(value)}
        self.names = [name for name in made if name not in self.constants]

    def convert(self, texts: list[str]) -> Batch:
        with self._lock:
            made = self.model.preprocess(texts, prompt=self.prompt)
        return {name: made[name].numpy() for name in self.names}

    def fits(self, text: str) -> bool:
        mask = self([text]).get("attention_mask")
        return mask is None or mask.sum() < self.model.max_seq_length

    def identity(self) -> bytes:
        return f"{self.description} {self.model.max_seq_length} {self.probe()}".encode()

    def to_json(self) -> dict[str, Any]:
        return {"ids": self(PROBE_TEXTS[:1])["input_ids"].ravel().tolist(), "names": self.names}

    def simplified(self) -> Texts:
        """Return the tokenizer and prompt where they are all, since an ONNX file holds them."""
        if not hasattr(self.model[0], "auto_model"):
            return self
        names = files.input_names(self.model[0].auto_model, self.model.tokenizer)
        plain = from_tokenizer(self.model.tokenizer, names, self.model.max_seq_length)
        if isinstance(plain, Tokens):
            plain = Tokens(plain.tokenizer, names, self.prompt)
        texts = [*PROBE_TEXTS, "a long text " * 200]
        own, bare = self(texts), plain(texts)
        is_same = all(np.array_equal(own.get(name, ()), bare[name]) for name in names)
        return plain if is_same else self


class LibraryBackbone(TorchBackbone):
    """Any other stack of modules. `bare` leaves out its default prompt and its truncation."""

    def __init__(self, source: ModelFiles, device: str | None, bare: bool) -> None:
        library = require("sentence_transformers", "text")
        with explained(f"Cannot load {source.origin}"), quietly():
            model = library.SentenceTransformer(
                str(source.folder), device="cpu", local_files_only=True, trust_remote_code=False
            )
            if bare:
                model.default_prompt_name = model.truncate_dim = None
            texts = _LibraryTexts(model)
            preprocessor = texts.simplified()
        view = partial(_Embedded, names=list(preprocessor.probe()), constants=texts.constants)
        super().__init__(model, view, preprocessor, source.origin, device)

    def write_onnx(self, path: Path) -> None:
        if "attention_mask" not in self.preprocessor.probe():
            raise ModelError(
                f"{self.origin} does not read rows of tokens, so it cannot be converted to ONNX. "
                "Save the model as a folder."
            )
        super().write_onnx(path)

    def write(self, folder: Path) -> dict[str, Any]:
        files.write_live(self.model, None, folder)
        files.write(folder)
        return {"kind": "sentences"}


def open_backbone(source: ModelFiles, device: str | None, kind: str | None = None) -> TorchBackbone:
    """`kind` is what `write` returned, where a saved model's head rests on these features."""
    with explained(f"Cannot read the modules of {source.origin}"):
        recipe = _read_recipe(source.folder)
    backbone: TorchBackbone
    if recipe and kind != "sentences":
        backbone = SentenceBackbone(source, recipe, device)
    else:
        # Release 0.1 saved such a stack as a plain folder, and ran it bare.
        backbone = LibraryBackbone(source, device, bare=kind == "folder")
    backbone.text_tower = source.address
    return backbone


def _read_recipe(folder: Path) -> _Recipe | None:
    """Return how the model pools, or None where only sentence-transformers knows."""
    if not (folder / "modules.json").is_file():
        return _Recipe()
    modules = read_json(folder / "modules.json")
    paths = [inside(folder, module["path"]) for module in modules]
    for module, path in zip(modules, paths, strict=True):
        if not module["type"].startswith("sentence_transformers."):
            raise ModelError(f"{folder} needs the code {module['type']}, which is never run.")
        check_references(path)
    steps = [module["type"].rpartition(".")[2] for module in modules]
    if steps not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        return None
    settings = _settings(folder, "sentence_*_config.json")
    window = settings.pop("max_seq_length", None)
    overall = _settings(folder, "config_sentence_transformers.json")
    if (
        paths[0] != folder
        or any(value and value != _USUAL_SETTINGS.get(key) for key, value in settings.items())
        or overall.get("truncate_dim")
        or (overall.get("prompts") or {}).get(overall.get("default_prompt_name"))
    ):
        return None
    pooling = read_json(paths[1] / "config.json")
    flags = [key for key, value in pooling.items() if key.startswith("pooling_mode_") and value]
    modes = [_POOLING_FLAGS.get(flag) for flag in flags] or [pooling.get("pooling_mode")]
    if modes not in (["mean"], ["cls"]):
        return None
    return _Recipe(str(modes[0]), len(steps) == 3, window)


def _settings(folder: Path, pattern: str) -> dict[str, Any]:
    return next(map(read_json, folder.glob(pattern)), {})

"""Embedding class names and descriptions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import transformers
from tokenizers import Tokenizer

from classgraft.backends.base import Backbone, TextEncoder
from classgraft.backends.hub import ModelFiles, explained, read_json
from classgraft.backends.preprocessing.tokens import LibraryTokens, Tokens, from_tokenizer
from classgraft.backends.pretrained import load_processor
from classgraft.backends.pytorch.backbone import Call, TorchBackbone
from classgraft.backends.transformers import files, sentences, towers
from classgraft.core.head import Array, unit
from classgraft.errors import ModelError

_BATCH_SIZE = 32
_TEXT_HALVES = {
    "clip": ("CLIPTextModelWithProjection", "text_embeds"),
    "siglip": ("SiglipTextModel", "pooler_output"),
    "siglip2": ("Siglip2TextModel", "pooler_output"),
}


class _Encoder(TextEncoder):
    def __init__(self, backbone: Backbone, visual: bool) -> None:
        self.backbone, self.visual = backbone, visual
        self.tokens: Any = backbone.preprocessor

    def embed(self, texts: Sequence[str]) -> Array:
        if not texts:
            return self.embed(["a"])[:0]
        split = [_pieces(text, self.tokens.fits) for text in texts]
        pieces = sorted({piece for parts in split for piece in parts}, key=lambda p: (len(p), p))
        vectors: dict[str, Array] = {}
        for start in range(0, len(pieces), _BATCH_SIZE):
            batch = pieces[start : start + _BATCH_SIZE]
            features = unit(self.backbone.run(self.backbone.prepare(batch)))
            vectors.update(zip(batch, features, strict=True))
        # A piece counts for as much of the text as it holds.
        sums = [sum(vectors[piece] * (len(piece) or 1) for piece in parts) for parts in split]
        return unit(np.stack(sums))


def _pieces(text: str, fits: Callable[[str], bool]) -> list[str]:
    """Halve a text until each piece fits, at a sentence's end or a space near the middle."""
    if len(text) < 2 or fits(text):
        return [text]
    middle, reach = len(text) // 2, len(text) // 4
    cut = middle
    for separator in ("\n", ". ", "; ", ", ", " "):
        found = [
            place + 1
            for place in (
                text.rfind(separator, middle - reach, middle + 1),
                text.find(separator, middle, middle + reach),
            )
            if 0 < place < len(text) - 1
        ]
        if found:
            cut = min(found, key=lambda place: abs(place - middle))
            break
    halves = [half.strip() for half in (text[:cut], text[cut:])]
    return [piece for half in halves if half for piece in _pieces(half, fits)] or [""]


def open_encoder(source: ModelFiles, device: str | None) -> TextEncoder:
    family = source.config.get("model_type", "")
    if family not in _TEXT_HALVES:
        if source.is_timm or towers.reads_images(source):
            raise ModelError(
                f"{source.origin} reads no text. Choose a CLIP, SigLIP or "
                "sentence-transformers model."
            )
        return _Encoder(sentences.open_backbone(source, device), visual=False)
    kind, output = _TEXT_HALVES[family]
    config = towers.half(files.load_config(source), "text")
    model = files.load_model(getattr(transformers, kind), source, config)
    # SigLIP was trained on texts padded to the full window, and it pools the last position.
    tokens = _tokens(source, config.max_position_embeddings, fill=family != "clip")
    view = partial(Call, names=["input_ids"], output=output)
    return _Encoder(TorchBackbone(model, view, tokens, source.origin, device), visual=True)


def _tokens(source: ModelFiles, window: int, fill: bool) -> Tokens | LibraryTokens:
    """Read tokenizer.json itself where there is one: transformers takes seconds longer."""
    path, settings = source.folder / "tokenizer.json", source.folder / "tokenizer_config.json"
    pad = read_json(settings).get("pad_token") if settings.is_file() else None
    if not path.is_file() or pad is None:
        tokenizer = load_processor(source.folder, "text")
        if tokenizer is None:
            raise ModelError(f"{source.origin} has no tokenizer. Save one beside it.")
        return from_tokenizer(tokenizer, ["input_ids"], window, fill)
    pad = pad["content"] if isinstance(pad, dict) else pad
    with explained(f"Cannot read {path}"):
        core = Tokenizer.from_file(str(path))
        core.enable_truncation(window)
        length = window if fill else None
        core.enable_padding(pad_id=core.token_to_id(pad), pad_token=pad, length=length)
    return Tokens(core, ["input_ids"])

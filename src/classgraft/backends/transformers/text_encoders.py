"""Opening the encoders of class names and descriptions."""

from functools import partial

import transformers
from tokenizers import Tokenizer

from classgraft.backends.hub import ModelFiles, explained, read_json
from classgraft.backends.preprocessing.tokens import LibraryTokens, Tokens, from_tokenizer
from classgraft.backends.pretrained import load_processor
from classgraft.backends.pytorch.backbone import Call, TorchBackbone
from classgraft.backends.text_encoder import TextEncoder
from classgraft.backends.transformers import files, sentences, towers
from classgraft.errors import ModelError

_TEXT_HALVES = {
    "clip": ("CLIPTextModelWithProjection", "text_embeds"),
    "siglip": ("SiglipTextModel", "pooler_output"),
    "siglip2": ("Siglip2TextModel", "pooler_output"),
}


def open_encoder(source: ModelFiles, device: str | None) -> TextEncoder:
    family = source.config.get("model_type", "")
    if family not in _TEXT_HALVES:
        if source.is_timm or towers.reads_images(source):
            raise ModelError(
                f"{source.origin} reads no text. Choose a CLIP, SigLIP or "
                "sentence-transformers model."
            )
        return TextEncoder(sentences.open_backbone(source, device), visual=False)
    kind, output = _TEXT_HALVES[family]
    config = towers.half(files.load_config(source), "text")
    model = files.load_model(getattr(transformers, kind), source, config)
    # SigLIP was trained on texts padded to the full window, and it pools the last position.
    tokens = _tokens(source, config.max_position_embeddings, fill=family != "clip")
    view = partial(Call, names=["input_ids"], output=output)
    return TextEncoder(TorchBackbone(model, view, tokens, source.origin, device), visual=True)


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

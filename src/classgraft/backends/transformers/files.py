"""Reading and writing transformers models."""

import inspect
from pathlib import Path
from typing import Any

from classgraft.backends.hub import ModelFiles, explained, locate, read_json, write_json
from classgraft.backends.pretrained import LOCAL, check_references, load_processor, quietly
from classgraft.backends.pytorch.backbone import shallow_copy
from classgraft.errors import ModelError

_WINDOW_WITHOUT_LIMIT = 4096


def load_config(source: ModelFiles) -> Any:
    from transformers import AutoConfig

    check_references(source.folder)
    with explained(f"Cannot read the config of {source.origin}"), quietly():
        return AutoConfig.from_pretrained(source.folder, **LOCAL)


def load_model(kind: Any, source: ModelFiles, config: Any, optional: tuple[str, ...] = ()) -> Any:
    """Load weights in their own dtype. transformers alone would fill a missing layer at random."""
    with explained(f"Cannot load {source.origin}"), quietly():
        model, report = kind.from_pretrained(
            source.folder,
            config=config,
            dtype="auto",
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            **LOCAL,
        )
    for key, saved, expected in sorted(report["mismatched_keys"]):
        if key not in optional:
            raise ModelError(
                f"Cannot load {source.origin}: {key} is {tuple(saved)} in the weights "
                f"and {tuple(expected)} in the config."
            )
    missing = sorted(key for key in report["missing_keys"] if not key.startswith(optional))
    if missing:
        raise ModelError(
            f"{source.origin} has no weights for {missing[0]}. If it is a backbone with no "
            "classes, make a classifier from it with classgraft train or cg.fit."
        )
    # A ViT classifier is saved without the pooler that ViTModel has now filled at random.
    if any(key.startswith("pooler") for key in report["missing_keys"]):
        model.pooler = None
    return model


def write(folder: Path, *parts: Any) -> None:
    """Save a model and its processors, less the paths that they were loaded from."""
    with quietly():
        for part in parts:
            if part is not None:
                part.save_pretrained(folder)
    for path in folder.glob("*config.json"):
        config = read_json(path)
        kept = {
            key: value
            for key, value in config.items()
            if not key.endswith(("name_or_path", "_file", "is_local", "local_files_only"))
        }
        if kept != config:
            write_json(path, kept)


def find_processor(model: Any, modality: str) -> Any:
    """Return the processor that lies where a live model was loaded from, if there is one."""
    name = getattr(model, "name_or_path", "")
    try:
        return load_processor(locate(name).folder, modality) if name else None
    except ModelError:
        return None


def write_live(model: Any, preprocess: Any, folder: Path) -> None:
    if not hasattr(model, "name_or_path") or hasattr(model, "encode"):
        with quietly():
            model.save(str(folder), create_model_card=False)
        if getattr(model[0], "do_lower_case", False):  # The library reads this and never saves it.
            path = folder / "sentence_bert_config.json"
            write_json(path, read_json(path) | {"do_lower_case": True})
        return
    found = (find_processor(model, modality) for modality in ("image", "text"))
    # Saving records the class and dtype in the model's config, so a copy is saved.
    write(folder, shallow_copy(model), *(found if preprocess is None else [preprocess]))


def without_adapter(model: Any) -> Any:
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def input_names(model: Any, tokenizer: Any) -> list[str]:
    """Return what the tokenizer makes and the model takes. The mask always marks the padding."""
    taken = inspect.signature(without_adapter(model).forward).parameters
    made = dict.fromkeys(["input_ids", *tokenizer.model_input_names, "attention_mask"])
    return [name for name in made if name in taken or name == "attention_mask"]


def window(model: Any, tokenizer: Any) -> int:
    """Return how many tokens the model reads. A tokenizer with no limit claims a huge one."""
    positions = getattr(model.config.get_text_config(), "max_position_embeddings", None) or 0
    # An adapter's prompt takes positions too.
    positions -= getattr(getattr(model, "active_peft_config", None), "num_virtual_tokens", 0)
    for module in model.modules():
        # RoBERTa and its kin number positions from after the padding index.
        if start := getattr(getattr(module, "position_embeddings", None), "padding_idx", None):
            positions -= start + 1
            break
    return min(tokenizer.model_max_length, positions if positions > 0 else _WINDOW_WITHOUT_LIMIT)

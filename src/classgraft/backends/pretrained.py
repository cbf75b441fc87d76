"""Calling transformers quietly and with no remote code, for every family that uses it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from classgraft.backends.hub import explained, inside, read_json
from classgraft.errors import ModelError

LOCAL: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}


@contextmanager
def quietly() -> Iterator[None]:
    """Hold back transformers' progress bars, and its reports of the tower that was left out."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def load_processor(folder: Path, modality: str, *, adapter: bool = False) -> Any:
    """Return the image processor or tokenizer in a folder, or None if it has none."""
    from transformers import AutoImageProcessor, AutoTokenizer

    check_references(folder, adapter=adapter)
    if modality == "image":
        kind, files = AutoImageProcessor, ["preprocessor_config.json", "processor_config.json"]
    else:
        kind, files = AutoTokenizer, ["tokenizer*.json", "vocab.*", "*.model"]  # type: ignore[assignment]
    if not any(path for pattern in files for path in folder.glob(pattern)):
        return None
    with explained(f"Cannot load the preprocessing in {folder}"), quietly():
        return kind.from_pretrained(folder, **LOCAL)


def check_references(folder: Path, *, adapter: bool = False) -> None:
    """Refuse configs that send transformers to code, or to files outside the folder."""
    for path in folder.glob("*.json"):
        if not path.name.endswith(("config.json", ".index.json")):
            continue
        config = read_json(path)
        if path.name == "adapter_config.json" and not adapter:
            raise ModelError(f"{folder} holds an adapter. Merge it into its base model first.")
        # sentence-transformers hands its nested settings to transformers.
        for part in [config, *(value for value in config.values() if isinstance(value, dict))]:
            kernel = part.get("attn_implementation") or part.get("_attn_implementation")
            if "/" in str(kernel) or not part.get("weights_only", True):
                raise ModelError(f"{path} asks for code, which classgraft never runs.")
        names = [*config.get("weight_map", {}).values(), *config.get("fast_tokenizer_files", [])]
        for key in ("transformers_weights", "tokenizer_name_or_path"):
            names.append(config.get(key) or "")
        for name in names:
            inside(folder, name)

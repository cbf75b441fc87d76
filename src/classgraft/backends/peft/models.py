"""An adapter in, an adapter out. The adapter is never merged, and the grown head lies in it.

transformers takes a folder with a config.json for a whole model, so the names go in labels.json.
"""

import copy
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch

from classgraft.backends.base import Backend
from classgraft.backends.hub import ModelFiles, explained, locate, read_json, write_json
from classgraft.backends.options import Options
from classgraft.backends.pretrained import load_processor, quietly
from classgraft.backends.pytorch.backbone import View, shallow_copy, write_state
from classgraft.backends.transformers import files
from classgraft.backends.transformers.models import (
    TransformersBackend,
    classifier_class,
    live_parts,
    own_processor,
)
from classgraft.core.head import Head
from classgraft.errors import ClassgraftError, ModelError, notify, require

peft: Any = require("peft", "peft")
_LABELS, _BASE = "labels.json", "base"
_ARCHITECTURES = {"SEQ_CLS": "ForSequenceClassification", "TOKEN_CLS": "ForTokenClassification"}
#: A number of labels that no other side of a tensor has.
_TELLTALE = 7919


class AdapterBackend(TransformersBackend):
    family = "peft"
    #: Whether the base model is known to be the one that the adapter's config names.
    has_named_base = False

    def __init__(self, model: Any, processor: Any, origin: str, options: Options) -> None:
        super().__init__(model, processor, origin, options)
        self.backbone.view = partial(_without_replaced_layers, self.backbone.view)

    def loading_code(self, name: str) -> str:
        kind = type(self.backbone.model.get_base_model()).__name__  # type: ignore[operator]
        return (
            "import json\nfrom pathlib import Path\n\nfrom peft import PeftConfig, PeftModel\n"
            f'from transformers import {kind}\n\nfolder = Path("{name}")\n'
            f'labels = json.loads((folder / "{_LABELS}").read_text())\n'
            'labels["id2label"] = dict(enumerate(labels["id2label"].values()))\n'
            "base = PeftConfig.from_pretrained(folder).base_model_name_or_path"
            f' or folder / "{_BASE}"\n'
            f"base = {kind}.from_pretrained(base, ignore_mismatched_sizes=True, **labels)\n"
            "model = PeftModel.from_pretrained(base, folder).eval()"
        )

    def write(self, folder: Path, head: Head, classes: Sequence[str]) -> dict[str, Any]:
        model: Any = self.grown(head, classes)
        config, name = model.active_peft_config, model.active_adapter
        state = peft.get_peft_model_state_dict(model, None, name, save_embedding_layers=False)
        write_state(state, folder / "adapter_model.safetensors")
        files.write(folder, self.processor)
        keys = ("id2label", "label2id", "problem_type")
        write_json(folder / _LABELS, {key: getattr(model.config, key) for key in keys})
        kind = type(model.get_base_model()).__name__
        mapping = {"base_model_class": kind, "parent_library": "transformers"}
        config.inference_mode = True
        config.save_pretrained(folder, auto_mapping_dict=None if config.task_type else mapping)
        if not (self.has_named_base or self._reopens(folder)):
            notify(f"No folder or hub id has this base model as it is, so {_BASE}/ holds a copy.")
            own: Any = shallow_copy(self.backbone.model)
            base = own.get_base_model() if config.is_prompt_learning else own.unload()
            files.write(folder / _BASE, base)
            config.base_model_name_or_path = config.revision = None
            if hasattr(config, "init_lora_weights"):  # Some ways to start a LoRA change the base.
                config.init_lora_weights = True
            config.save_pretrained(folder, auto_mapping_dict=None if config.task_type else mapping)
        return self.summary()

    def _reopens(self, folder: Path) -> bool:
        """A live model's base may be unsaved, or have layers that were filled at random."""
        with suppress(ClassgraftError):
            again: Any = open_source(locate(folder), Options(device="cpu", saved={})).backbone
            return again.fingerprint.split("-")[0] == self.backbone.fingerprint.split("-")[0]
        return False


def _without_replaced_layers(view: View, model: Any) -> torch.nn.Module:
    """They never run, and where the base lacks them, they differ from load to load."""
    for layer in list(model.modules()):
        if isinstance(layer, peft.utils.ModulesToSaveWrapper):
            layer.original_module = torch.nn.Identity()
    return view(model)


def open_live(model: Any, options: Options) -> Backend:
    if not isinstance(model, peft.PeftModel) or len(model.active_adapters) != 1:
        raise ModelError("Pass a PeftModel with one active adapter, or merge its adapters first.")
    processor, origin = live_parts(model.get_base_model(), options.preprocess)
    return _backend(copy.deepcopy(model), processor, origin, options)


def open_source(source: ModelFiles, options: Options) -> Backend:
    folder = source.folder
    with explained(f"Cannot load the adapter {source.origin}"), quietly():
        config = peft.PeftConfig.from_pretrained(str(folder))
        if getattr(config, "megatron_config", None):
            raise ValueError("its config asks for code, which classgraft never runs.")
        base = _base_files(folder, config)
        name = (config.auto_mapping or {}).get("base_model_class") or _ARCHITECTURES.get(
            config.task_type, config.task_type or (base.config.get("architectures") or [""])[0]
        )
        own = files.load_config(base)
        kind, modality = classifier_class(name, source.origin)
        stored = peft.load_peft_weights(str(folder), "cpu")
        state = {
            re.sub(r"^base_model\.(model\.)?", "", key): value for key, value in stored.items()
        }
        _label(own, kind, state, folder)
        model = files.load_model(kind, base, own, optional=tuple(state))
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*missing adapter keys")
            model = peft.PeftModel.from_pretrained(
                model, str(folder), config=config, torch_device="cpu"
            )
    found = (load_processor(path, modality, adapter=True) for path in (folder, base.folder))
    processor = own_processor(options.preprocess, modality) or next(filter(None, found), None)
    backend = _backend(model, processor, source.origin, options)
    backend.has_named_base = base.local != folder / _BASE
    return backend


def _base_files(folder: Path, config: Any) -> ModelFiles:
    name = config.base_model_name_or_path
    if not name and (folder / _BASE).is_dir():
        return locate(folder / _BASE)
    try:
        return locate(f"{name}@{config.revision}" if config.revision else name or "")
    except ModelError as error:
        raise ModelError(
            f"The adapter needs its base model, which base_model_name_or_path in "
            f"{folder / 'adapter_config.json'} gives as {name!r}. {error}"
        ) from error


def _label(config: Any, kind: Any, state: dict[str, Any], folder: Path) -> None:
    """Give the base's config as many labels as the adapter's head has rows, and their names."""
    probe = copy.deepcopy(config)
    probe.num_labels = _TELLTALE
    with torch.device("meta"):
        tensors = getattr(kind, "from_config", kind)(probe).state_dict()
    heads = [key for key in state if key in tensors and tensors[key].shape[:1] == (_TELLTALE,)]
    if heads and len(state[heads[0]]) != config.num_labels:
        config.num_labels = len(state[heads[0]])
    beside: dict[str, Any] = next(
        (read_json(p) for p in (folder / _LABELS, folder / "config.json") if p.exists()), {}
    )
    if len(beside.get("id2label", ())) == config.num_labels:
        config.id2label = {int(row): name for row, name in beside["id2label"].items()}
        config.problem_type = beside.get("problem_type")


def _backend(model: Any, processor: Any, origin: str, options: Options) -> AdapterBackend:
    """The head must be among the modules that the adapter saves, since it is about to change."""
    backend = AdapterBackend(model, processor, origin, options)
    unsaved = [name for name in backend.layers.active if ".modules_to_save." not in name]
    if not unsaved:
        return backend
    config = model.active_peft_config
    names = [re.sub(r"^base_model\.(model\.)?", "", name) for name in unsaved]
    config.modules_to_save = [*(config.modules_to_save or ()), *names]
    peft.utils.set_additional_trainable_modules(model, config, model.config, model.active_adapter)
    return AdapterBackend(model, processor, origin, options)

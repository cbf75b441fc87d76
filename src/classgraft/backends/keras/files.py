"""Reading and writing .keras and .h5 files. Those of Keras 2 stay files of Keras 2."""

import io
import json
import tempfile
import warnings
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from classgraft.backends.keras.layers import changes, keras
from classgraft.core.head import Head
from classgraft.errors import ModelError, require

h5py: Any = require("h5py", "keras")
#: The archive's member, or the attribute, that holds the names and the preprocessing.
_NOTES = "classgraft.json"
_CODE = ("Lambda", "__lambda__", "TorchModuleWrapper", "TFSMLayer")
#: Keras 2 saved these without using them, and Keras 3 rejects them.
_UNUSED = ("groups", "kernel_initializer", "kernel_regularizer", "kernel_constraint")
_AS_RESCALING = {
    "math.truediv": lambda y: {"scale": 1 / y, "offset": 0},
    "math.multiply": lambda y: {"scale": y, "offset": 0},
    "math.subtract": lambda y: {"scale": 1, "offset": -y},
    "__operators__.add": lambda y: {"scale": 1, "offset": y},
}


@dataclass(frozen=True)
class KerasFile:
    model: Any
    notes: dict[str, Any]
    #: The whole file, where Keras 2 wrote it.
    legacy: bytes | None = None


def read_file(path: Path) -> KerasFile:
    content = path.read_bytes()
    if is_archive := content.startswith(b"PK"):
        archive = zipfile.ZipFile(io.BytesIO(content))
        config, about = archive.read("config.json"), json.loads(archive.read("metadata.json"))
        about |= {_NOTES: archive.read(_NOTES)} if _NOTES in archive.namelist() else {}
    else:
        with h5py.File(io.BytesIO(content)) as file:
            about = dict(file.attrs)
        if not (config := about.get("model_config", b"")):
            raise ModelError(f"{path} holds weights alone. Save the model with model.save().")
    json.loads(config, object_hook=lambda layer: _refuse_code(layer, path))
    is_legacy = int(np.array(about.get("keras_version", "2"), str).item()[0]) < 3
    if is_legacy and is_archive:
        raise ModelError(f"Keras 3 cannot read {path}, a .keras file of Keras 2. Save it as .h5.")
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        copy = Path(folder, "model.keras" if is_archive else "model.h5")
        copy.write_bytes(content)
        if is_legacy:
            with h5py.File(copy, "r+") as file:
                file.attrs["model_config"] = json.dumps(json.loads(config, object_hook=_upgraded))
        model = keras.saving.load_model(copy, compile=False, safe_mode=True)
    return KerasFile(model, json.loads(about.get(_NOTES, "{}")), content if is_legacy else None)


def write_notes(path: Path, notes: dict[str, Any]) -> None:
    if path.suffix == ".keras":
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(zipfile.ZipInfo(_NOTES), json.dumps(notes))
    else:
        with h5py.File(path, "r+") as file:
            file.attrs[_NOTES] = json.dumps(notes)


def write_legacy(legacy: bytes, tail: list[Any], head: Head, path: Path) -> None:
    """Put `head` into a copy of a file of Keras 2, which could not read what Keras 3 writes."""
    configs = {}

    def note(layer: dict[str, Any]) -> dict[str, Any]:
        if "name" in _config(layer):
            configs[layer["config"]["name"]] = layer["config"]
        return _cleaned(layer)

    with h5py.File(io.BytesIO(legacy)) as source, h5py.File(path, "w") as file:
        config = json.loads(source.attrs["model_config"], object_hook=note)
        for name, changed in changes(tail, head).items():
            configs[name].update(changed)
        # The loss and the optimizer's state fit the old head only.
        file.attrs.update({key: source.attrs[key] for key in ("keras_version", "backend")})
        file.attrs["model_config"] = json.dumps(config)
        source.copy("model_weights", file)
        layers, old = file["model_weights"], tail[0].get_weights()
        groups = [layers[name] for name in layers.attrs["layer_names"]]
        places = [(group, name) for group in groups for name in group.attrs["weight_names"]]
        # A weight's name need not be its layer's, so the kernel is known by its values.
        start = max(n for n, (g, name) in enumerate(places) if np.array_equal(g[name], old[0]))
        rows = [head.weights.T, head.bias][: len(old)]
        for (group, name), values in zip(places[start:], rows, strict=False):
            del group[name]
            group[name] = values.astype(old[0].dtype)


def _config(layer: dict[str, Any]) -> dict[str, Any]:
    return layer["config"] if "class_name" in layer and type(layer.get("config")) is dict else {}


def _refuse_code(layer: dict[str, Any], path: Path) -> None:
    kind, registered = layer.get("class_name"), layer.get("registered_name")
    is_layer = "inbound_nodes" in layer or "build_config" in layer
    is_users = is_layer and registered and not str(layer.get("module")).startswith("keras")
    if kind in _CODE or (is_users and not keras.saving.get_registered_object(registered)):
        kind = "Lambda" if kind == "__lambda__" else kind
        raise ModelError(
            f"{path} holds a {kind} layer, whose code classgraft will not run. "
            "If you trust it, load it yourself and pass the model to cg.load."
        )


def _cleaned(layer: dict[str, Any]) -> dict[str, Any]:
    """Mend what Keras 3 trips over, where Keras 2 reads the result as before."""
    config, kind = _config(layer), str(layer.get("class_name"))
    for key in _UNUSED if kind.startswith(("DepthwiseConv", "SeparableConv")) else ():
        config.pop(key, None)
    if kind == "BatchNormalization":
        config["axis"] = np.array(config["axis"]).item()
    # Keras 3 would thaw the frozen layers inside, and then read their weights in another order.
    if "layers" in config and config.get("trainable"):
        del config["trainable"]
    # Keras 3 would pass a list of one tensor on to the next layer.
    for key in ("input_layers", "output_layers"):
        if isinstance(config.get(key), list) and len(config[key]) == 1:
            config[key] = config[key][0]
    return layer


def _upgraded(layer: dict[str, Any]) -> dict[str, Any]:
    """Make a config of Keras 2 one that only Keras 3 reads."""
    config = _config(_cleaned(layer))
    if config.get("function") in _AS_RESCALING:  # What preprocess_input leaves in a model.
        *source, operands = layer["inbound_nodes"][0]
        if isinstance(operands, dict) and isinstance(operands.get("y"), int | float):
            config = {"name": config["name"]} | _AS_RESCALING[config["function"]](operands["y"])
            layer |= {"class_name": "Rescaling", "config": config, "inbound_nodes": [[source]]}
    if "output_layers" in config:
        # Keras 2 counted the building of a nested model as its first call.
        kinds = {inner["name"]: inner["class_name"] for inner in config["layers"]}
        calls = [node for inner in config["layers"] for node in inner["inbound_nodes"]]
        sources = [source for call in calls for source in call if isinstance(source, list)]
        if kinds.get(str(config["output_layers"][0])) == "Sequential":
            sources.append(config["output_layers"])
        for source in sources:
            if kinds[source[0]] in ("Sequential", "Functional", "Model"):
                source[1] = max(source[1] - 1, 0)
    return layer

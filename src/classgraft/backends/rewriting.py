"""Saving a saved model again without its library, since only two tensors and a config change.

The files are those that the library would write, byte for byte.
"""

import json
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from classgraft.backends.hub import read_json, write_json
from classgraft.core.head import Array, Head
from classgraft.errors import ModelError

_PIPELINE = 'from transformers import pipeline\n\nmodel = pipeline("{}", "{{folder}}")'
#: `Backend.loading`, by loader, for the families that are saved here.
LOADING = {
    "timm": 'import timm\n\nmodel = timm.create_model("local-dir:{folder}", pretrained=True).eval()'
    '\nclasses = model.pretrained_cfg["label_names"]',
    **{task: _PIPELINE.format(task) for task in ("image-classification", "text-classification")},
}
_CONFIG, _WEIGHTS = "config.json", "model.safetensors"
_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<f4"}


class LibraryFiles:
    """What a library wrote into `folder`. They serve only while they are as they were opened."""

    def __init__(self, folder: Path, names: Iterable[str]) -> None:
        self.folder, self.names = folder, list(names)
        self._opened = self._stamps()

    def _stamps(self) -> list[tuple[int, int, int]]:
        paths = [self.folder / name for name in self.names]
        with suppress(OSError):
            # A link that leads elsewhere would copy a stranger's choice of file into the model.
            if all(path.resolve().is_relative_to(self.folder) for path in paths):
                return [(s.st_ino, s.st_size, s.st_mtime_ns) for s in map(Path.stat, paths)]
        return []

    def are_intact(self) -> bool:
        return bool(self._opened) and self._stamps() == self._opened

    def copy(self, target: Path, but: Sequence[str] = ()) -> None:
        for name in set(self.names) - set(but):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self.folder / name, target / name)
        if not self.are_intact():
            raise ModelError(f"{self.folder} was saved over while it was read. Load it again.")

    def rewrite(
        self, target: Path, family: str, layers: dict[str, Any], head: Head, classes: Sequence[str]
    ) -> bool:
        """Write the model with `head`, or return False if that takes its library."""
        is_whole = {_CONFIG, _WEIGHTS} <= set(self.names) and self.are_intact()
        if not is_whole or len(layers["active"]) > 1 or layers["idle"] or layers["combiner"]:
            return False
        config = read_json(self.folder / _CONFIG)
        if family == "timm" and "label_descriptions" not in config:
            for part in (config, config["pretrained_cfg"], config.get("model_args", {})):
                _update_copies(part, classes)
        elif family == "transformers" and "id2label" in config:
            label_transformers(config, classes)
        else:
            return False
        [layer] = layers["active"]
        rows = {f"{layer}.weight": head.weights}
        rows |= {f"{layer}.bias": head.bias} if head.has_bias else {}
        if not _replace_tensors(self.folder / _WEIGHTS, target / _WEIGHTS, rows):
            return False
        write_json(target / _CONFIG, config)
        self.copy(target, but=(_CONFIG, _WEIGHTS))
        return True


def label_transformers(config: dict[str, Any], classes: Sequence[str]) -> None:
    """Put the classes in a transformers config. A merged class goes by its first row."""
    config["id2label"] = dict(enumerate(classes))
    first_rows = {name: row for row, name in reversed(config["id2label"].items())}
    config["label2id"] = dict(sorted(first_rows.items()))
    _update_copies(config, classes)


def _update_copies(config: dict[str, Any], classes: Sequence[str]) -> None:
    """Some configs keep the count or the names a second time, and trust that copy on load."""
    counts = dict.fromkeys(("num_labels", "_num_labels", "num_classes"), len(classes))
    copies = counts | {"label_names": list(classes)}
    config.update({key: value for key, value in copies.items() if key in config})


def _replace_tensors(source: Path, target: Path, rows: dict[str, Array]) -> bool:
    """Copy a safetensors file with other `rows`, or return False if it has no such tensors.

    safetensors itself would hold the whole model in memory, and reads no bfloat16 into NumPy.
    """
    with source.open("rb") as old:
        header = json.loads(old.read(int.from_bytes(old.read(8), "little")))
        if any(header.get(name, {}).get("dtype") not in _DTYPES for name in rows):
            return False
        start, end = old.tell(), 0
        parts: list[bytes | list[int]] = []
        for name, entry in header.items():
            if name == "__metadata__":
                continue
            first, last = part = entry["data_offsets"]
            if name in rows:
                entry["shape"][0], part = len(rows[name]), _encoded(rows[name], entry["dtype"])
                first, last = 0, len(part)
            entry["data_offsets"] = [end, end := end + last - first]
            parts.append(part)
        text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
        text += b" " * (-len(text) % 8)
        with target.open("wb") as new:
            new.write(len(text).to_bytes(8, "little") + text)
            for part in parts:
                if isinstance(part, list):
                    old.seek(start + part[0])
                    part = old.read(part[1] - part[0])
                new.write(part)
    return True


def _encoded(values: Array, dtype: str) -> bytes:
    """The values are representable already, and bfloat16 is the upper half of a float32."""
    values = np.ascontiguousarray(values, _DTYPES[dtype])
    return (values.view("<u2")[..., 1::2] if dtype == "BF16" else values).tobytes()

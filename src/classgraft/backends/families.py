"""The table of model families. A family's module is imported only once a source may be its own.

The module has a function for each kind of source that its line claims. Each returns a `Backend`,
or None to pass the source on to the lines below:

- `open_live(model, options)`, for an object of its `library`
- `open_file(path, options)`, for a file with one of its `suffixes`
- `open_source(files, options)`, for a folder or hub id with its `marker` file or config `key`

A saved model is opened again in the same way, with `options.saved` set, unless the module has
`open_saved(path, options)`.
"""

import importlib
from pathlib import Path
from typing import Any, NamedTuple

from classgraft.backends.hub import ModelFiles


class Family(NamedTuple):
    #: As `Backend.family` and a saved model name it.
    name: str
    module: str
    library: str = ""
    suffixes: tuple[str, ...] = ()
    key: str = ""
    marker: str = ""

    def claims(self, source: Any) -> bool:
        if isinstance(source, Path):
            return source.suffix.lower() in self.suffixes
        if isinstance(source, ModelFiles):
            return source.has(self.marker) if self.marker else self.key in source.config
        return self.library in libraries(source)

    def load(self) -> Any:
        return importlib.import_module(f"classgraft.backends.{self.module}")

    def file_in(self, folder: Path) -> Path | None:
        """Return the one file that holds the model in a saved folder, if one does."""
        paths = (folder / f"model{suffix}" for suffix in self.suffixes)
        return next(filter(Path.is_file, paths), None)


_CHECKPOINTS = (".pth", ".pt", ".bin", ".ckpt", ".tar", ".safetensors")
#: A library that wraps another comes before it.
FAMILIES = (
    Family("peft", "peft.models", "peft", marker="adapter_config.json"),
    Family("setfit", "setfit.models", "setfit", marker="model_head.pkl"),
    Family("detr", "transformers.detectors", "transformers", key="model_type"),
    Family("transformers", "transformers.models", "transformers", key="model_type"),
    Family("timm", "timm.models", "timm", key="architecture"),
    Family("keras", "keras.models", "keras", (".keras", ".h5", ".hdf5")),
    Family("ultralytics-detect", "ultralytics.detectors", "ultralytics", (".pt",)),
    Family("ultralytics", "ultralytics.models", "ultralytics", (".pt",)),
    Family("faster-rcnn", "pytorch.faster_rcnn", "torchvision"),
    Family("torch", "pytorch.modules", "torch"),
    Family("sklearn", "sklearn.models", "sklearn"),
    Family("yolo-onnx", "onnx.detectors", "onnx", (".onnx",)),
    Family("onnx", "onnx.models", "onnx", (".onnx",)),
    Family("checkpoint", "checkpoints.models", suffixes=_CHECKPOINTS),
)
#: Every suffix that marks a model in one file.
SUFFIXES = frozenset(suffix for family in FAMILIES for suffix in family.suffixes)


def libraries(model: Any) -> set[str]:
    """Return the packages that a live model's class and its ancestors come from."""
    packages = {kind.__module__.partition(".")[0] for kind in type(model).mro()}
    # timm also builds classes that its users register, and a user may subclass one of timm's.
    is_timm = "architecture" in (getattr(model, "pretrained_cfg", None) or {})
    packages = packages | {"timm"} if is_timm else packages - {"timm"}
    return {package.removesuffix("_ml_pb2") for package in packages}

"""A head that no library owns, alone or on a backbone. `from_head` and `fit` make these."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from classgraft.backends.base import Backbone, Backend
from classgraft.backends.hub import copy_model
from classgraft.backends.labels import named
from classgraft.backends.options import Options
from classgraft.core.head import Head
from classgraft.errors import ClassgraftError, notify

BACKBONE_FOLDER = "backbone"
TEXT_TOWER_FOLDER = "text_tower"


class BareBackend(Backend):
    family = "head"

    def __init__(
        self, head: Head, classes: Sequence[str], backbone: Backbone | None = None
    ) -> None:
        self.origin = backbone.origin if backbone else "a bare head"
        self.head, self.classes = named(head, Options(classes), None, "the head")
        self.backbone = backbone

    def native(self, head: Head, classes: Sequence[str]) -> Head:
        return head

    def write(self, folder: Path, head: Head, classes: Sequence[str]) -> dict[str, Any]:
        settings = self.summary()
        if self.backbone:
            settings["backbone"] |= write_backbone(self.backbone, folder)
        return settings


def write_backbone(backbone: Backbone, folder: Path) -> dict[str, Any]:
    """Write a backbone into a model's folder, with its text tower if no hub holds that."""
    (folder / BACKBONE_FOLDER).mkdir()
    settings = backbone.write(folder / BACKBONE_FOLDER)
    if settings is None:
        from classgraft.backends.onnx.models import write_backbone as write_converted

        settings = write_converted(backbone, folder / BACKBONE_FOLDER)
    if backbone.text_tower and Path(backbone.text_tower).is_absolute():
        source, target = Path(backbone.text_tower), folder / TEXT_TOWER_FOLDER
        copy_model(source, target)
        settings |= {"text_tower": None, "holds_text_tower": True}
    return settings


def write_what_converts(backend: Backend, folder: Path) -> dict[str, Any]:
    """Write a backbone that is the user's own code, if it converts, and return the settings."""
    settings = backend.summary()
    try:
        if backend.backbone:
            settings["backbone"] |= write_backbone(backend.backbone, folder)
    except ClassgraftError as error:
        shutil.rmtree(folder / BACKBONE_FOLDER)
        notify(f"Once loaded again, this model will read feature arrays only. {error}")
        settings["backbone"]["kind"] = "absent"
    return settings

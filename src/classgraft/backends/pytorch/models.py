"""What timm, transformers and plain PyTorch classifiers share."""

import copy
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from torch import nn

from classgraft.backends.base import Backend
from classgraft.backends.labels import named
from classgraft.backends.options import Options
from classgraft.backends.preprocessing.base import Preprocessor
from classgraft.backends.pytorch.backbone import TorchBackbone, View, shallow_copy
from classgraft.backends.pytorch.heads import FeatureView, HeadLayers, find_head
from classgraft.core.head import Head


class TorchBackend(Backend):
    """Owns `model`, so a user's live model is copied before it gets here."""

    backbone: TorchBackbone

    def __init__(
        self,
        model: nn.Module,
        call: View,
        preprocessor: Preprocessor,
        origin: str,
        options: Options,
    ) -> None:
        self.origin, self.call = origin, call
        if options.saved and "layers" in options.saved:  # They were proved before the save.
            self.layers = HeadLayers.from_json(options.saved["layers"])
        else:
            self.layers = find_head(model, call, preprocessor.probe(), origin)
        view = FeatureView(self.layers, call)
        self.backbone = TorchBackbone(model.eval(), view, preprocessor, origin, options.device)
        state = model.state_dict()
        self.precision = self.layers.precision(state)
        activation = self.layers.activation and model.get_submodule(self.layers.activation)
        multi_label = options.multi_label or isinstance(activation, nn.Sigmoid)
        head = replace(self.layers.read(state), multi_label=multi_label)
        own = self.own_names(head) if options.classes is None else None
        self.head, self.classes = named(head, options, own, origin)
        if self.layers.activation and multi_label and not self.head.multi_label:
            model.set_submodule(self.layers.activation, nn.Softmax(dim=1))

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"layers": asdict(self.layers)}

    def own_names(self, head: Head) -> Sequence[str] | None:
        """Return the class names that the model came with."""
        return None

    def label(self, model: nn.Module, head: Head, classes: Sequence[str]) -> None:
        """Record the classes where the model's own library looks for them."""

    def grown(self, head: Head, classes: Sequence[str]) -> nn.Module:
        """Return the model with `head`. It shares the backbone's memory, so it is only to read."""
        model = self.layers.install(shallow_copy(self.backbone.model), head)
        self.label(model, head, classes)
        return model

    def native(self, head: Head, classes: Sequence[str]) -> nn.Module:
        return copy.deepcopy(self.grown(head, classes))

"""transformers' detectors of DETR's kind, with a softmax and "no object" or with sigmoids."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from classgraft.backends.base import Backend
from classgraft.backends.detecting import Outcome, probe
from classgraft.backends.hub import ModelFiles, explained
from classgraft.backends.options import Options
from classgraft.backends.pretrained import load_processor, quietly
from classgraft.backends.pytorch.backbone import working_copy
from classgraft.backends.pytorch.detectors import (
    TorchDetector,
    numbers,
    rows_of,
    set_rows,
    watching,
)
from classgraft.backends.transformers import files
from classgraft.core.detection.positions import Layout, Positions, corners
from classgraft.core.head import Head, sigmoid, softmax
from classgraft.errors import ModelError

_KIND = "ForObjectDetection"


class DetrBackend(TorchDetector):
    family, loader = "detr", "object-detection"
    loading = (
        'from transformers import pipeline\n\nmodel = pipeline("object-detection", "{folder}")'
    )

    def __init__(self, model: Any, processor: Any, origin: str, options: Options) -> None:
        options.refuse("a transformers detector", "arch", "image_size")
        if processor is None:
            raise ModelError(f"{origin} has no image processor. Pass one as preprocess=.")
        super().__init__(model, _class_layers(model, origin), origin, options.device)
        self.processor, labels = processor, model.config.id2label
        self.scoring = self._scoring_layer()
        rows, count = rows_of(model.get_submodule(self.scoring)), len(labels)
        self.layout = Layout(
            0.5, None, background=rows[count].tolist() if len(rows) > count else None
        )
        sizes = ", ".join(f"{key} {size}" for key, size in dict(processor.size).items() if size)
        names = [str(labels[row]) for row in range(count)]
        self.prove(rows[:count, None], names, f"its image processor, {sizes}", options)

    def _outputs(self, model: Any, image: Image.Image, layers: Sequence[str]) -> tuple[Any, Any]:
        # A model that takes any size is checked at the probe's own, which is quick.
        is_small = image.info.get("probe") and "shortest_edge" in dict(self.processor.size)
        settings = {"do_resize": False} if is_small else {}
        batch = self.processor(image, return_tensors="pt", **settings).to(self.device)
        with watching(model, layers) as seen, quietly():
            return model(**batch), seen

    def _scoring_layer(self) -> str:
        """The layer whose output is the logits, but for a term that all classes share."""
        outputs, seen = self._outputs(working_copy(self.model, self.device), probe(), self.layers)
        logits = outputs.logits[0]
        for name, (_, output) in reversed(seen.items()):
            if output.shape[-2:] == logits.shape:
                gaps = logits - output.reshape(-1, *logits.shape)[-1]
                if (gaps - gaps[:, :1]).abs().max() < 1e-4:
                    return name
        raise ModelError(f"Cannot extend {self.origin}: no linear layer gives its logits.")

    def run(self, model: Any, image: Image.Image) -> Outcome:
        outputs, seen = self._outputs(model, image, [self.scoring])
        logits = numbers(outputs.logits[0])
        [features], raw = seen[self.scoring]
        # Some models score the queries of every decoder layer at once.
        features, raw = (numbers(x.flatten(0, -2)[-len(logits) :]) for x in (features, raw))
        boxes = corners(numbers(outputs.pred_boxes[0])) * np.tile(image.size, 2)
        if self.layout.background:
            return Outcome(Positions.of([features], boxes, 1, raw[:, -1]), softmax(logits)[:, :-1])
        # D-FINE adds the quality of a query's box to all of its logits.
        return Outcome(Positions.of([features], boxes, 1, (raw - logits)[:, 0]), sigmoid(logits))

    def grow(self, model: Any, head: Head, classes: Sequence[str]) -> None:
        kept, new, count = list(self.kept_rows(head)), self.new_rows(head)[:, 0], len(self.head)
        scoring = self.model.get_submodule(self.scoring).weight
        for name in self.layers:
            layer = self.model.get_submodule(name)
            rows = rows_of(layer)
            # An encoder picks queries by their best logit, which the mean row never is.
            usual = np.tile(rows[kept].mean(axis=0), (len(new), 1))
            added = new if layer.weight is scoring else usual
            set_rows(model.get_submodule(name), np.concatenate([rows[kept], added, rows[count:]]))
        model.config.id2label = dict(enumerate(classes))
        model.config.label2id = {name: row for row, name in enumerate(classes)}

    def native(self, head: Head, classes: Sequence[str]) -> Any:
        return copy.deepcopy(self.grown(head, classes))

    def write(self, folder: Path, head: Head, classes: Sequence[str]) -> dict[str, Any]:
        files.write(folder, self.grown(head, classes), self.processor)
        return self.summary()


def _class_layers(model: Any, origin: str) -> list[str]:
    """Name the layers that the library builds otherwise for one class more."""
    config = copy.deepcopy(model.config)
    config.id2label = dict(enumerate(map(str, range(config.num_labels + 1))))
    with torch.device("meta"), quietly():
        larger, own = type(model)(config).state_dict(), model.state_dict()
    changed = (key for key in own if key in larger and own[key].shape != larger[key].shape)
    if not (layers := list(dict.fromkeys(key.rpartition(".")[0] for key in changed))):
        raise ModelError(f"{origin} has no fixed list of classes. Give it the new names to find.")
    return layers


def open_source(source: ModelFiles, options: Options) -> Backend | None:
    if not (name := (source.config.get("architectures") or [""])[0]).endswith(_KIND):
        return None
    kind = getattr(transformers, name, transformers.AutoModelForObjectDetection)
    model = files.load_model(kind, source, files.load_config(source))
    processor = copy.deepcopy(options.preprocess) or load_processor(source.folder, "image")
    with explained(f"Cannot open {source.origin}"):
        return DetrBackend(model, processor, source.origin, options)


def open_live(source: Any, options: Options) -> Backend | None:
    model = source if isinstance(source, torch.nn.Module) else getattr(source, "model", None)
    if not (origin := type(model).__name__).endswith(_KIND):
        return None
    processor = options.preprocess or getattr(source, "image_processor", None)
    processor = copy.deepcopy(processor) or files.find_processor(model, "image")
    with explained(f"Cannot open the {origin}"):
        return DetrBackend(copy.deepcopy(model), processor, origin, options)

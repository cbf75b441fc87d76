"""torchvision's Faster R-CNN, as a live model. Its row 0 is the background."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from torchvision.models import detection
from torchvision.transforms.functional import to_tensor

from classgraft.backends.base import Backend
from classgraft.backends.detecting import Outcome
from classgraft.backends.hub import explained, read_json, write_json
from classgraft.backends.options import Options
from classgraft.backends.pytorch.backbone import write_state
from classgraft.backends.pytorch.detectors import (
    TorchDetector,
    numbers,
    rows_of,
    set_rows,
    watching,
)
from classgraft.core.detection.positions import Layout, Positions
from classgraft.core.head import Head, softmax
from classgraft.errors import ModelError

_PREDICTOR, _STATE, _CONFIG = "roi_heads.box_predictor", "model.safetensors", "faster_rcnn.json"
_LAYERS = (f"{_PREDICTOR}.cls_score", f"{_PREDICTOR}.bbox_pred")
_BODIES = ("resnet50_fpn", "resnet50_fpn_v2", "mobilenet_v3_large_fpn")
_BUILDERS = [f"fasterrcnn_{body}" for body in _BODIES]
_COUNTS = ("pre_nms_top_n", "post_nms_top_n")
#: The builders' arguments that a model can be asked for.
_ARGUMENTS = {
    **{name: f"transform.{name}" for name in ("min_size", "max_size", "image_mean", "image_std")},
    **{f"rpn_{name}": f"rpn.{name}" for name in ("nms_thresh", "score_thresh")},
    **{f"box_{name}": f"roi_heads.{name}" for name in ("nms_thresh", "score_thresh")},
}


class FasterRcnnBackend(TorchDetector):
    family, loader = "faster-rcnn", "torchvision"
    loading = (
        "import json\n\nfrom safetensors.torch import load_file\n"
        "from torchvision.models import get_model\n\n"
        'config = json.load(open("{folder}/faster_rcnn.json"))\n'
        'model = get_model(**config["build"]).eval()\n'
        'model.load_state_dict(load_file("{folder}/model.safetensors"))\n'
        "for layer in model.backbone.body.modules():\n"
        '    layer.eps = config["eps"]  # Of its batch norms.\n'
        'classes = config["classes"]'
    )

    def __init__(self, model: Any, origin: str, options: Options, names: Any = None) -> None:
        options.refuse("a Faster R-CNN", "image_size", "preprocess")
        super().__init__(model, _LAYERS, origin, options.device)
        rows, heads = rows_of(model.get_submodule(_LAYERS[0])), model.roi_heads
        if options.classes and len(options.classes) == len(rows):
            options = replace(options, classes=options.classes[1:])
        self.layout = Layout(0.5, heads.nms_thresh, background=rows[0].tolist())
        steps = f"its own, to a shorter side of {np.ravel(model.transform.min_size)[-1]}"
        self.prove(rows[1:, None], names, steps, options)

    def run(self, model: Any, image: Image.Image) -> Outcome:
        # The check on load needs proposals, even where there is nothing to propose.
        model.rpn.score_thresh = 0 if image.info.get("probe") else self.model.rpn.score_thresh
        with watching(model, ["roi_heads", _PREDICTOR]) as seen:
            model([to_tensor(image).to(self.device)])
        _, proposals, [size], _ = seen["roi_heads"][0]
        [features], (logits, shifts) = seen[_PREDICTOR]
        shifts = shifts.unflatten(1, (-1, 4))[:, 1:]
        shifts = torch.cat([shifts, shifts.mean(dim=1, keepdim=True)], dim=1)
        boxes = model.roi_heads.box_coder.decode_single(shifts.flatten(1), proposals[0])
        boxes = numbers(boxes).reshape(shifts.shape) / np.tile(size[::-1], 2)
        boxes, scores = boxes.clip(0, 1) * np.tile(image.size, 2), numbers(logits)
        positions = Positions.of([numbers(features.flatten(1))], boxes, 1, scores[:, 0])
        return Outcome(positions, softmax(scores)[:, 1:])

    def grow(self, model: Any, head: Head, classes: Sequence[str]) -> None:
        kept, new = [0, *(row + 1 for row in self.kept_rows(head))], self.new_rows(head)[:, 0]
        scoring, boxing = map(model.get_submodule, _LAYERS)
        set_rows(scoring, np.concatenate([rows_of(scoring)[kept], new]))
        # An added class draws the mean of the known classes' boxes.
        boxes = rows_of(boxing).reshape(len(self.head) + 1, 4, -1)[kept]
        usual = np.tile(boxes[1:].mean(axis=0), (len(new), 1))
        set_rows(boxing, np.concatenate([*boxes, usual]))

    def native(self, head: Head, classes: Sequence[str]) -> Any:
        return copy.deepcopy(self.grown(head, classes))

    def write(self, folder: Path, head: Head, classes: Sequence[str]) -> dict[str, Any]:
        model = self.grown(head, classes)
        config = {"build": _recipe(model), "classes": ["__background__", *classes]}
        eps = next(layer.eps for layer in model.backbone.modules() if hasattr(layer, "eps"))
        write_state(model.state_dict(), folder / _STATE)
        write_json(folder / _CONFIG, config | {"eps": eps})
        return self.summary()


def _recipe(model: Any) -> dict[str, Any]:
    """Return what torchvision's `get_model` needs to build this model again."""
    build = {name: attrgetter(path)(model) for name, path in _ARGUMENTS.items()}
    model.rpn.eval()
    build |= {f"rpn_{name}_test": getattr(model.rpn, name)() for name in _COUNTS}
    build |= {"weights_backbone": None, "num_classes": model.get_submodule(_LAYERS[0]).out_features}
    for name in _BUILDERS:
        with torch.device("meta"):
            if _structure(getattr(detection, name)(**build)) == _structure(model):
                return build | {"name": name}
    raise ModelError(
        "None of torchvision's builders makes this Faster R-CNN, so a folder could not be opened "
        "again. Take native(), and save it as you saved the original."
    )


def _structure(model: Any) -> tuple[Any, ...]:
    """Pretrained models have frozen batch norms, which differ only in that they count nothing."""
    shapes = {k: v.shape for k, v in model.state_dict().items() if "num_batches" not in k}
    return shapes, model.rpn.anchor_generator.sizes, model.rpn.anchor_generator.aspect_ratios


def open_live(model: Any, options: Options) -> Backend | None:
    if type(model) is not detection.FasterRCNN:
        return None
    with explained("Cannot open the Faster R-CNN"):
        return FasterRcnnBackend(copy.deepcopy(model), "a Faster R-CNN", options)


def open_saved(folder: Path, options: Options) -> Backend:
    config = read_json(folder / _CONFIG)
    build = config["build"]
    # Only these arguments are passed on, so that nothing in a file can ask for a download.
    keys = [*_ARGUMENTS, *(f"rpn_{name}_test" for name in _COUNTS), "num_classes"]
    builder = getattr(detection, _BUILDERS[_BUILDERS.index(build["name"])])
    model = builder(weights_backbone=None, **{key: build[key] for key in keys}).eval()
    model.load_state_dict(load_file(folder / _STATE))
    for layer in model.backbone.body.modules():
        layer.eps = config["eps"]
    return FasterRcnnBackend(model, folder.name, options, config["classes"][1:])

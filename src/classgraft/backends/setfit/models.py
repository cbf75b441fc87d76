"""A live SetFit model: a sentence encoder, and a scikit-learn or a PyTorch head.

SetFit saves its head as a pickle. So its folders are not opened, and ours hold a bare head.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from classgraft.backends.bare.models import BareBackend
from classgraft.backends.base import Backend
from classgraft.backends.hub import ModelFiles, explained, locate, scratch_folder
from classgraft.backends.labels import named, row_labels
from classgraft.backends.options import FOR_IMAGES, Options
from classgraft.backends.preprocessing.tokens import PROBE_TEXTS
from classgraft.backends.proof import reproduces
from classgraft.backends.pytorch.heads import HeadLayers
from classgraft.backends.transformers import files, sentences
from classgraft.core.head import Head
from classgraft.errors import ModelError

_LINEAR = HeadLayers(("linear",))


class SetFitBackend(BareBackend):
    def __init__(self, model: Any, options: Options) -> None:
        self.model, self.origin = model, "the SetFit model"
        self.backbone = _backbone(model, options.device)
        features = self.backbone.run(self.backbone.prepare(PROBE_TEXTS))
        embeddings = model.encode(PROBE_TEXTS, show_progress_bar=False)
        if model.has_differentiable_head:
            own = _LINEAR.read(model.model_head.state_dict())
            self.scale = model.model_head.temperature + model.model_head.eps
            head = replace(own, weights=own.weights / self.scale, bias=own.bias / self.scale)
            head = replace(head, multi_label=model.model_head.multitarget, of_network=False)
            self.head, self.classes = named(head, options, model.labels, self.origin)
            logits = model.model_head(embeddings.clone())[0].numpy(force=True)
        else:
            from classgraft.backends.sklearn.models import SklearnBackend

            numbers = np.asarray(getattr(model.model_head, "classes_", ()))
            if model.labels and numbers.dtype.kind in "iu" and options.classes is None:
                options = replace(options, classes=[model.labels[number] for number in numbers])
            self.estimator = SklearnBackend(model.model_head, options)
            self.head, self.classes = self.estimator.head, self.estimator.classes
            logits = self.head.logits(embeddings)
        if not reproduces(self.head, features, logits, tolerance=1e-3):
            raise ValueError("its logits are not its embeddings times the rows of its head.")

    def native(self, head: Head, classes: Sequence[str]) -> Any:
        model = copy.deepcopy(self.model)
        model.labels = list(classes)
        if model.has_differentiable_head:
            own, kept = _LINEAR.read(model.model_head.state_dict()), self.kept_rows(head)
            added = head.weights[len(kept) :] * self.scale, head.bias[len(kept) :] * self.scale
            _LINEAR.install(model.model_head, own.extended(*added, kept))
            model.model_head.out_features = len(head)
            return model
        model.model_head = self.estimator.native(head, classes)
        if self.estimator.labels.dtype.kind in "OU":
            model.labels = self.model.labels and model.model_head.classes_.tolist()
        else:
            # SetFit looks a name up by the estimator's number, so a retired class keeps its place.
            names = dict(zip(self.estimator.labels, self.classes, strict=True))
            names |= dict(
                zip(row_labels(self.estimator.labels, head, classes), classes, strict=True)
            )
            model.labels = [names.get(number, "") for number in range(max(names) + 1)]
        return model


def _backbone(model: Any, device: str | None) -> Any:
    body, folder = model.model_body, scratch_folder() / "SetFit"
    if model.normalize_embeddings and type(body[-1]).__name__ != "Normalize":
        from sentence_transformers.sentence_transformer.modules import Normalize

        body = copy.deepcopy(body).append(Normalize())
    files.write_live(body, None, folder)
    backbone = sentences.open_backbone(locate(folder), device)
    backbone.text_tower = None  # As for any text classifier, the usual encoder compares names.
    return backbone


def open_live(model: Any, options: Options) -> Backend:
    options.refuse("a SetFit model", *FOR_IMAGES, "preprocess", "multi_label")
    with explained("Cannot extend the SetFit model"):
        return SetFitBackend(copy.deepcopy(model), options)


def open_source(source: ModelFiles, options: Options) -> Backend:
    raise ModelError(
        f"{source.origin} is a SetFit model, whose head is a pickle that classgraft will not run. "
        f"If you trust it, pass it live: cg.load(SetFitModel.from_pretrained({source.address!r}))."
    )

"""scikit-learn's linear classifiers, alone or at the end of a Pipeline."""

import copy
import hashlib
import warnings
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import LabelBinarizer

from classgraft.backends.bare.models import BareBackend, write_what_converts
from classgraft.backends.base import Backbone, Backend, Batch
from classgraft.backends.hub import explained
from classgraft.backends.labels import named, row_labels
from classgraft.backends.options import FOR_IMAGES, Options
from classgraft.backends.preprocessing.base import Preprocessor
from classgraft.backends.preprocessing.rows import Rows
from classgraft.backends.preprocessing.tokens import PROBE_TEXTS, RawTexts
from classgraft.backends.proof import reproduces, with_trial_rows
from classgraft.core.head import Array, Head
from classgraft.errors import InputError, ModelError

_WIDEST_AFFINE = 4096


class PipelineBackbone(Backbone):
    """The steps before the classifier. They read texts, or rows of a table."""

    def __init__(self, steps: Pipeline, origin: str) -> None:
        self.steps, self.origin = steps, origin
        preprocessor: Preprocessor = RawTexts()
        if not self._reads_texts():
            if not hasattr(steps, "n_features_in_"):
                raise ModelError(f"{origin} reads neither texts nor rows of a known width.")
            columns = getattr(steps, "feature_names_in_", None)
            columns = None if columns is None else list(columns)
            preprocessor = Rows(steps.n_features_in_, columns, dtype=np.float64)
        self.use(preprocessor)

    def _reads_texts(self) -> bool:
        try:
            return self._transform(PROBE_TEXTS).shape[0] == len(PROBE_TEXTS)
        except Exception:
            return False

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        try:
            return joblib.hash(self.steps, "sha1")
        except Exception:
            # A step holds a lambda, so nothing can vouch that another process has the same one.
            return hashlib.sha1(np.random.default_rng().bytes(20)).hexdigest()

    def run(self, batch: Batch) -> Array:
        try:
            return self._transform(batch["texts" if self.modality == "text" else "rows"])
        except (ValueError, KeyError, TypeError) as error:
            reason = str(error).partition("\n")[0]
            raise InputError(f"The pipeline cannot read these inputs: {reason}") from error

    def embed_array(self, values: Any) -> Array | None:
        # A table goes in as it is, since the steps may pick its columns by name and type.
        is_table = hasattr(values, "columns") or hasattr(values, "toarray")
        if self.row_width and is_table:
            return self.run({"rows": values})
        return super().embed_array(values)

    def _transform(self, inputs: Any) -> Array:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            return _dense(self.steps.transform(inputs))

    def write_onnx(self, path: Path) -> None:
        """Scalers and projections are one affine map. Other steps are code."""
        from classgraft.backends.onnx import graphs

        width = self.row_width
        with explained(f"The steps of {self.origin} cannot be saved without pickle"):
            if not width or width > _WIDEST_AFFINE:
                raise ValueError("keep the pipeline from model.native().")
            offset = self._transform(np.zeros((1, width)))[0]
            # A long step keeps the slope exact beside a large offset.
            matrix = (self._transform(2.0**20 * np.eye(width)) - offset) / 2.0**20
            rows = np.random.default_rng(0).standard_normal((16, width))
            rows *= np.logspace(-2, 8, len(rows))[:, None]
            if not reproduces(Head(matrix.T, offset), rows, self._transform(rows)):
                raise ValueError("keep the pipeline from model.native().")
        model = graphs.new_model(graphs.declared("rows", ["batch", width], np.float64))
        tensor = graphs.append(model, "Add", graphs.append(model, "MatMul", "rows", matrix), offset)
        tensor = graphs.append(model, "Cast", tensor, to=graphs.onnx.TensorProto.FLOAT)
        graphs.finish(model, tensor, "features", len(offset))
        graphs.write(model, path, {})


class SklearnBackend(Backend):
    """A fitted estimator can only be saved by pickling, so a folder holds it as a bare head."""

    family = BareBackend.family

    def __init__(self, model: Any, options: Options) -> None:
        self.model, estimator = model, _last_step(model)
        self.origin = type(estimator).__name__
        if not all(hasattr(estimator, name) for name in ("coef_", "classes_", "decision_function")):
            raise ModelError(
                f"The {self.origin} is not a fitted linear classifier, with coef_ and classes_. "
                "Fit it first, or pass the linear model inside it, such as best_estimator_."
            )
        rows = np.ascontiguousarray(np.atleast_2d(_dense(estimator.coef_)))
        bias = np.broadcast_to(estimator.intercept_, len(rows)).astype(rows.dtype)
        head = Head(rows, bias, getattr(estimator, "fit_intercept", True), of_network=False)
        self.labels = np.asarray(estimator.classes_)
        own = [str(label) for label in self.labels.tolist()]
        self._prove(estimator, head, own)
        is_named = self.labels.dtype.kind in "OU"
        self.head, self.classes = named(head, options, own if is_named else None, self.origin)
        steps = _steps_before_last(model)
        self.backbone = PipelineBackbone(Pipeline(steps), "the Pipeline") if steps else None

    def _prove(self, estimator: Any, head: Head, own: list[str]) -> None:
        features = np.random.default_rng(0).standard_normal((4, head.width))
        if len(head) == 1:
            trial = with_trial_rows(Head(np.r_[head.weights, head.weights], np.zeros(2)), features)
        else:
            trial = with_trial_rows(head, features)
        try:
            with warnings.catch_warnings(action="ignore"):
                grown = _refitted(estimator, trial, np.arange(len(trial)))
                holds = (
                    len(own) == max(len(head), 2)
                    and reproduces(head, features, _decisions(estimator, features))
                    and reproduces(trial, features, _decisions(grown, features))
                    and np.array_equal(grown.predict(features), trial.logits(features).argmax(1))
                    and estimator.predict(features).ndim == 1
                )
        except (AttributeError, ValueError, IndexError):
            holds = False
        if not holds:
            raise ModelError(
                f"Cannot extend the {self.origin}: it does not decide by one row of coef_ per "
                "class. Use LogisticRegression, LinearSVC or another linear model that does."
            )

    def native(self, head: Head, classes: Sequence[str]) -> Any:
        model = copy.deepcopy(self.model)
        estimator, labels = _last_step(model), row_labels(self.labels, head, classes)
        uses_softmax = isinstance(estimator, LogisticRegression | LinearDiscriminantAnalysis)
        if len(self.labels) == 2 < len(head) and not uses_softmax:
            # One against the rest gives each class its own sigmoid of the whole logit.
            head = Head(2 * head.weights, 2 * head.bias)
        vars(estimator).update(vars(_refitted(estimator, head, labels)))
        return model

    def write(self, folder: Path, head: Head, classes: Sequence[str]) -> dict[str, Any]:
        return write_what_converts(self, folder)


def open_live(model: Any, options: Options) -> Backend:
    options.refuse("a scikit-learn model", *FOR_IMAGES, "preprocess", "multi_label")
    return SklearnBackend(copy.deepcopy(model), options)


def _refitted(estimator: Any, head: Head, labels: Array) -> Any:
    """Return a copy with these rows, in the sorted order that scikit-learn expects of classes_."""
    grown, order = copy.copy(estimator), np.argsort(labels, kind="stable")
    rows, bias = head.weights[order], head.bias[order]
    if len(labels) == 2:
        rows, bias = np.diff(rows, axis=0), np.diff(bias)
    grown.coef_, grown.intercept_ = rows, bias
    if hasattr(grown, "_label_binarizer"):
        grown._label_binarizer = LabelBinarizer(neg_label=-1).fit(np.arange(len(labels)))
        grown._label_binarizer.classes_ = labels[order]
    if "classes_" in vars(grown):
        grown.classes_ = labels[order]
    return grown


def _decisions(estimator: Any, features: Array) -> Array:
    return estimator.decision_function(features).reshape(len(features), -1)


def _last_step(model: Any) -> Any:
    return _last_step(model[-1]) if isinstance(model, Pipeline) else model


def _steps_before_last(model: Any) -> list[tuple[str, Any]]:
    if not isinstance(model, Pipeline):
        return []
    # Samplers act only while fitting, and have no transform.
    steps = [(name, step) for name, step in model.steps[:-1] if hasattr(step, "transform")]
    return steps + [(f"inner {name}", step) for name, step in _steps_before_last(model[-1])]


def _dense(values: Any) -> Array:
    values = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
    return values if values.dtype.kind == "f" else values.astype(np.float64)

"""Graphs that skl2onnx writes, which give labels as well as scores."""

from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pandas
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier, SGDClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

import classgraft as cg
from classgraft.backends.options import Options
from classgraft.backends.registry import open_model
from tests import models
from tests.backends.families import NEW, extended, vectors
from tests.models import CLASSES, INTENTS, TEXTS

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

ROWS, LABELS = models.features()
NUMBERS = np.repeat([2, 3, 5, 7, 11, 13], 12)
EXAMPLES = np.random.default_rng(1).normal(6, 1, (6, ROWS.shape[1]))
#: Each estimator, with the options of its conversion and the dtype of its input.
FORMS = {
    "zipmap": (LogisticRegression(), {}, np.float32),
    "no zipmap": (LogisticRegression(), {"zipmap": False, "output_class_labels": True}, np.float32),
    "float64": (LogisticRegression(), {"zipmap": False}, np.float64),
    "svc": (LinearSVC(), {}, np.float32),
    "hinge": (SGDClassifier(alpha=1, random_state=0), {}, np.float32),
    "log loss": (SGDClassifier("log_loss", alpha=1, random_state=0), {}, np.float32),
    "ridge": (RidgeClassifier(), {}, np.float32),
    "lda": (LinearDiscriminantAnalysis(), {}, np.float32),
    "scaled": (make_pipeline(StandardScaler(), PCA(8), LogisticRegression()), {}, np.float32),
    "imputed": (
        make_pipeline(SimpleImputer(), Normalizer(), LogisticRegression(C=1e3)),
        {},
        np.float32,
    ),
    "network": (MLPClassifier(16, solver="lbfgs", random_state=0), {}, np.float32),
}


def converted(form, rows, labels):
    estimator, options, dtype = FORMS[form]
    return to_onnx(estimator.fit(rows, labels), rows[:1].astype(dtype), options=options or None)


def outputs(graph, rows):
    onnx.checker.check_model(graph)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    source = session.get_inputs()[0]
    dtype = {"tensor(float)": np.float32, "tensor(double)": np.float64}.get(source.type, object)
    return session.run(None, {source.name: np.asarray(rows, dtype)})


@pytest.mark.parametrize(
    ("form", "classes"),
    [(form, CLASSES) for form in FORMS]
    + [(f, ["ham", "spam"]) for f in ("zipmap", "svc", "lda", "hinge", "log loss", "network")],
    ids=str,
)
def test_the_graph_gives_the_label_that_classgraft_predicts(form, classes, tmp_path):
    rows, labels = models.features(classes)
    graph = converted(form, rows, labels)
    model = extended(graph).refine(EXAMPLES, [NEW] * 6)
    model.save(tmp_path / "out.onnx")
    inputs = np.r_[rows, EXAMPLES]
    found, scores, *listed = outputs(onnx.load(tmp_path / "out.onnx"), inputs)
    assert list(found) == [answer.name for answer in cg.load(tmp_path / "out.onnx").predict(inputs)]
    assert NEW in found
    assert len(scores[0]) == len(classes) + 1
    assert [list(names) for names in listed] in ([], [model.classes])
    if isinstance(scores[0], dict):
        assert [max(chances, key=chances.get) for chances in scores] == list(found)
        first, second = sorted(classes)[:2]
        for old, new in zip(outputs(graph, rows)[1], scores, strict=False):
            if min(old[first], old[second]) > 1e-3:
                assert new[first] / new[second] == pytest.approx(old[first] / old[second], 1e-3)
    model.export(tmp_path / "logits.onnx")
    assert_allclose(cg.load(tmp_path / "logits.onnx").scores(rows), model.scores(rows), atol=1e-3)


@pytest.mark.parametrize("form", ["zipmap", "no zipmap", "network", "log loss"])
@pytest.mark.parametrize("labels", [LABELS, NUMBERS], ids=["texts", "numbers"])
def test_retired_and_merged_rows(form, labels):
    graph = converted(form, ROWS, labels)
    backend = open_model(graph, Options(classes=CLASSES))
    head = backend.head.extended(np.zeros((1, backend.head.width)), np.full(1, -1e3), [1, 2, 4])
    edited = backend.native(head, ["both", "other", "both", NEW])
    merged, other = ("both", "other") if labels is LABELS else (3, 5)
    found, scores, *_ = outputs(edited, ROWS)
    own = np.unique(labels)
    for row, label in {1: merged, 2: other, 4: merged}.items():
        assert set(found[outputs(graph, ROWS)[0] == own[row]]) == {label}
    if isinstance(scores[0], dict):
        assert set(scores[0]) == {merged, other, NEW if labels is LABELS else 14}
        assert_allclose([sum(chances.values()) for chances in scores], 1, atol=1e-5)
        again = open_model(edited, Options())
        assert_array_equal(again.head.weights, head.weights)
        parted = again.native(replace(again.head, own_rows=None), list("abcd"))
        assert len(outputs(parted, ROWS)[1][0]) == (4 if labels is LABELS else 3)


def test_numbers_stay_numbers_through_a_save(tmp_path):
    graph = converted("zipmap", ROWS, NUMBERS)
    with pytest.raises(cg.ClassgraftError, match="Give 6 names"):
        cg.load(graph)
    extended(graph, classes=CLASSES).save(tmp_path / "a.onnx")
    again = cg.load(tmp_path / "a.onnx").add(vectors(["zebra"]))
    assert list(outputs(again.native(), ROWS)[1][0]) == [2, 3, 5, 7, 11, 13, 14, 15]
    again.remove([CLASSES[1], CLASSES[5], NEW]).save(tmp_path / "b.onnx")
    cg.load(tmp_path / "b.onnx").merge(CLASSES[2:4], into="flower").save(tmp_path / "c.onnx")
    assert list(outputs(cg.load(tmp_path / "c.onnx").native(), ROWS)[1][0]) == [2, 5, 11, 14]


@pytest.mark.parametrize("unknown", ["ignore", "error"])
def test_a_graph_with_an_input_for_each_column_reads_tables(unknown, tmp_path):
    shops = np.resize(np.array(["north", "south"], object), len(ROWS))
    table = pandas.DataFrame({"size": np.float32(ROWS[:, 0]), "shop": shops}).astype({"shop": "O"})
    encoder = OneHotEncoder(handle_unknown=unknown)
    steps = make_column_transformer((StandardScaler(), ["size"]), (encoder, ["shop"]))
    pipeline = make_pipeline(steps, LogisticRegression()).fit(table, LABELS)
    extended(to_onnx(pipeline, table[:1])).save(tmp_path / "out.onnx")
    model = cg.load(tmp_path / "out.onnx").refine(table[:3], [NEW] * 3)
    scores = model.scores(table.iloc[:, ::-1])
    assert_allclose(scores[:, :-1], pipeline.decision_function(table), atol=1e-5)


def test_a_text_pipeline_reads_texts(tmp_path):
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(TEXTS[:4], INTENTS)
    types, options = [("text", StringTensorType([None, 1]))], {TfidfVectorizer: {"locale": "C"}}
    graph = to_onnx(pipeline, initial_types=types, options=options)
    extended(graph).refine(["what is my card"], [NEW]).save(tmp_path / "out.onnx")
    model = cg.load(tmp_path / "out.onnx", cache=False)
    assert_allclose(model.scores(TEXTS)[:, :-1], pipeline.decision_function(TEXTS), atol=1e-5)
    found = outputs(onnx.load(tmp_path / "out.onnx"), [[text] for text in TEXTS])[0]
    assert list(found) == [answer.name for answer in model.predict(TEXTS)]
    model.export(tmp_path / "logits.onnx")
    assert_allclose(cg.load(tmp_path / "logits.onnx").scores(TEXTS), model.scores(TEXTS), atol=1e-5)

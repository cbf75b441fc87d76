import numpy as np
import pandas
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Perceptron, RidgeClassifier, SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC, LinearSVC

import classgraft as cg
from classgraft.backends.options import Options
from classgraft.backends.registry import open_model
from tests import models
from tests.backends.families import NEW, extended
from tests.models import CLASSES, INTENTS, TEXTS

ROWS, LABELS = models.features()
PAIR = models.features(["ham", "spam"])
ESTIMATORS = [
    LogisticRegression(),
    LogisticRegression(fit_intercept=False),
    LinearSVC(),
    RidgeClassifier(),
    Perceptron(),
    SGDClassifier(loss="log_loss", alpha=1, random_state=0),
    LinearDiscriminantAnalysis(),
]


@pytest.mark.parametrize("data", [(ROWS, LABELS), PAIR], ids=["six", "two"])
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=str)
def test_an_estimator_predicts_as_classgraft_does(estimator, data):
    rows, labels = data
    examples = np.random.default_rng(1).normal(6, 1, (6, rows.shape[1]))
    model = extended(estimator.fit(rows, labels)).refine(examples, [NEW] * 6)
    native, inputs = model.native(), np.r_[rows, examples]
    assert list(native.classes_) == sorted(model.classes)
    assert list(native.predict(inputs)) == [answer.name for answer in model.predict(inputs)]
    assert NEW in native.predict(examples)
    assert_array_equal(model.remove(NEW).native().coef_.ravel(), estimator.coef_.ravel())


@pytest.mark.parametrize("estimator", [ESTIMATORS[0], ESTIMATORS[5]], ids=str)
def test_one_logit_becomes_three_classes_with_the_same_odds(estimator):
    before = estimator.fit(*PAIR).predict_proba(PAIR[0])
    native = extended(estimator).native()
    assert list(native.classes_) == ["ham", NEW, "spam"]
    after = native.predict_proba(PAIR[0])
    assert_allclose(after[:, 2] / after[:, 0], before[:, 1] / before[:, 0], rtol=1e-6)


def test_integer_labels_need_names_and_stay_integers():
    estimator = LogisticRegression().fit(ROWS, np.repeat([2, 3, 5, 7, 11, 13], 12))
    with pytest.raises(cg.ClassgraftError, match="Give 6 names"):
        cg.load(estimator)
    assert list(extended(estimator, classes=CLASSES).native().classes_) == [2, 3, 5, 7, 11, 13, 14]


@pytest.mark.parametrize("kept", [[1, 2, 4, 5], [2, 5]], ids=str)
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=str)
def test_retired_and_merged_rows_keep_the_old_top_answers(estimator, kept):
    backend = open_model(estimator.fit(ROWS, LABELS), Options())
    head = backend.head.extended(backend.head.weights[:0], backend.head.bias[:0], kept)
    names = np.array(["zebra", "ant", "zebra", "moth"][: len(kept)])
    expected = names[estimator.decision_function(ROWS)[:, kept].argmax(axis=1)]
    assert_array_equal(backend.native(head, names).predict(ROWS), expected)


def test_a_number_stays_with_its_class_and_is_never_given_out_again():
    estimator = LogisticRegression().fit(ROWS, np.repeat([2, 3, 5, 7, 11, 13], 12))
    backend = open_model(estimator, Options(classes=CLASSES))
    head = backend.head.extended(backend.head.weights[:1], backend.head.bias[:1], [1, 2, 4])
    assert list(backend.native(head, ["a", "b", "a", "c"]).classes_) == [3, 3, 5, 14]


def test_a_text_pipeline(tmp_path):
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(TEXTS[:4], INTENTS)
    model = extended(pipeline).refine(["what is my card"], [NEW])
    assert_allclose(model.scores(TEXTS)[:, :-1], pipeline.decision_function(TEXTS), atol=1e-6)
    assert list(model.native().predict(TEXTS)) == [answer.name for answer in model.predict(TEXTS)]
    with pytest.warns(cg.ClassgraftWarning, match="feature arrays only"):
        model.save(tmp_path)
    saved = cg.load(tmp_path, cache=False)
    assert_allclose(saved.scores(pipeline[0].transform(TEXTS)), model.scores(TEXTS), atol=1e-6)
    with pytest.raises(cg.ClassgraftError, match="not saved"):
        saved.predict(TEXTS)


def test_a_pipeline_on_a_table_with_text_columns():
    table = pandas.DataFrame({"size": ROWS[:, 0], "shop": np.resize(["north", "south"], len(ROWS))})
    steps = make_column_transformer((StandardScaler(), ["size"]), (OneHotEncoder(), ["shop"]))
    pipeline = make_pipeline(steps, LogisticRegression()).fit(table, LABELS)
    scores = extended(pipeline).scores(table)
    assert_allclose(scores[:, :-1], pipeline.decision_function(table), atol=1e-6)


def test_a_saved_scaler_matches_columns_by_name(tmp_path):
    table = pandas.DataFrame(ROWS + 1e6, columns=list("abcdefghij"))
    pipeline = make_pipeline(StandardScaler(), LogisticRegression()).fit(table, LABELS)
    extended(pipeline).save(tmp_path)
    scores = cg.load(tmp_path).scores(table.iloc[:, ::-1])
    assert_allclose(scores[:, :-1], pipeline.decision_function(table), atol=1e-4)


def test_raw_rows_never_pass_as_features_once_the_steps_are_gone(tmp_path):
    extended(make_pipeline(Normalizer(), LogisticRegression()).fit(ROWS, LABELS)).save(tmp_path)
    with pytest.raises(cg.ClassgraftError, match="not saved"):
        cg.load(tmp_path).scores(ROWS)


@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(),
        RandomForestClassifier(2).fit(ROWS, LABELS),
        SVC(kernel="linear").fit(*models.features(CLASSES[:3])),
        SVC(kernel="linear").fit(*PAIR),
    ],
    ids=["unfitted", "forest", "one against one", "binary SVC"],
)
def test_other_estimators_are_refused_by_name(estimator):
    with pytest.raises(cg.ClassgraftError, match=type(estimator).__name__):
        cg.load(estimator)

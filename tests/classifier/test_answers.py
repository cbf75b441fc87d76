import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax, softmax
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import classgraft as cg
from tests.world import World


@pytest.fixture
def world():
    return World()


@pytest.fixture
def model(world):
    return world.extended()


@pytest.fixture
def test_set(world):
    features, labels = world.draw(world.known + world.new, 20)
    return features[7:], labels[7:]


def test_predict_gives_the_softmax_of_the_scores(model, test_set):
    features = test_set[0][:9]
    chances = softmax(features @ model.weights.T + model.bias, axis=1)
    for prediction, row in zip(model.predict(features, top=3), chances, strict=True):
        best = np.argsort(-row)[:3]
        assert [name for name, _ in prediction] == [model.classes[i] for i in best]
        assert_allclose([chance for _, chance in prediction], row[best], rtol=1e-4)


def test_search_ranks_across_chunks(world, model):
    features, _ = world.draw(world.known + world.new, 200)
    expected = np.argsort(-log_softmax(model.scores(features).astype(float), axis=1)[:, -1])[:15]
    assert [match.position for match in model.search("NEW_3", features, top=15)] == list(expected)


def test_evaluate_agrees_with_scikit_learn(model, test_set):
    features, labels = test_set
    rows = np.array([model.classes.index(label) for label in labels])
    logits, new = model.scores(features).astype(float), rows >= 24

    def accuracy(mask, answers):
        return pytest.approx(100 * balanced_accuracy_score(rows[mask], answers[mask]))

    result = model.evaluate(features, labels)
    assert result.all == accuracy(rows >= 0, logits.argmax(axis=1))
    assert result.new == accuracy(new, logits.argmax(axis=1))
    assert result.known == accuracy(~new, logits.argmax(axis=1))
    assert result["new_only"] == accuracy(new, 24 + logits[:, 24:].argmax(axis=1))
    assert result.known_before == accuracy(~new, logits[:, :24].argmax(axis=1))
    assert result.known_loss == pytest.approx(result.known_before - result.known)
    auc = roc_auc_score(rows == 25, log_softmax(logits, axis=1)[:, 25])
    assert result.per_class["new 1"].auc == pytest.approx(auc, abs=1e-4)
    assert sum(len(c.rows) for c in result.confusions) == (logits.argmax(axis=1) != rows).sum()


def test_figures_without_inputs_are_none_and_still_json(world, model):
    result = model.evaluate(*world.draw(["known 00"], 3))
    assert (result.new, result.harmonic) == (None, None)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["known"] == result.known


def test_against_lists_what_changed(world, model, test_set):
    bold = model.balance(6)
    result = bold.evaluate(*test_set, against=world.head())
    assert result.against.drop == pytest.approx(result.known_loss)
    assert result.against.drop > 0
    assert {change.after for change in result.against.changes} <= set(world.new)


@pytest.mark.parametrize("points", [0, 1, 5])
def test_balance_spends_no_more_than_it_may(model, test_set, points):
    balanced = model.balance(*test_set, max_known_loss=points)
    result = balanced.evaluate(*test_set)
    assert result.known_loss <= points + 1e-6
    bolder = [model.balance(balanced.shift + step).evaluate(*test_set) for step in (0.5, 1, 3)]
    assert all(other.known_loss > points or other.new == result.new for other in bolder)


def test_balance_finds_the_best_accuracy_from_any_setting(model, test_set):
    best = model.balance(-7).balance(*test_set).evaluate(*test_set).all
    assert all(model.balance(s).evaluate(*test_set).all <= best + 1e-9 for s in range(-8, 9))


def test_a_small_head_says_that_its_new_class_needs_examples():
    with pytest.warns(cg.ClassgraftWarning, match="needs examples"):
        model = World(n_known=2, n_new=1).extended()
    assert "needs examples" in str(model.explain("new 0"))


def test_half_precision_stays_half(world):
    half = world.weights.astype(np.float16), world.bias.astype(np.float16)
    model = cg.from_head(*half, world.known, knowledge=world.knowledge(world.known))
    assert model.add(world.knowledge(world.new)).weights.dtype == np.float16


def test_fit_merges_spellings_of_one_class(world):
    features, _ = world.draw(world.known[:2], 3)
    with pytest.warns(cg.ClassgraftWarning, match="red_panda"):
        model = cg.fit(features, ["Red Panda", "Red Panda", "red_panda", "Fox", "Fox", "Fox"])
    assert model.classes == ["Fox", "Red Panda"]


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda m, x: m.scores(x[:, :5]), "5 features"),
        (lambda m, x: m.scores(x * np.nan), "NaN"),
        (lambda m, x: m.predict(["photo.jpg"]), "no backbone"),
        (lambda m, x: m.predict(x, top=0), "top"),
        (lambda m, x: m.refine(), "nothing to refine"),
        (lambda m, x: m.refine(x), "labels"),
        (lambda m, x: m.refine(x, ["new 0"] * 3), "3 labels"),
        (lambda m, x: m.refine(x, ["nwe 0"] * 4), "nearest.*new 0"),
        (lambda m, x: m.refine(x, ["new 0"] * 4, method="best"), "auto or paper"),
        (lambda m, x: m.refine(x, ["new 0"] * 4, teacher="clip"), "unlabelled"),
        (lambda m, x: m.explain("known 00"), "own classes"),
        (lambda m, x: m.explain(3), "no class '3'"),
        (lambda m, x: m.refine(negatives=x), "maps each added class"),
        (lambda m, x: m.refine(negatives={"new 0": []}), "no inputs"),
        (lambda m, x: m.evaluate(x, "new 0", against="old-model"), "classifier"),
        (lambda m, x: m.balance(shift="1"), "number"),
        (lambda m, x: m.balance(), "either"),
        (lambda m, x: m.balance(x, ["new 0"] * 4), "known classes"),
        (lambda m, x: m.add({"other": np.ones(8)}, alpha=0.1), "paper"),
        (lambda m, x: cg.from_head(x, np.zeros(4), ["a", "b"]), "2.*4|4.*2"),
        (lambda m, x: cg.from_head(x.T, np.zeros(4), list("abcd")), "one bias per class"),
        (lambda m, x: cg.fit(x, ["a"] * 4), "two classes"),
    ],
)
def test_a_mistake_names_its_cause(world, model, mistake, cause):
    with pytest.raises(cg.ClassgraftError, match=cause):
        mistake(model, world.draw(world.new, 1)[0])

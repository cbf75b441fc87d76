"""Memory and work grow no faster than the job. Nothing here reads a clock."""

import tracemalloc

import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp
from sklearn.metrics import roc_auc_score

from classgraft.classifier.scoring import Scorer
from classgraft.core.auto import prior
from classgraft.evidence.marks import Marks
from classgraft.features import embedder
from classgraft.results import explanation
from tests.world import World

pytestmark = pytest.mark.filterwarnings("ignore::classgraft.ClassgraftWarning")


def peak_bytes(work):
    work()  # Imports and cached properties are not the job's.
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture
def calls(monkeypatch):
    """Return a list that grows with each call of `owner.name`."""

    def watch(owner, name):
        seen, original = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: seen.append(a) or original(*a, **k))
        return seen

    return watch


def test_evaluate_needs_under_twice_the_memory_of_predict(monkeypatch):
    monkeypatch.setattr(embedder, "CHUNK", 128)
    world = World(n_known=1500, width=16)
    older, (features, labels) = world.head(), world.draw(world.known + world.new, 1)
    model = older.add(world.knowledge(world.new))
    predicting = peak_bytes(lambda: model.predict(features))
    assert peak_bytes(lambda: model.evaluate(features, labels, against=older)) < 2 * predicting


@pytest.mark.parametrize(("width", "passes"), [(8, 2), (32, 1)])
def test_aucs_are_exact_and_take_a_second_pass_only_to_save_room(monkeypatch, calls, width, passes):
    monkeypatch.setattr(embedder, "CHUNK", 50)
    world = World(width=width)
    model = world.extended().remove("known 00").merge(world.known[1:3], into="both")
    features, labels = world.draw(world.known + world.new, 5)
    # One input under two labels ties, and in different chunks.
    features[-1] = features[20]
    scored = calls(Scorer, "logits_of")
    model.balance(features, labels)
    assert sum(len(chunk) for _, chunk in scored) == len(labels)
    result = model.evaluate(features, labels)
    assert sum(len(chunk) for _, chunk in scored) == (1 + passes) * len(labels)

    logits = model.scores(features[5:]).astype(float)
    odds = log_softmax(np.c_[logsumexp(logits[:, :2], axis=1), logits[:, 2:]], axis=1)
    for number, found in enumerate(result.per_class.values()):
        expected = roc_auc_score(result.labels == number, odds[:, number])
        assert found.auc == pytest.approx(expected, abs=1e-3)


def test_the_negatives_of_all_classes_are_entered_at_once(calls):
    world = World(n_new=20)
    model, updates = world.extended(), calls(Marks, "updated")
    model = model.refine(negatives={name: world.draw(world.known[:2], 1)[0] for name in world.new})
    assert len(updates) == 1
    assert {model.explain(name).negatives for name in world.new} == {2}


def test_the_assessment_does_not_map_the_knowledge_again(calls):
    world = World()
    model, mappings = world.extended(), calls(prior, "_mapped")
    assert model.refine(*world.draw(world.new, 4)).estimate.found
    assert len(mappings) == 1


def test_unknown_never_holds_the_logits_of_all_its_inputs():
    world = World(n_known=6000, width=16)
    model, (features, labels) = world.head(), world.draw(world.known[:3000], 1)
    logits = model.scores(features)
    assert peak_bytes(lambda: model.add_unknown(features, labels)) < 2 * logits.nbytes


def test_saving_names_only_the_terms_that_it_shows(calls, tmp_path):
    model, terms = World(n_known=300).extended(), calls(explanation, "Term")
    model.save(tmp_path / "model")
    assert 0 < len(terms) <= explanation.LEADING_TERMS * len(model.added)
    assert len(model.explain("new 0").terms) == 300


def test_the_card_of_a_large_merge_has_short_lines(tmp_path):
    world = World(n_known=300)
    world.head().merge(world.known[:200], into="many").save(tmp_path / "model")
    lines = (tmp_path / "model" / "README.md").read_text().splitlines()
    assert sum("known 09 + ..." in line for line in lines) == 200
    assert not any("known 10" in line for line in lines)

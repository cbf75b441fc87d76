from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Lasso, LogisticRegression

from classgraft.core.head import Head, unit
from classgraft.core.paper import DEFAULT_ALPHA, PAPER_RATE, fine_tune, fit_softmax, sparse_mix
from classgraft.core.paper.descent import MAX_EPOCHS, RAdam, descend
from classgraft.core.paper.fine_tuning import RowTrainer
from classgraft.core.paper.softmax import WEIGHT_DECAY
from classgraft.errors import InputError

KNOWN, NEW, WIDTH = 8, 3, 48
MEANS = np.random.default_rng(0).normal(size=(KNOWN + NEW, WIDTH))


def sample(classes, count, seed):
    """Rectified features, as a CNN gives."""
    labels = np.repeat(classes, count)
    noise = np.random.default_rng(seed).normal(scale=0.6, size=(len(labels), WIDTH))
    return np.maximum(MEANS[labels] + noise, 0).astype(np.float32), labels


def accuracy(head, features, labels, first=0):
    return np.mean(first + head.logits(features)[:, first:].argmax(axis=1) == labels)


@pytest.fixture(scope="module")
def base():
    return fit_softmax(*sample(range(KNOWN), 30, 1), KNOWN)


def grown(base, count=NEW):
    return base.extended(np.zeros((count, WIDTH)), np.zeros(count))


@pytest.mark.parametrize("alpha", [DEFAULT_ALPHA, 1e-3])
@pytest.mark.parametrize("positive", [False, True])
def test_the_mix_is_scikit_learns_on_unit_vectors(alpha, positive):
    vectors = 100 * np.random.default_rng(0).random((34, 60)) ** 3
    known, new = vectors[:30], vectors[30:]
    peer = Lasso(alpha, positive=positive, tol=1e-10, max_iter=100_000)
    expected = peer.fit(unit(known).T, unit(new).T).coef_
    assert np.abs(expected).max() > 0.1
    assert_allclose(sparse_mix(known, new, alpha, positive=positive), expected, atol=2e-3)


def test_the_base_head_is_multinomial_logistic_regression():
    features, labels = sample(range(4), 200, 1)
    features = features[:, :4]
    head = fit_softmax(features, labels, 4)
    penalty = WEIGHT_DECAY * features.var(axis=0).sum() * len(labels)
    peer = LogisticRegression(C=1 / penalty, tol=1e-8, max_iter=1000).fit(features, labels)
    ours = head.probabilities(head.logits(features))
    assert_allclose(ours, peer.predict_proba(features), atol=0.01)


def test_radam_follows_pytorchs():
    import torch

    random = np.random.default_rng(0)
    values = random.normal(size=(3, 5))
    parameter = torch.tensor(values, requires_grad=True)
    ours, theirs = RAdam(values, 0.01), torch.optim.RAdam([parameter], lr=0.01)
    for gradient in random.normal(size=(200, 3, 5)):
        ours.step(gradient)
        parameter.grad = torch.tensor(gradient)
        theirs.step()
        assert_allclose(values, parameter.detach().numpy(), atol=1e-10)


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_given_rate_trains_as_pytorch_would(base, multi_label):
    import torch
    from torch.nn import functional

    features, labels = sample(range(KNOWN, KNOWN + NEW), 4, 2)
    layer = torch.nn.Linear(WIDTH, NEW)
    head = replace(base, multi_label=multi_label).extended(
        layer.weight.numpy(force=True), layer.bias.numpy(force=True)
    )
    optimiser = torch.optim.RAdam(layer.parameters(), lr=1e-3)

    def step(batch):
        logits, targets = layer(torch.tensor(features[batch])), torch.tensor(labels[batch] - KNOWN)
        loss = functional.cross_entropy(logits, targets)
        if multi_label:
            targets = functional.one_hot(targets, NEW).float()
            loss = NEW * functional.binary_cross_entropy_with_logits(logits, targets)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return loss.item()

    descend(step, labels, 5)
    tuned = fine_tune(head, KNOWN, features, labels, lr=1e-3, seed=5)
    assert_allclose(tuned.weights[KNOWN:], layer.weight.numpy(force=True), atol=1e-3)
    assert_allclose(tuned.bias[KNOWN:], layer.bias.numpy(force=True), atol=1e-3)


@settings(derandomize=True, max_examples=10, deadline=None)
@given(power=st.integers(-20, 20))
def test_the_default_rate_gives_the_same_logits_at_any_feature_scale(base, power):
    features, labels = sample(range(KNOWN, KNOWN + NEW), 4, 2)
    head, scale = grown(base), 2.0**power
    plain = fine_tune(head, KNOWN, features, labels)
    scaled = fine_tune(replace(head, weights=head.weights / scale), KNOWN, features * scale, labels)
    assert_allclose(scaled.logits(features * scale), plain.logits(features), atol=1e-3)
    assert accuracy(plain, *sample(range(KNOWN, KNOWN + NEW), 50, 3), KNOWN) > 0.95


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_known_rows_come_back_bit_for_bit(base, dtype):
    head = grown(Head(base.weights.astype(dtype) / 3, base.bias.astype(dtype) / 3))
    tuned = fine_tune(head, KNOWN, *sample(range(KNOWN + NEW), 2, 2))
    assert tuned.weights.dtype == dtype
    assert_array_equal(tuned.weights[:KNOWN], head.weights[:KNOWN])
    assert_array_equal(tuned.bias[:KNOWN], head.bias[:KNOWN])
    assert tuned.weights[KNOWN:].any()
    assert not head.weights[KNOWN:].any()


def test_the_seed_decides_the_result(base):
    examples = sample(range(KNOWN, KNOWN + NEW), 6, 2)
    first, again, other = (fine_tune(grown(base), KNOWN, *examples, seed=s) for s in (1, 1, 2))
    assert_array_equal(first.weights, again.weights)
    assert not np.array_equal(first.weights, other.weights)


@pytest.mark.parametrize("count", [4, 2000])
def test_one_new_class_is_learned_without_taking_the_known_ones(base, count):
    tuned = fine_tune(grown(base, 1), KNOWN, *sample([KNOWN], count, 2))
    assert accuracy(tuned, *sample([KNOWN], 100, 3)) > 0.6
    assert accuracy(tuned, *sample(range(KNOWN), 30, 4)) > 0.9


def test_examples_of_known_classes_push_back(base):
    greedy = base.extended(np.ones((NEW, WIDTH)), np.zeros(NEW))
    test = sample(range(KNOWN + NEW), 30, 3)
    assert accuracy(greedy, *test) < 0.2
    assert accuracy(fine_tune(greedy, KNOWN, *sample(range(KNOWN + NEW), 4, 2)), *test) > 0.9


def test_a_head_without_a_bias_gets_none(base):
    head = grown(Head(base.weights, np.zeros(KNOWN, np.float32), has_bias=False))
    tuned = fine_tune(head, KNOWN, *sample(range(KNOWN, KNOWN + NEW), 2, 2))
    assert tuned.weights[KNOWN:].any()
    assert not tuned.bias.any()


def test_the_feature_gradient_matches_finite_differences(base):
    features, labels = sample([KNOWN], 2, 2)
    trainer = RowTrainer(grown(base, 1), KNOWN, features, labels, None)
    gradient = trainer.feature_gradient(features, labels)
    head, nudge = grown(base, 1), 1e-2 * unit(gradient)
    up, down = (
        -np.log(head.probabilities(head.logits(features + s * nudge))[:, KNOWN]).mean()
        for s in (1, -1)
    )
    assert (up - down) / 2 == pytest.approx((gradient * nudge).sum(), rel=0.01)


def test_training_stops_on_a_plateau_and_sees_each_example_once_an_epoch():
    batches = []
    descend(lambda batch: batches.append(batch) or 1.0, np.arange(20), 0)
    assert [len(batch) for batch in batches[:3]] == [8, 8, 4]
    assert sorted(np.concatenate(batches[:3])) == list(range(20))
    assert len(batches) < MAX_EPOCHS / 10


def test_the_papers_rate_learns_on_large_features(base):
    features, labels = sample(range(KNOWN, KNOWN + NEW), 4, 2)
    head = grown(replace(base, weights=base.weights / 50))
    tuned = fine_tune(head, KNOWN, 50 * features, labels, lr=PAPER_RATE)
    assert accuracy(tuned, 50 * features, labels, KNOWN) == 1


@pytest.mark.parametrize("lr", [0, -1, float("nan"), float("inf")])
def test_a_rate_must_be_positive(base, lr):
    with pytest.raises(InputError, match="learning rate"):
        fine_tune(grown(base), KNOWN, *sample([KNOWN], 2, 2), lr=lr)

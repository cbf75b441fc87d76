"""What the paper compares with. The functions of a `Trial` are methods for `protocol.run`."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from benchmarks.tasks import accuracy
from classgraft.core.head import Array, Head, unit
from classgraft.core.paper import fine_tune
from classgraft.protocol import Trial

SIGLIP = "google/siglip2-base-patch16-224"
ALE_RATES, ALE_EPOCHS, ALE_BATCH = (3.0, 10.0, 30.0), 15, 64


def random_rows(trial: Trial) -> Array:
    """The paper's fine-tuning, started from rows drawn as `torch.nn.Linear` draws them."""
    width = trial.test.shape[1]
    shape = (len(trial.classes) - trial.n_known, width + 1)
    rows = np.random.default_rng(trial.seed).uniform(-1, 1, shape).astype(np.float32) / width**0.5
    features, labels = trial.examples.features, trial.examples.labels - trial.n_known
    head = fine_tune(Head(rows[:, :-1], rows[:, -1]), 0, features, labels, seed=trial.seed)
    return head.logits(trial.test)


def zero_shot(trial: Trial) -> Array:
    """Cosines between inputs and knowledge vectors that share a space."""
    return unit(trial.test) @ unit(trial.knowledge).T


def siglip_texts(texts: Sequence[str]) -> tuple[Array, float]:
    """Return unit text vectors, made as SigLIP 2's model card says, and its logit scale."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    model = AutoModel.from_pretrained(SIGLIP)
    tokens = AutoTokenizer.from_pretrained(SIGLIP)(
        [text.lower() for text in texts], padding="max_length", max_length=64, return_tensors="pt"
    )
    with torch.no_grad():
        vectors = model.text_model(tokens["input_ids"]).pooler_output
        return unit(vectors.numpy()), float(model.logit_scale.exp())


def ale(trial: Trial) -> Array:
    """Attribute label embedding (Akata et al. 2015): a bilinear map under a ranking loss.

    The rate and the number of epochs are chosen on a held-out third of the known classes.
    """
    mean = unit(trial.train.features).mean(axis=0)
    features, test = (unit(unit(rows) - mean) for rows in (trial.train.features, trial.test))
    knowledge = unit(trial.knowledge - trial.knowledge[: trial.n_known].mean(axis=0))
    labels, random = trial.train.labels, np.random.default_rng(trial.seed)
    held_out = np.isin(labels, random.permutation(trial.n_known)[: trial.n_known // 3])
    rivals, targets = np.unique(labels[held_out], return_inverse=True)
    tried = {}
    for rate in ALE_RATES:
        maps = _ale_maps(features[~held_out], labels[~held_out], knowledge, rate, random)
        for epochs, bilinear in enumerate(islice(maps, ALE_EPOCHS), 1):
            scores = features[held_out] @ (bilinear @ knowledge[rivals].T)
            tried[rate, epochs] = accuracy(scores.argmax(axis=1), targets)
    rate, epochs = max(tried, key=tried.__getitem__)
    *_, bilinear = islice(_ale_maps(features, labels, knowledge, rate, random), epochs)
    return test @ bilinear @ knowledge.T


def _ale_maps(
    features: Array, labels: Array, knowledge: Array, rate: float, random: np.random.Generator
) -> Iterator[Array]:
    """Yield the map (features, k) after each epoch of SGD on the weighted ranking loss."""
    classes, labels = np.unique(labels, return_inverse=True)
    vectors = knowledge[classes]
    ranks = np.arange(1, len(classes) + 1)
    # An input with r classes inside its margin costs 1 + 1/2 + ... + 1/r, shared among them.
    shares = np.append(0, np.cumsum(1 / ranks) / ranks).astype(np.float32)
    bilinear = np.zeros((features.shape[1], vectors.shape[1]), np.float32)
    while True:
        for batch in np.array_split(random.permutation(len(labels)), len(labels) // ALE_BATCH):
            inputs, own = features[batch], (np.arange(len(batch)), labels[batch])
            scores = inputs @ bilinear @ vectors.T
            inside = scores + 1 > scores[own][:, None]
            inside[own] = False
            gradient = inside * shares[inside.sum(axis=1), None]
            gradient[own] = -gradient.sum(axis=1)
            bilinear -= inputs.T @ (rate / len(batch) * gradient @ vectors)
        yield bilinear

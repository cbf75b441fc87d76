"""A gallery's short cut gives the answers of the Classifier itself."""

from dataclasses import replace

import numpy as np
import pytest

import classgraft as cg
from classgraft.studio.gallery import Gallery
from classgraft.studio.revising import marks_on, unmarked
from tests.world import World, assert_same_model

pytestmark = pytest.mark.filterwarnings("ignore::classgraft.ClassgraftWarning")


@pytest.fixture
def world():
    return World()


def start(world, kind):
    if kind in ("head", "fitted"):
        return getattr(world, kind)()
    knowledge = world.knowledge(world.known)
    model = cg.from_head(
        world.weights, 0 * world.bias, world.known, knowledge=knowledge, multi_label=kind == "multi"
    )
    if kind == "no bias":
        model._backend.head = replace(model._backend.head, has_bias=False)
    return model


def filled(model, features):
    gallery = Gallery(model, len(features))
    gallery.extend(model.embed(features))
    return gallery


@pytest.mark.parametrize("kind", ["head", "fitted", "multi", "no bias"])
def test_standings_match_search_and_scores_as_gallery_and_model_change(world, kind):
    base = start(world, kind)
    features, labels = world.draw(world.known + world.new, 4)
    added = base.add(world.knowledge(world.new))
    refined = added.refine(features[-2:], labels[-2:], negatives={"new 0": features[:3]})
    models = [added, added, refined, refined.balance(2.5), refined.remove("new 1"), added]
    gallery = Gallery(base, len(features))
    for model, rows in zip(models, np.array_split(np.arange(len(features)), 6), strict=True):
        gallery.extend(replace(base.embed(features[rows]), positions=rows))
        seen, standings = features[: len(gallery)], gallery.standings(model)
        matches = sorted(model.search("new 3", seen, top=len(seen)), key=lambda m: m.position)
        expected = [match.log_odds for match in matches]
        np.testing.assert_allclose(standings.log_odds("new 3"), expected, rtol=1e-4, atol=1e-3)

        logits = model.scores(seen)
        assert standings.contest.winners(model.shift).tolist() == logits.argmax(axis=1).tolist()
        whole = model.evaluate(seen, labels[: len(seen)]).contest
        np.testing.assert_allclose(standings.contest.tipping, whole.tipping, rtol=1e-2, atol=1e-2)


def test_copies_count_once(world):
    features, _ = world.draw(world.known[:3], 1)
    gallery = filled(world.head(), features[[0, 0, 1, 0, 2]])
    assert [gallery.position(row) for row in range(len(gallery))] == [0, 2, 4]
    assert gallery.find(gallery.key(2)) == 2
    assert gallery.find("../secret") is None


def test_every_input_is_offered_once_but_not_another_class_s_example(world):
    features, _ = world.draw(world.new, 3)
    model = world.extended().refine(features[:1], "new 1", negatives={"new 1": features[1:2]})
    gallery, asked = filled(model, features), []
    for _ in features:
        odds = gallery.standings(model).log_odds("new 0")
        for row in gallery.next_to_mark(model, "new 0", odds, 1, skipped=[2]):
            model = model.refine(negatives={"new 0": gallery.take(np.array([row]))})
            asked.append(row)
    assert sorted(asked) == [1, *range(3, len(features))]


def test_clearing_one_mark_keeps_the_input_s_others(world):
    model = world.extended()
    one = model.embed(world.draw(["new 0"], 1)[0])
    both = model.refine(one, "new 0", negatives={"new 1": one})
    assert marks_on(both, one) == [{"new 0": True, "new 1": False}]
    assert_same_model(unmarked(both, "new 1", one), model.refine(one, "new 0"))
    assert_same_model(unmarked(both, "new 0", one), model.refine(negatives={"new 1": one}))
    assert unmarked(both, "new 2", one) is both

"""Marks spread over a sample of the folder, and the rows stay a function of that evidence."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import classgraft as cg
from classgraft.studio.revising import surveyed
from tests import models
from tests.browser import open_page
from tests.studio.test_page import add, press
from tests.world import World, assert_same_model

pytestmark = pytest.mark.filterwarnings("ignore::classgraft.ClassgraftWarning")
NAME = "new 0"


class Folder:
    """Fifteen inputs of each class, with three right and three wrong marks for one."""

    def __init__(self, seed=0, kind="head"):
        self.world = world = World(seed, n_known=10, attributes=24)
        knowledge = world.knowledge(world.known)
        if kind == "no bias":
            layer = torch.nn.Linear(32, 10, bias=False)
            layer.weight.data = torch.tensor(world.weights)
            base = cg.load(layer, classes=world.known, knowledge=knowledge)
        elif kind == "multi":
            rows = world.weights, world.bias, world.known
            base = cg.from_head(*rows, knowledge=knowledge, multi_label=True)
        else:
            base = getattr(world, kind)()
        self.base, self.named = base, base.add(world.knowledge([NAME]))
        self.features, labels = world.draw(world.known + world.new, 15)
        self.right = self.features[np.array(labels) == NAME][:3]
        self.wrong = self.features[-31::15]

    def surveyed(self, model, rows=slice(None)):
        return surveyed(model, model.embed(self.features[rows]), {NAME})

    def marked(self, model):
        return model.refine(self.right, NAME, negatives={NAME: self.wrong})

    @property
    def taught(self):
        return self.marked(self.surveyed(self.named))

    def shares(self, model):
        """What the class finds of fresh inputs, and takes of all others."""
        features, labels = self.world.draw(self.world.known + self.world.new, 50)
        scores = model.scores(features)
        own = scores[:, model.classes.index(NAME)]
        won = own > 0 if model.head.multi_label else own == scores.max(axis=1)
        return won[np.array(labels) == NAME].mean(), won[np.array(labels) != NAME].mean()


@pytest.mark.parametrize("kind", ["head", "fitted", "no bias", "multi"])
def test_a_few_marks_find_the_class_and_leave_the_rest(kind):
    folder = Folder(kind=kind)
    model = folder.taught
    finds, takes = folder.shares(model)
    assert model.explain(NAME).method == "propagation"
    assert (finds > 0.8, takes < 0.02) == (True, True)
    assert model.head.has_bias or not model.bias.any()
    np.testing.assert_array_equal(model.weights[:-1], folder.base.weights)


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_the_order_of_marks_and_of_the_folder_does_not_matter(seed):
    folder = Folder(seed)
    parts = np.array_split(folder.world.rng.permutation(len(folder.features)), 2)
    late = folder.surveyed(folder.surveyed(folder.marked(folder.named), parts[0]), parts[1])
    assert_same_model(late, folder.taught, atol=1e-3)


def test_saving_refining_and_adding_keep_the_class(tmp_path):
    folder = Folder()
    model, world = folder.taught, folder.world
    model.save(tmp_path / "model")
    examples = world.draw(["new 1", NAME, "known 00"], 3)
    live, saved = (
        each.add(world.knowledge(["new 1"])).refine(*examples)
        for each in (model, cg.load(tmp_path / "model"))
    )
    assert_same_model(saved, live)
    assert [saved.explain(name).method for name in saved.added] == ["propagation", "auto"]
    assert (saved.explain(NAME).found.inputs, saved.explain("new 1").found.inputs) == (6, 3)
    finds, takes = folder.shares(saved)
    assert (finds > 0.8, takes < 0.02) == (True, True)


def test_marks_and_the_survey_leave_another_method_s_class_alone():
    folder = Folder()
    world = folder.world
    both = folder.named.add(world.knowledge(["new 1"])).refine(*world.draw(["new 1"], 4))
    np.testing.assert_array_equal(
        folder.marked(folder.surveyed(both)).weights[-1], both.weights[-1]
    )


def test_the_survey_can_be_forgotten_and_goes_with_its_class():
    folder = Folder()
    fewer = folder.marked(folder.surveyed(folder.named, slice(20, None)))
    assert_same_model(folder.taught.forget(folder.features[:20]), fewer)
    assert not folder.taught.remove(NAME).state.holds_inputs


def test_a_small_folder_leaves_the_class_to_the_default_method():
    folder = Folder()
    assert folder.surveyed(folder.named, slice(63)) is folder.named


def test_a_held_out_example_does_not_vouch_for_itself():
    folder = Folder()
    strangers = folder.features[:150:30]
    assert folder.surveyed(folder.named).refine(strangers, NAME).explain(NAME).found.count <= 1
    assert folder.taught.explain(NAME).found.count == 3


def test_the_page_teaches_a_model_that_has_every_edit(serving, image_model, encoder, tmp_path):
    (folder := tmp_path / "many").mkdir()
    for number, image in enumerate(models.images(70)):
        image.save(folder / f"{number}.png")
    model = cg.load(image_model, encoder=encoder)
    first, second, third, fourth, *_ = model.classes
    model = model.rename({first: "renamed"}).merge(["renamed", second], into="merged")
    model = model.remove(third).split(fourth, ["dahlia", "pagoda"]).add_unknown(folder)
    model.save("edited")
    with serving("edited", folder) as client, open_page(str(client.base_url)) as page:
        page.goto(str(client.base_url))
        add(page, "zebra")
        assert page.locator("#classes button").all_inner_texts() == ["zebra"]
        assert page.get_attribute("#subject img", "alt") == next(iter(client.keys()))
        press(page, "y", "n", "y", "Control+s")
        assert page.inner_text("#finds").startswith("about")
        taken = int(page.inner_text("#taken-count"))
    saved = cg.load("edited")
    assert saved.explain("zebra").method == "propagation"
    assert [guess.name for guess in saved.predict(folder)].count("zebra") == taken > 0


def test_a_restart_brings_the_same_class_back(serving, tmp_path):
    (folder := tmp_path / "many").mkdir()
    for number, image in enumerate(models.images(70)):
        image.save(folder / f"{number}.png")
    with serving(folder=folder) as client:
        client.act("add", name="zebra")
        named = client.model
        for key, right in zip(client.keys().values(), [True, False, True], strict=False):
            client.act("mark", name="zebra", key=key, right=right)
        taught = client.model
    with serving(folder=folder) as client:
        client.act("view")
        assert_same_model(client.model, taught)
        for _ in range(3):
            client.act("undo")
        assert_same_model(client.model, named)


def test_without_a_right_mark_a_class_takes_its_best_matches_and_loses_trust():
    folder = Folder()
    named = folder.surveyed(folder.named)
    assert 1 <= [guess.name for guess in named.predict(folder.features)].count(NAME) <= 8
    missed = named.refine(negatives={NAME: folder.wrong})
    assert missed.explain(NAME).reliability < named.explain(NAME).reliability / 2

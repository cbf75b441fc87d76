"""Small models that are fine-tuned here, and a real large head. The texts are model-written."""

from itertools import product

import numpy as np
import pytest
import timm
import torch
from PIL import Image, ImageDraw
from torch import nn
from torchvision import transforms

import classgraft as cg
from benchmarks.owners.training import fine_tune_text
from classgraft.core.head import unit

OPENINGS = ["", "hi, ", "quick question: ", "hello there, "]
INTENTS = {
    "late delivery": "where is my parcel|my order has not arrived|the package is a week late|"
    "when will the courier come|still waiting for my box|tracking has not moved for days|"
    "my parcel has not come|the delivery is late again|where is my order|is the courier delayed",
    "refund": "i want my money back|please return my payment|can i be reimbursed|"
    "how long until the refund shows|give me back what i paid|credit the amount to my card|"
    "i would like a refund|return my money please|where is my refund|can i get my payment back",
    "forgotten password": "i cannot log in|reset my password|i lost my login details|"
    "my account is locked|the sign in page rejects me|send me a new passcode|"
    "i forgot my password|cannot sign in|my login does not work|how do i change my password",
    "opening hours": "when do you open|what time do you close|are you open on sunday|"
    "is the shop open late|what are your holiday hours|how early can i come in|"
    "are you open today|what time do you open|when does the shop close|what are your hours",
    "job application": "are you hiring|i want to work for you|where do i send my cv|"
    "any vacancies at the moment|do you offer internships|how do i apply for the manager role",
    "food allergy": "does it contain nuts|i am allergic to milk|is this gluten free|"
    "which dishes have soy|my son reacts to eggs|is there shellfish in the sauce",
}
KNOWN, NEW = list(INTENTS)[:4], list(INTENTS)[4:]


def texts(names, part):
    pairs = [
        (opening + text, name)
        for name in names
        for text, opening in product(INTENTS[name].split("|")[part], OPENINGS)
    ]
    return [text for text, _ in pairs], [name for _, name in pairs]


@pytest.fixture(scope="module")
def support(tmp_path_factory):
    folder, (inputs, labels) = tmp_path_factory.mktemp("support"), texts(KNOWN, slice(8))
    fine_tune_text(inputs, np.array([KNOWN.index(name) for name in labels]), KNOWN, folder)
    return cg.load(folder)


class TestFineTunedText:
    def test_names_alone_find_the_new_intents(self, support):
        result = support.add(NEW).evaluate(*texts(INTENTS, slice(None)))
        assert result.new > 55
        assert result.known_loss < 6

    def test_examples_keep_the_new_intents_and_old_data_keeps_every_intent(self, support):
        model = support.add(NEW).refine(*texts(NEW, slice(2))).refine(*texts(KNOWN, slice(8)))
        assert model.evaluate(*texts(NEW, slice(2, None))).new > 65
        assert model.evaluate(*texts(KNOWN, slice(8))).known == 100

    def test_examples_teach_what_names_do_not_say(self, support):
        desks = dict(zip(NEW, ["desk b", "desk a"], strict=True))
        examples, fresh = (
            {desks[name]: texts([name], part)[0] for name in NEW}
            for part in (slice(3), slice(3, None))
        )
        model = support.add(list(desks.values()))
        assert model.refine(examples).evaluate(fresh).new > model.evaluate(fresh).new + 25

    def test_a_description_is_read_too(self, support):
        inputs, labels = texts(NEW, slice(None))
        described = {
            "desk b": "someone wants to work here, and asks about vacancies or sends a cv",
            "desk a": "a customer is allergic, and asks if a dish has nuts, milk or gluten",
        }
        labels = [list(described)[NEW.index(label)] for label in labels]
        results = [
            support.add(each).evaluate(inputs, labels) for each in (list(described), described)
        ]
        assert results[1].new_only > results[0].new_only + 15

    def test_the_order_of_calls_does_not_matter(self, support, tmp_path):
        examples, pool = texts(NEW[:1], slice(1)), texts(KNOWN, slice(2))[0]
        support.add(NEW[:1]).refine(unlabelled=pool).refine(*examples).save(tmp_path)
        first, second = (
            cg.load(tmp_path).add(NEW[1:]),
            support.add(NEW).refine(*examples, unlabelled=pool),
        )
        np.testing.assert_allclose(first.scores(pool), second.scores(pool), atol=0.02)


SHAPES = {
    "red disc": ("ellipse", (220, 30, 30)),
    "blue square": ("rectangle", (30, 30, 220)),
    "green disc": ("ellipse", (30, 200, 30)),
    "yellow square": ("rectangle", (230, 220, 30)),
}


def pictures(names, each, seed):
    rng, images = np.random.default_rng(seed), []
    for name in np.repeat(names, each):
        image = Image.fromarray(rng.integers(90, 160, (32, 32, 3), np.uint8))
        corner, colour = rng.integers(2, 10, 2), SHAPES[name][1] + rng.integers(-20, 20, 3)
        box = [*corner, *(corner + rng.integers(14, 22))]
        getattr(ImageDraw.Draw(image), SHAPES[name][0])(box, tuple(colour.clip(0, 255)))
        images.append(image)
    return images, np.repeat(names, each).tolist()


@pytest.fixture(scope="module")
def shop():
    torch.manual_seed(0)
    known, transform = (
        list(SHAPES)[:3],
        transforms.Compose([transforms.Resize((32, 32)), transforms.ToTensor()]),
    )
    layers = [
        layer
        for sizes in [(3, 16), (16, 64)]
        for layer in (nn.Conv2d(*sizes, 3, 2), nn.BatchNorm2d(sizes[1]), nn.ReLU())
    ]
    net = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 3))
    batch = torch.stack([transform(image) for image in pictures(known, 20, 0)[0]])
    optimiser = torch.optim.Adam(net.parameters(), 3e-3)
    for _ in range(80):
        optimiser.zero_grad()
        nn.functional.cross_entropy(net(batch), torch.arange(3).repeat_interleave(20)).backward()
        optimiser.step()
    model = cg.load(net.eval(), classes=known, preprocess=transform)
    return model.add({name: np.array(colour) / 255 for name, (_, colour) in SHAPES.items()})


class TestFineTunedImages:
    @pytest.mark.parametrize("shots", [1, 4])
    def test_examples_teach_a_class_and_most_known_inputs_stay(self, shop, shots):
        models = (shop.refine(*pictures(["yellow square"], shots, seed)) for seed in (1, 3, 4))
        results = [model.evaluate(*pictures(list(SHAPES), 30, 2)) for model in models]
        before = shop.evaluate(*pictures(list(SHAPES), 30, 2))
        assert np.mean([result.harmonic for result in results]) > before.harmonic + 3
        assert np.mean([result.new for result in results]) > 90
        assert np.mean([result.known_loss for result in results]) < 10

    def test_drawings_show_their_classes_and_are_made_once(self, shop, tmp_path, monkeypatch):
        drawings = shop.state.drawings
        assert (
            np.mean(shop.scores(drawings.features)[:, :3].argmax(axis=1) == drawings.labels) > 0.9
        )
        shop.save(tmp_path)
        monkeypatch.delattr("classgraft.features.drawing.draw")
        examples = pictures(["yellow square"], 2, 1)
        again = cg.load(tmp_path, cache=False).refine(*examples)
        np.testing.assert_allclose(again.weights, shop.refine(*examples).weights, atol=5e-3)

    def test_crops_come_and_go_with_their_example(self, shop):
        images, labels = pictures(["yellow square"], 3, 1)
        model = shop.refine(images, labels)
        assert not np.allclose(model.weights, shop.refine(shop.embed(images), labels).weights)
        np.testing.assert_array_equal(shop.refine({labels[0]: images}).weights, model.weights)
        rest = shop.refine(images[1:], labels[1:])
        np.testing.assert_allclose(model.forget(images[:1]).weights, rest.weights, atol=1e-3)
        assert model.forget(images).state.crops is None


@pytest.mark.parametrize(("shots", "least"), [(0, 35), (4, 85)])
def test_rows_hidden_from_imagenet_come_back(shots, least):
    """Inputs are made to lie along the real rows, with noise."""
    stock, rng = (
        cg.load(timm.create_model("resnet18.a1_in1k", pretrained=True)),
        np.random.default_rng(0),
    )
    names, hidden = np.array(stock.classes), np.arange(1000) % 40 == 7
    model = cg.from_head(stock.weights[~hidden], stock.bias[~hidden], names[~hidden].tolist())
    model = model.add(names[hidden].tolist())

    def inputs(rows, each):
        means = 5 * unit(stock.weights - stock.weights.mean(axis=0))[rows].repeat(each, axis=0)
        return means + 0.4 * rng.standard_normal(means.shape), names[rows].repeat(each).tolist()

    model = model.refine(*inputs(hidden, shots)) if shots else model
    result = model.evaluate(*inputs(slice(None), 4))
    assert result.new > least
    assert result.known_loss < 4

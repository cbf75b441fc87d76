"""Keras models in their usual forms, and files as Keras 2 wrote them."""

import json

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps
from scipy.special import expit, softmax

import classgraft as cg
from classgraft.backends.keras.layers import keras
from tests import models
from tests.backends import families
from tests.backends.families import COLOURS, IMAGES, NEW, extended, keras_model, keras_outputs
from tests.models import CLASSES, SIZE

layers = keras.layers
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")

COMPARE = """
import glob, json, sys, keras, numpy as np
old, new = map(keras.saving.load_model, ["trained.keras", "grown.keras"])
yellow = np.float32([keras.utils.load_img(path) for path in glob.glob("examples/yellow/*")])
before, after = (model.predict(yellow, verbose=0) for model in (old, new))
assert "classgraft" not in sys.modules
print(json.dumps([float(np.abs(after[:, :3] - before).max()), after.argmax(1).tolist()]))
"""


def test_a_trained_model_grows_and_runs_in_keras_alone(tmp_path):
    paths = families.coloured_folders(tmp_path / "data", COLOURS)
    pixels = np.float32([Image.open(path) for path in paths])
    model = keras_model(COLOURS)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.03), loss)
    model.fit(pixels, np.repeat(range(3), 6), epochs=20, verbose=0)
    model.save(tmp_path / "trained.keras")
    (tmp_path / "labels.txt").write_text("\n".join(COLOURS))

    families.add_and_refine(tmp_path / "trained.keras", tmp_path / "grown.keras", tmp_path)
    gap, found = families.python(COMPARE, tmp_path, KERAS_BACKEND="torch")
    assert gap < 1e-5
    assert found == [3] * 6
    alone = (tmp_path / "grown.keras").rename(tmp_path / "alone.keras")
    assert cg.load(alone).classes == [*COLOURS, "yellow"]


def body():
    inputs = keras.Input((SIZE, SIZE, 3))
    maps = layers.Conv2D(8, 3, padding="same")(inputs)
    maps = layers.Add()([maps, layers.DepthwiseConv2D(3, padding="same")(maps)])
    return keras.Model(inputs, layers.GlobalAveragePooling2D()(layers.BatchNormalization()(maps)))


def functional(*steps):
    tensor = inputs = keras.Input((SIZE, SIZE, 3))
    for step in steps:
        tensor = step(tensor)
    return keras.Model(inputs, tensor)


def normalisation():
    layer = layers.Normalization()
    layer.adapt(np.random.default_rng(0).uniform(0, 255, (4, SIZE, SIZE, 3)))
    return layer


FORMS = {
    "augmented, with preprocess_input": lambda: functional(
        layers.RandomFlip(),
        keras.applications.mobilenet_v2.preprocess_input,
        body(),
        layers.Dense(6, "softmax"),
    ),
    "a nested head with no bias": lambda: functional(
        layers.Rescaling(1 / 255),
        body(),
        keras.Sequential([layers.Dense(9, "relu"), layers.Dense(6, "softmax", use_bias=False)]),
    ),
    "normalised, with a softmax layer": lambda: keras.Sequential(
        [keras.Input((SIZE, SIZE, 3)), normalisation(), body(), layers.Dense(6), layers.Softmax()]
    ),
    "a sigmoid each": lambda: keras_model(activation="sigmoid"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_keeps_its_outputs(form, tmp_path):
    keras.utils.set_random_seed(0)
    source = FORMS[form]()
    source.compile(loss=lambda truth, guess: guess)
    extended(source, classes=CLASSES).save(tmp_path / "grown.keras")
    scores = cg.load(tmp_path / "grown.keras", cache=False).scores(IMAGES)
    activate = expit if "sigmoid" in form else lambda logits: softmax(logits, axis=1)
    assert_allclose(activate(scores[:, :-1]), keras_outputs(source), atol=1e-5)
    grown = keras.saving.load_model(tmp_path / "grown.keras")
    assert_allclose(activate(scores), keras_outputs(grown), atol=1e-5)


def test_one_sigmoid_for_two_classes_keeps_its_odds():
    source = keras_model(["dog"], "sigmoid")
    grown = keras_outputs(extended(source, classes=["cat", "dog"]).native())
    assert_allclose(grown.sum(1), 1, atol=1e-6)
    assert_allclose(grown[:, 1] / grown[:, :2].sum(1), keras_outputs(source)[:, 0], atol=1e-5)


def test_a_model_of_rows():
    rows = models.features()[0]
    source = keras.Sequential([keras.Input((10,)), layers.Dense(8, "relu"), layers.Dense(6)])
    scores = extended(source, classes=CLASSES).scores(rows)
    assert_allclose(scores[:, :-1], source.predict(rows, verbose=0), atol=1e-5)


def test_pixels_that_the_model_does_not_scale_are_a_guess_until_the_user_says(tmp_path):
    source = functional(body(), layers.Dense(6))
    with pytest.warns(cg.ClassgraftWarning, match="this is a guess"):
        model = cg.load(source, classes=CLASSES)
    assert_allclose(model.scores(IMAGES), keras_outputs(source, 1 / 255), atol=1e-5)
    extended(source, classes=CLASSES, pixel_range=(0, 2)).save(tmp_path / "grown.h5")
    alone = cg.load((tmp_path / "grown.h5").rename(tmp_path / "alone.h5"), cache=False)
    assert_allclose(alone.scores(IMAGES)[:, :-1], keras_outputs(source, 2 / 255), atol=1e-5)


def test_what_cannot_be_extended_is_named(tmp_path):
    with pytest.raises(cg.ClassgraftError, match=r"ends in 'last' \(Dense\)"):
        cg.load(functional(body(), layers.Dense(6, "relu", name="last")), classes=CLASSES)
    with pytest.raises(cg.ClassgraftError, match="built Sequential or functional"):
        cg.load(keras.Sequential([layers.Dense(6)]), classes=CLASSES)
    keras_model().save_weights(tmp_path / "a.weights.h5")
    with pytest.raises(cg.ClassgraftError, match="weights alone"):
        cg.load(tmp_path / "a.weights.h5", classes=CLASSES)
    for name in ("cut.keras", "cut.h5"):
        keras_model().save(tmp_path / name)
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:5000])
        with pytest.raises(cg.ClassgraftError, match=f"Cannot open .*{name}"):
            cg.load(tmp_path / name, classes=CLASSES)


@pytest.mark.parametrize("name", ["a.keras", "a.h5"])
def test_a_lambda_runs_in_a_live_model_and_never_from_a_file(name, tmp_path):
    mark = str(tmp_path / "ran")
    touch = layers.Lambda(lambda x, mark=mark: open(mark, "w").close() or x)  # noqa: PTH123
    source = functional(body(), touch, layers.Dense(6))
    source.save(tmp_path / name)
    assert keras_outputs(extended(source, classes=CLASSES).native()).shape == (5, 7)
    (tmp_path / "ran").unlink()
    with pytest.raises(cg.ClassgraftError, match="Lambda layer, whose code"):
        cg.load(tmp_path / name, classes=CLASSES)
    assert not (tmp_path / "ran").exists()


def test_a_layer_of_the_users_own_works_live_and_is_named_in_a_file(tmp_path):
    class Halved(layers.Layer):
        def call(self, values):
            return values / 2

    source = functional(body(), Halved(), layers.Dense(6))
    scores = extended(source, classes=CLASSES).scores(IMAGES)
    assert_allclose(scores[:, :-1], keras_outputs(source, 1 / 255), atol=1e-5)
    source.save(tmp_path / "a.keras")
    with pytest.raises(cg.ClassgraftError, match=r"Halved layer.*pass the model"):
        cg.load(tmp_path / "a.keras", classes=CLASSES)


def layer(kind, name, source=None, **config):
    """Return the config of a layer as Keras 2 wrote it. `source` is its input's name and call."""
    calls = {"name": name, "inbound_nodes": [[[*source, 0, {}]]] if source else []}
    return {"class_name": kind, "config": {"name": name, **config}} | calls


def graph(name, parts):
    ends = {
        "input_layers": [[parts[0]["name"], 0, 0]],
        "output_layers": [[parts[-1]["name"], 0, 0]],
    }
    return layer("Functional", name, layers=parts, **ends)


def entry(name, *sides):
    return layer("InputLayer", name, batch_input_shape=[None, *sides], dtype="float32")


def old_body():
    depthwise = layer("DepthwiseConv2D", "depthwise", ("in", 0), kernel_size=[1, 1], groups=1)
    norm = layer("BatchNormalization", "norm", ("depthwise", 0), axis=[3], epsilon=1.0)
    return graph("body", [entry("in", SIZE, SIZE, 3), depthwise, norm])


RANDOM = np.random.default_rng(0)
GAIN, KERNEL = RANDOM.normal(size=3), RANDOM.normal(size=(3, 6))
BODY_WEIGHTS = [GAIN.reshape(1, 1, 3, 1), np.zeros(3), np.ones(3), *np.zeros((3, 3))]


def write_as_keras_2(path, config, weights):
    with h5py.File(path, "w") as file:
        file.attrs.update(keras_version="2.4.0", backend="tensorflow")
        file.attrs["model_config"] = json.dumps(config)
        file.create_group("model_weights").attrs["layer_names"] = np.array(list(weights), "S")
        for name, arrays in weights.items():
            group = file["model_weights"].create_group(name)
            group.attrs["weight_names"] = np.array([f"w/{n}:0" for n in range(len(arrays))], "S")
            for number, values in enumerate(arrays):
                group[f"w/{number}:0"] = np.float32(values)


def test_teachable_machines_export(tmp_path):
    pool = layer("GlobalAveragePooling2D", "pool")
    dense = layer("Dense", "dense", units=6, activation="softmax", use_bias=False)
    first = layer("Sequential", "first", layers=[entry("b", SIZE, SIZE, 3), old_body(), pool])
    second = layer("Sequential", "second", layers=[entry("c", 3), dense])
    config = layer("Sequential", "all", layers=[entry("a", SIZE, SIZE, 3), first, second])
    write_as_keras_2(tmp_path / "tm.h5", config, {"first": BODY_WEIGHTS, "second": [KERNEL]})
    (tmp_path / "labels.txt").write_text("".join(f"{n} {c}\n" for n, c in enumerate(CLASSES)))

    images = [image.resize((64, 64)) for image in IMAGES]
    fitted = [ImageOps.fit(image, (SIZE, SIZE), Image.Resampling.LANCZOS) for image in images]
    pixels = np.float32(fitted) / 127.5 - 1
    extended(tmp_path / "tm.h5").save(tmp_path / "saved")
    cg.load(tmp_path / "saved").save(tmp_path / "again")
    scores = cg.load(tmp_path / "again", cache=False).scores(images)
    assert_allclose(scores[:, :-1], (pixels.mean((1, 2)) * GAIN) @ KERNEL, atol=1e-5)
    grown = keras.saving.load_model(tmp_path / "again/model.h5", compile=False)
    assert_allclose(grown.predict(pixels, verbose=0), softmax(scores, axis=1), atol=1e-5)
    assert (tmp_path / "again/labels.txt").read_text("utf-8").endswith(f"5 mosque\n6 {NEW}\n")
    with h5py.File(tmp_path / "again/model.h5") as file:
        assert file.attrs["keras_version"] == "2.4.0"
        assert "batch_input_shape" in file.attrs["model_config"]
        assert_array_equal(file["model_weights/second/w/0:0"][:, :-1], np.float32(KERNEL))


def test_a_functional_model_of_keras_2_with_preprocess_input(tmp_path):
    parts = [entry("pixels", SIZE, SIZE, 3)]
    for name, y in {"truediv": 127.5, "subtract": 1.0}.items():
        calls = {"inbound_nodes": [[parts[-1]["name"], 0, 0, {"y": y, "name": None}]]}
        parts.append(layer("TFOpLambda", name, function=f"math.{name}") | calls)
    parts.append(old_body() | {"inbound_nodes": [[["subtract", 0, 0, {"training": False}]]]})
    parts.append(layer("GlobalAveragePooling2D", "pool", ("body", 1)))
    parts.append(layer("Dense", "dense", ("pool", 0), units=6))
    weights = {"body": BODY_WEIGHTS, "dense": [KERNEL, np.arange(6)]}
    write_as_keras_2(tmp_path / "old.h5", graph("all", parts), weights)

    extended(tmp_path / "old.h5", classes=CLASSES).save(tmp_path / "grown.h5")
    pixels = np.float32([image.resize((SIZE, SIZE), Image.Resampling.BILINEAR) for image in IMAGES])
    expected = ((pixels / 127.5 - 1).mean((1, 2)) * GAIN) @ KERNEL + np.arange(6)
    cg.load(tmp_path / "grown.h5").save(tmp_path / "grown.keras")
    moved = keras_outputs(keras.saving.load_model(tmp_path / "grown.keras"))
    assert_allclose(moved[:, :-1], expected, atol=1e-4)
    alone = cg.load((tmp_path / "grown.h5").rename(tmp_path / "alone.h5"))
    assert_allclose(alone.scores(IMAGES)[:, :-1], expected, atol=1e-4)


@pytest.mark.parametrize(("chosen", "used"), [("absent_library", "torch"), ("numpy", "numpy")])
def test_keras_runs_on_pytorch_unless_the_users_backend_is_there(chosen, used, tmp_path):
    settings = json.dumps({"backend": chosen})
    (tmp_path / "keras.json").write_text(settings)
    script = """
import json, os
import classgraft.errors
classgraft.errors.require = lambda *names: print(json.dumps(os.environ.get("KERAS_BACKEND")))
os.environ.pop("KERAS_BACKEND", None)
import classgraft.backends.keras.layers
assert "KERAS_BACKEND" not in os.environ
"""
    assert (families.python(script, tmp_path, KERAS_HOME=str(tmp_path)) or chosen) == used


def test_a_grey_input_with_no_channel(tmp_path):
    model = keras.Sequential([keras.Input((28, 28)), layers.Flatten(), layers.Dense(len(CLASSES))])
    images = [image.convert("L").resize((28, 28)) for image in IMAGES]
    expected = model.predict(np.float32(images) / 255, verbose=0)
    grown = extended(model, classes=CLASSES)
    for write, name in [(grown.save, "a.keras"), (grown.export, "a.onnx")]:
        write(tmp_path / name)
        assert_allclose(cg.load(tmp_path / name).scores(images)[:, :-1], expected, atol=1e-4)

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import classgraft as cg
from tests import models
from tests.world import World


def test_each_model_of_a_comparison_reads_the_rows_itself():
    world = World()
    rows, labels = world.draw(world.known[:4], 20)
    rows = 100 + rows * np.linspace(1, 50, rows.shape[1])
    new, old = (
        cg.load(make_pipeline(scaler, LogisticRegression()).fit(rows, labels))
        for scaler in (StandardScaler(), MinMaxScaler())
    )
    expected = old.evaluate(rows, labels).known - new.evaluate(rows, labels).known
    assert new.evaluate(rows, labels, against=old).against.drop == pytest.approx(expected)


def test_feature_files_follow_one_another(tmp_path):
    world = World()
    model, (features, _) = world.head(), world.draw(world.known[:3], 2)
    paths = [tmp_path / "a.npy", tmp_path / "b.npy"]
    for path, part in zip(paths, np.split(features, [4]), strict=True):
        np.save(path, part)
    assert_array_equal(model.scores(paths), model.scores(features))
    assert model.embed(paths).positions.tolist() == list(range(6))


def test_a_mapping_may_mix_images_and_their_features(image_model):
    model, images = cg.load(image_model), models.images(5)
    first, second = model.classes[:2]
    mixed = model.evaluate({first: images[:2], second: model.embed(images[2:])})
    plain = model.evaluate(images, [first] * 2 + [second] * 3)
    assert [mixed.per_class[name].inputs for name in (first, second)] == [2, 3]
    assert mixed.per_class == plain.per_class


def test_a_generator_is_read_once_and_no_inputs_give_no_answers(image_model):
    model, images = cg.load(image_model), models.images(3)
    assert_allclose(model.scores(iter(images)), model.scores(images), atol=1e-5)
    result = model.evaluate(iter(images), model.classes[0], against=model)
    assert result.per_class[model.classes[0]].inputs == 3
    assert model.predict([]) == World().head().predict([]) == []

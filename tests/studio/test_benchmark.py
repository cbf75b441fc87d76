import numpy as np
import pytest

from benchmarks import studio
from benchmarks.tasks import Rows, Task
from tests.world import World


def test_marks_to_reach_reads_between_measurements():
    curve = np.array([10, 5, 25, 20])
    assert studio.marks_to_reach(20, (0, 2, 6, 9), curve) == "5.0"
    assert studio.marks_to_reach(30, (0, 2, 6, 9), curve) == "over 9"


@pytest.mark.filterwarnings("ignore::classgraft.ClassgraftWarning")
def test_the_studio_s_choice_teaches_more_than_chance():
    world = World(n_new=4)
    classes = world.known + world.new

    def rows(names):
        features, labels = world.draw(names, 30)
        noisy = features + world.rng.standard_normal(features.shape, np.float32)
        return Rows(noisy, np.array([classes.index(n) for n in labels]), np.arange(len(labels)))

    # Knowledge that is far off leaves the marks something to teach.
    knowledge = np.array([world.vectors[name] for name in classes])
    knowledge[len(world.known) :] += world.rng.random((4, 8))
    splits = rows(world.known), rows(world.known), rows(world.new)
    task = Task("world", classes, knowledge, world.weights, world.bias, *splits, False)
    curves = studio.curves(task, "fit", ["studio", "random"])
    assert curves["studio"][0] == pytest.approx(curves["random"][0])
    assert (
        curves["studio"][studio.MARKS.index(10)] > curves["random"][studio.RANDOM_MARKS.index(20)]
    )

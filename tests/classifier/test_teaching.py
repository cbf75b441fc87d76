import numpy as np
import pytest
from PIL import Image

import classgraft as cg
from tests import models
from tests.world import World

SIGLIP = "google/siglip2-base-patch16-224"


def test_siglip_teaches_colours_and_the_saved_model_needs_no_teacher(tmp_path):
    rng = np.random.default_rng(0)

    def swatches(colour):
        return [
            Image.new("RGB", (64, 64), tuple(rng.integers(0, 40, 3) + colour)) for _ in range(5)
        ]

    red, green, blue = (210, 0, 0), (0, 180, 0), (0, 0, 210)
    student = cg.load("timm/resnet18.a1_in1k").add(["plain red colour", "plain blue colour"])
    pool = swatches(red) + swatches(blue) + swatches(green)
    student.refine(unlabelled=pool, teacher=SIGLIP).save(tmp_path / "taught")

    taught = cg.load(tmp_path / "taught")
    fresh = swatches(red) + swatches(blue)
    labels = np.repeat(student.added, 5)
    alone = student.refine(unlabelled=pool).evaluate(fresh, labels)
    assert alone.new < taught.evaluate(fresh, labels).new == 100
    assert taught.explain("plain red colour").other_share > 0.1


def test_a_model_without_a_text_tower_cannot_teach(tmp_path):
    model = cg.load(models.timm_model())
    model = model.add(dict(zip([*model.classes, "new"], np.eye(7), strict=True)))
    with pytest.raises(cg.ModelError, match="cannot teach"):
        model.refine(unlabelled=models.images(), teacher=models.vit_folder(tmp_path))


def test_a_stored_teacher_must_cover_the_pool_and_the_classes():
    world = World()
    model, (pool, _) = world.extended(), world.draw(world.new, 3)
    with pytest.raises(cg.InputError, match="5 inputs, not the 12"):
        model.refine(unlabelled=pool, teacher=cg.Teacher(pool[:5], world.means))
    with pytest.raises(cg.InputError, match="no vector for 'known 00'"):
        model.refine(unlabelled=pool, teacher=cg.Teacher(pool, world.knowledge(world.new)))

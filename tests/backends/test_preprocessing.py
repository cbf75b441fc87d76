import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from torchvision import models as torchvision_models
from torchvision import transforms

import classgraft as cg
from classgraft.backends import ImagePreprocessing
from classgraft.backends.bare.models import BareBackend
from classgraft.backends.preprocessing.processors import from_processor
from classgraft.backends.preprocessing.transforms import from_transform
from classgraft.core.head import Head
from tests import models
from tests.backends.families import IMAGES, extended

PLAIN = from_transform(models.transform()).steps


@given(width=st.integers(1, 150), height=st.integers(1, 150))
def test_plain_steps_give_torchvisions_pixels_at_any_size(width, height):
    image = IMAGES[0].resize((width, height))
    assert_array_equal(PLAIN([image])[0], models.transform()(image))


def test_a_long_thin_image_is_cropped_before_it_is_enlarged():
    steps = ImagePreprocessing(256, (224, 224))
    image = Image.new("RGB", (1, 2_000_000), "red")
    image.paste("blue", (0, 999_990, 1, 1_000_010))
    assert_array_equal(steps.pixels(image), np.broadcast_to([0, 0, 255], (224, 224, 3)))


def test_a_torchvision_preset_is_read_as_plain_steps():
    steps = from_transform(torchvision_models.ResNet50_Weights.IMAGENET1K_V2.transforms()).steps
    assert (steps.resize, steps.crop, steps.mean[0]) == (232, (224, 224), 0.485)


@pytest.mark.parametrize("kind", ["ViT", "ConvNext", "Bit", "CLIP", "Siglip", "DeiT", "Levit"])
def test_transformers_processors_are_read_as_plain_steps(kind):
    processor = getattr(transformers, f"{kind}ImageProcessor")()
    expected = processor(IMAGES, return_tensors="np")["pixel_values"]
    assert_allclose(from_processor(processor).steps(IMAGES), expected, atol=0.04)


def test_any_other_transform_runs_as_it_is(tmp_path):
    flipped = transforms.Compose([*models.transform().transforms, lambda image: image.flip(0)])
    module = models.torch_module()
    model = extended(module, classes=models.CLASSES, preprocess=flipped)
    batch = torch.stack([flipped(image) for image in IMAGES])
    assert_allclose(model.scores(IMAGES)[:, :-1], module(batch).detach(), atol=1e-6)

    with pytest.warns(cg.ClassgraftWarning, match="takes preprocessed arrays"):
        model.save(tmp_path)
    saved = cg.load(tmp_path, cache=False)
    assert_allclose(saved.scores(batch), model.scores(IMAGES), atol=1e-5)
    with pytest.raises(cg.ClassgraftError, match="cannot read images"):
        saved.scores(IMAGES)


def test_a_training_transform_is_refused():
    random = transforms.Compose([transforms.RandomResizedCrop(32), transforms.ToTensor()])
    with pytest.raises(cg.ClassgraftError, match="random"):
        from_transform(random)


@given(st.lists(st.floats(-1e4, 1e4, width=32), min_size=1))
def test_rounded_rows_survive_bfloat16(values):
    backend = BareBackend(Head(np.eye(2, dtype=np.float32), np.zeros(2, np.float32)), ["a", "b"])
    backend.precision = "bfloat16"
    rounded = backend.representable(np.array(values))
    assert_array_equal(torch.tensor(rounded).bfloat16().float(), rounded)
    assert_allclose(rounded, values, rtol=2**-8, atol=1e-38)

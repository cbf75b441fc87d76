from functools import partial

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
from classgraft.backends.options import Options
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


def sources(folder):
    torch.save(models.timm_model().state_dict(), folder / "a.pth")
    return {
        "timm": (models.timm_model(), {}),
        "checkpoint": (folder / "a.pth", {"arch": "test_resnet", "image_size": models.SIZE}),
        "module": (models.torch_module(), {"image_size": models.SIZE}),
        "onnx": (models.onnx_file(folder / "a.onnx"), {}),
        "transformers": (models.vit_folder(folder / "vit"), {}),
        "no processor": (models.vit_model(), {}),
    }


@pytest.mark.parametrize(
    "family", ["timm", "checkpoint", "module", "onnx", "transformers", "no processor"]
)
def test_the_users_normalisation_is_applied_and_saved(family, tmp_path, recwarn):
    source, options = sources(tmp_path)[family]
    given = {"mean": [100, 110, 120], "std": 50, "pixel_range": (0, 255)}
    model = extended(source, classes=models.CLASSES, **options, **given)
    assert not [notice for notice in recwarn if "guess" in str(notice.message)]
    model.save(tmp_path / "saved")
    colour = np.array([200, 10, 120], np.float32)
    pixels = np.broadcast_to(((colour - given["mean"]) / 50)[:, None, None], (1, 3, 32, 32))
    image = Image.new("RGB", (50, 40), tuple(map(int, colour)))
    for opened in (model, cg.load(tmp_path / "saved", cache=False, **given)):
        assert_allclose(opened.scores([image]), model.scores(pixels), atol=1e-4)
    with pytest.raises(cg.InputError, match="mean does not apply to a saved model"):
        cg.load(tmp_path / "saved", mean=0.5)


@pytest.mark.parametrize("family", ["checkpoint", "module", "onnx", "no processor"])
def test_a_normalisation_that_no_file_records_is_called_a_guess(family, tmp_path):
    source, options = sources(tmp_path)[family]
    with pytest.warns(cg.ClassgraftWarning, match="a guess.*mean.*--mean"):
        cg.load(source, classes=models.CLASSES, **options | {"image_size": models.SIZE})


@given(low=st.floats(-5, 0), high=st.floats(1, 255), share=st.floats(0, 1), std=st.floats(0.1, 99))
def test_the_pixel_range_comes_before_the_mean_and_std(low, high, share, std):
    options = Options(mean=share * high, std=std, pixel_range=f"{low}, {high}")
    pixels = np.array([0, 51, 255], np.uint8).reshape(1, 1, 1, 3)
    expected = (low + pixels.ravel() / 255 * (high - low) - share * high) / std
    assert_allclose(options.applied(PLAIN).normalise(pixels).ravel(), expected, 1e-4, 1e-3)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"mean": "0.5,0.5"}, "1 or 3 numbers"),
        ({"std": "wide"}, "1 or 3 numbers"),
        ({"std": 0}, "above 0"),
        ({"pixel_range": (255, 0)}, "must rise"),
        ({"mean": [124, 116, 104]}, "--pixel-range 0,255"),
        ({"mean": 0.5}, "mean does not apply"),
    ],
)
def test_a_normalisation_that_cannot_be_right_is_refused(given, cause):
    with pytest.raises(cg.InputError, match=cause):
        cg.load(models.bert_model(), **given)


def test_known_classes_that_do_badly_point_to_the_preprocessing(recwarn):
    """The model tells dark from bright, once 0.5 is taken from each pixel."""
    pool = torch.nn.AdaptiveAvgPool2d(1)
    module = torch.nn.Sequential(pool, torch.nn.Flatten(), torch.nn.Linear(3, 3, bias=False))
    module[2].weight.data = torch.tensor([[-1.0] * 3, [1.0] * 3, [1, -1, 0]])
    levels = [*range(10, 110, 5), *range(150, 200, 5)]
    images = [Image.new("RGB", (8, 8), (level,) * 3) for level in levels]
    labels = ["dark"] * 20 + ["bright"] * 10
    options = {"classes": ["dark", "bright", "red"], "image_size": 8}

    right, wrong = (extended(module, mean=mean, **options) for mean in (0.5, 0))
    right.evaluate(images, labels), right.refine(images, labels)
    assert not [notice for notice in recwarn if "may be wrong" in str(notice.message)]
    for call in (wrong.evaluate, wrong.refine, partial(wrong.balance, max_known_loss=1)):
        with pytest.warns(cg.ClassgraftWarning, match="only 33% .* preprocessing may be wrong"):
            call(images, labels)


def test_a_smaller_loss_shows_where_other_pixels_do_better(recwarn, tmp_path):
    """From 0 to 1, the model takes a third of the dark images for bright."""
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3, 2))
    module[1].weight.data = torch.tensor([[-1.0] * 3, [1.0] * 3])
    module[1].bias.data = torch.tensor([0.9, -0.9])
    torch.onnx.export(module, torch.zeros(1, 3, 1, 1), tmp_path / "a.onnx", dynamo=False)
    levels = [*range(0, 115, 5), *range(180, 250, 5)]
    images = [Image.new("RGB", (8, 8), (level,) * 3) for level in levels]
    labels = ["dark"] * 23 + ["bright"] * 14
    for name, span in {"right": "-1,1", "wrong": "0,1"}.items():
        model = cg.load(tmp_path / "a.onnx", classes=["dark", "bright"], pixel_range=span)
        model.save(tmp_path / name)
    cg.load(tmp_path / "right").evaluate(images, labels)
    assert not [notice for notice in recwarn if "may be wrong" in str(notice.message)]
    with pytest.warns(cg.ClassgraftWarning, match="get 81% .* about 100% with --"):
        cg.load(tmp_path / "wrong").evaluate(images, labels)

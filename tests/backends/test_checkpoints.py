"""Checkpoints as training scripts, Lightning and fastai save them, in and out."""

import collections
import dataclasses
import datetime
import enum
import functools
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from safetensors.torch import load_file, save_file
from torch import nn

import classgraft as cg
from classgraft.backends.checkpoints.contents import Checkpoint
from tests import models
from tests.backends.families import IMAGES, NEW, extended, timm_reload, vectors
from tests.models import CLASSES, SIZE

COUNT = len(CLASSES)
PIXELS = torch.randn(2, 3, SIZE, SIZE, generator=torch.Generator().manual_seed(0))
PAIRS = list(zip(PIXELS, torch.arange(2), strict=True))


@torch.no_grad()
def assert_opens_as(module, path, arch, **options):
    """Open `path`, and check that it comes back with the same keys and one more row."""
    model = extended(
        path, arch=arch, image_size=SIZE, cache=False, **{"classes": CLASSES} | options
    )
    assert_allclose(model.scores(PIXELS)[:, :-1], module.eval()(PIXELS), rtol=1e-4, atol=1e-4)
    out = path.with_stem("out")
    model.save(out)
    before, after = Checkpoint.read(path), Checkpoint.read(out)
    assert list(after.content) == list(before.content)
    assert list(after.state) == list(before.state)
    for key, tensor in before.state.items():
        assert torch.equal(
            torch.atleast_1d(after.state[key])[: len(torch.atleast_1d(tensor))],
            torch.atleast_1d(tensor),
        )
    assert_allclose(cg.load(out, cache=False).scores(PIXELS), model.scores(PIXELS), atol=1e-5)
    return model, out


def replaced(arch, name, head, **arguments):
    def build():
        model = torchvision.models.get_model(arch, **arguments)
        model.set_submodule(name, head())
        return model

    return models.seeded(build)


def hidden(width, *between):
    return nn.Sequential(nn.Linear(width, 9), *between, nn.Linear(9, COUNT))


@pytest.mark.parametrize(
    ("arch", "name", "head"),
    [
        ("shufflenet_v2_x0_5", "fc", lambda: nn.Linear(1024, COUNT)),
        ("shufflenet_v2_x0_5", "fc", lambda: nn.Sequential(nn.Dropout(), nn.Linear(1024, COUNT))),
        ("shufflenet_v2_x0_5", "fc", lambda: hidden(1024, nn.BatchNorm1d(9), nn.ReLU())),
        ("mobilenet_v3_small", "classifier.3", lambda: nn.Linear(1024, COUNT)),
        ("mobilenet_v3_small", "classifier", lambda: hidden(576, nn.ReLU(), nn.Dropout())),
        ("mnasnet0_5", "classifier.1", lambda: hidden(1280, nn.ReLU())),
        ("mnasnet0_5", "classifier", lambda: nn.Linear(1280, COUNT, bias=False)),
        (
            "resnet18",
            "fc",
            lambda: nn.Sequential(
                collections.OrderedDict(a=nn.Linear(512, 9), f=nn.ReLU(), b=nn.Linear(9, COUNT))
            ),
        ),
    ],
)
def test_torchvision_architectures_with_the_users_head(arch, name, head, tmp_path):
    module = replaced(arch, name, head)
    torch.save(module.state_dict(), tmp_path / "best.pth")
    assert_opens_as(module, tmp_path / "best.pth", arch)


def test_a_torchvision_model_comes_back_for_torchvision(tmp_path):
    def build(count):
        return torchvision.models.shufflenet_v2_x0_5(num_classes=count)

    module = models.seeded(lambda: build(COUNT))
    save_file(module.state_dict(), tmp_path / "best.safetensors")
    with pytest.warns(cg.ClassgraftWarning, match="a guess.*--mean"):
        model, out = assert_opens_as(module, tmp_path / "best.safetensors", "shufflenet_v2_x0_5")
    model.save(tmp_path / "folder")
    for path in (out, tmp_path / "folder" / "model.safetensors"):
        grown = build(COUNT + 1).eval()
        grown.load_state_dict(load_file(path))
        assert_allclose(grown(PIXELS).detach(), model.scores(PIXELS), atol=1e-4)
    with pytest.raises(cg.SaveError, match="Save it to a folder"):
        cg.load(tmp_path / "folder").save(tmp_path / "again.pth")


def test_what_the_keys_do_not_record_is_said(tmp_path):
    module = models.timm_model()
    module.fc = hidden(module.num_features, nn.ReLU())
    torch.save(module.state_dict(), tmp_path / "a.pth")
    with pytest.warns(cg.ClassgraftWarning, match="ReLU after each hidden layer"):
        assert_opens_as(module, tmp_path / "a.pth", "test_resnet")


@pytest.mark.parametrize("stray", ["mean", "net.extra.weight", "second_head.weight"])
def test_a_tensor_with_no_place_is_not_ignored(stray, tmp_path):
    state = {f"net.{key}": value for key, value in models.timm_model().state_dict().items()}
    torch.save(state | {stray: torch.ones(3, COUNT)}, tmp_path / "a.pth")
    with pytest.raises(cg.ModelError, match="does not fit"):
        cg.load(tmp_path / "a.pth", arch="test_resnet", classes=CLASSES)


def lightning_checkpoint(path, parts, forward):
    import lightning

    class Trained(lightning.LightningModule):
        def __init__(self, model_name, class_names, num_classes, data):
            super().__init__()
            self.save_hyperparameters()
            for name, part in parts(num_classes).items():
                self.add_module(name, part)
            self.ce = nn.CrossEntropyLoss(torch.arange(1.0, num_classes + 1))

        def forward(self, images):
            return forward(self, images)

        def training_step(self, batch):
            return self.ce(self(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    module = Trained("test_resnet", CLASSES, COUNT, Path("data"))
    quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary"], False)
    trainer = lightning.Trainer(
        max_steps=2, accelerator="cpu", default_root_dir=path.parent, **quiet
    )
    trainer.fit(module, torch.utils.data.DataLoader(PAIRS, 2))
    trainer.save_checkpoint(path)
    return module


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("parts", "forward"),
    [
        (
            lambda count: {"encoder": timm.create_model("test_resnet", num_classes=count)},
            lambda module, images: module.encoder(images),
        ),
        (
            lambda count: {
                "backbone": timm.create_model("test_resnet", num_classes=0),
                "classifier": nn.Linear(96, count),
            },
            lambda module, images: module.classifier(module.backbone(images)),
        ),
    ],
    ids=["one model", "a backbone and a head"],
)
def test_lightning_loads_what_comes_back(parts, forward, tmp_path):
    module = lightning_checkpoint(tmp_path / "last.ckpt", parts, forward)
    model, out = assert_opens_as(module, tmp_path / "last.ckpt", None, classes=None)
    grown = type(module).load_from_checkpoint(out, weights_only=False).eval()
    assert grown.hparams.class_names == model.classes == [*CLASSES, NEW]
    assert grown.ce.weight.tolist() == [1, 2, 3, 4, 5, 6, 3.5]
    assert_allclose(grown(PIXELS).detach(), model.scores(PIXELS), atol=1e-4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("arch", ["resnet18", "test_resnet"], ids=["torchvision", "timm"])
def test_fastai_loads_what_comes_back(arch, tmp_path):
    from fastai.vision.all import DataLoaders, vision_learner

    def learner(count):
        data = DataLoaders.from_dsets(*[PAIRS] * 2, bs=2, num_workers=0)
        body = getattr(torchvision.models, arch, arch)
        settings = {"pretrained": False, "normalize": False, "loss_func": nn.CrossEntropyLoss()}
        return vision_learner(data, body, n_out=count, path=tmp_path, **settings)

    learn = learner(COUNT)
    with learn.no_bar(), learn.no_logging():
        learn.fit(1)
    model, out = assert_opens_as(learn.model, learn.save("stage"), arch)
    grown = learner(COUNT + 1).load(out.stem, with_opt=False).model.eval()
    assert_allclose(grown(PIXELS).detach(), model.scores(PIXELS), rtol=1e-4, atol=1e-4)


def test_every_copy_of_the_head_and_of_the_names_grows(tmp_path):
    averaged, last = models.timm_model(), models.timm_model(seed=1)
    numbers = {name: row for row, name in enumerate(CLASSES)}
    content = {"arch": "test_resnet", "model": last.state_dict(), "ema": averaged.state_dict()}
    content |= {"class_to_idx": numbers, "meta": {"idx_to_class": dict(enumerate(CLASSES))}}
    torch.save(content, tmp_path / "a.pt")
    _, out = assert_opens_as(averaged, tmp_path / "a.pt", None, classes=None)
    again = cg.load(out, arch="test_resnet").add(vectors(["zebra"]))
    again.save(out)
    saved = torch.load(out)
    assert (
        list(saved["class_to_idx"]) == list(saved["meta"]["idx_to_class"].values()) == again.classes
    )
    assert torch.equal(
        saved["model"]["fc.weight"], torch.cat([last.fc.weight, saved["ema"]["fc.weight"][COUNT:]])
    )
    cg.load(out).save(tmp_path / "folder")
    assert timm_reload(tmp_path / "folder")[1] == again.classes
    assert_allclose(cg.load(tmp_path / "folder").scores(IMAGES), again.scores(IMAGES), atol=1e-5)


@dataclasses.dataclass
class Settings:
    rate: float
    activation: object


class Stage(enum.Enum):
    TRAINED = 1


def test_harmless_objects_among_the_settings(tmp_path, monkeypatch):
    import __main__

    for kind in (Settings, Stage):
        monkeypatch.setattr(kind, "__module__", "__main__")
        monkeypatch.setattr(__main__, kind.__name__, kind, raising=False)
    module = models.timm_model()
    plain = {"data": Path("a/b"), "day": datetime.date(2020, 1, 2), "counts": np.arange(3)}
    objects = {
        "history": collections.defaultdict(list, loss=[np.float32(1)]),
        "config": Settings(0.1, nn.functional.relu),
        "stage": Stage.TRAINED,
        "make": functools.partial(torch.optim.Adam, lr=0.1),
    }
    content = {"model": module.state_dict(), "classes": np.array(CLASSES), **plain, **objects}
    torch.save(content, tmp_path / "a.pth")
    with pytest.warns(cg.ClassgraftWarning, match="Settings.*plain dicts"):
        _, out = assert_opens_as(module, tmp_path / "a.pth", "test_resnet", classes=None)
    saved = torch.load(out, weights_only=False)
    assert (saved["data"], saved["day"], saved["counts"].tolist()) == (
        plain["data"],
        plain["day"],
        [0, 1, 2],
    )
    assert (saved["history"], saved["config"]["rate"]) == ({"loss": [1]}, 0.1)
    assert list(saved["classes"]) == [*CLASSES, NEW]


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize(
    "call",
    [
        lambda mark: Calls(os.mkdir, str(mark)),
        lambda mark: Calls(exec, f"open({str(mark)!r}, 'w')"),
        lambda mark: Calls(Path.touch, mark),
        lambda mark: Calls(subprocess.Popen, ["touch", str(mark)]),
        lambda mark: Calls(torch.save, 0, str(mark)),
        lambda mark: Calls(np.ndarray, (1,), "O", b"12345678"),
    ],
)
def test_a_call_in_a_checkpoint_is_refused_and_not_made(call, is_zip, tmp_path):
    content = {"model": {"fc.weight": torch.ones(2, 2)}, "note": call(tmp_path / "ran")}
    torch.save(content, tmp_path / "a.pth", _use_new_zipfile_serialization=is_zip)
    with pytest.raises(cg.ModelError, match="will not run"):
        cg.load(tmp_path / "a.pth", arch="test_resnet", classes=CLASSES)
    assert not (tmp_path / "ran").exists()


def test_a_whole_pickled_model_is_to_be_passed_live(tmp_path):
    torch.save(models.torch_module(), tmp_path / "a.pt")
    with pytest.raises(cg.ModelError, match=r"pass it to cg\.load"):
        cg.load(tmp_path / "a.pt", classes=CLASSES)


def test_a_small_file_cannot_ask_for_much_time_or_memory(tmp_path):
    nested = {}
    for _ in range(8):
        nested = dict.fromkeys(map(str, range(100)), nested)
    state = {"fc.weight": torch.ones(1, 1).expand(10**9, 96)}
    torch.save({"settings": nested, "last": state}, tmp_path / "a.pth")
    with pytest.raises(cg.ModelError, match="larger than the file"):
        cg.load(tmp_path / "a.pth", arch="test_resnet", classes=CLASSES)


def test_edits_reach_the_checkpoint(tmp_path):
    module = models.timm_model()
    state = module.state_dict() | {"criterion.weight": torch.arange(6.0)}
    torch.save({"state_dict": state, "classes": CLASSES}, tmp_path / "a.pth")
    cg.load(tmp_path / "a.pth", arch="test_resnet").remove("horse").save(tmp_path / "b.pth")
    model = cg.load(tmp_path / "b.pth").remove("daisy").merge(["castle", "mosque"], into="hall")
    model.save(tmp_path / "b.pth")
    saved = torch.load(tmp_path / "b.pth")
    assert saved["classes"] == ["tiger", "rose", "hall", "hall"]
    assert saved["state_dict"]["criterion.weight"].tolist() == [1, 2, 4, 5]
    assert torch.equal(saved["state_dict"]["fc.weight"], module.fc.weight[[1, 2, 4, 5]])


@given(share=st.floats(0, 0.99))
def test_a_truncated_checkpoint_is_called_damaged(share, tmp_path_factory):
    path = tmp_path_factory.mktemp("cut") / "a.pth"
    torch.save(models.torch_module().state_dict(), path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(cg.ModelError, match="damaged"):
        cg.load(path, arch="test_resnet", classes=CLASSES)


def test_fastai_cuts_torchvisions_densenet_before_its_last_relu(tmp_path):
    from fastai.vision.all import create_vision_model

    module = create_vision_model(torchvision.models.densenet121, COUNT, pretrained=False).eval()
    torch.save(module.state_dict(), tmp_path / "a.pth")
    model = cg.load(tmp_path / "a.pth", arch="densenet121", classes=CLASSES, image_size=SIZE)
    assert_allclose(model.scores(PIXELS), module(PIXELS).detach(), rtol=1e-4, atol=1e-4)


def test_a_head_after_the_thousand_logits_of_a_whole_model(tmp_path):
    parts = {"backbone": torchvision.models.shufflenet_v2_x0_5(), "head": nn.Linear(1000, COUNT)}
    module = nn.Sequential(collections.OrderedDict(parts))
    torch.save(module.state_dict(), tmp_path / "a.pth")
    assert_opens_as(module, tmp_path / "a.pth", "shufflenet_v2_x0_5")


@pytest.mark.parametrize("merged", [slice(2), slice(-2, None)], ids=["first", "last"])
def test_a_map_from_names_follows_the_edits_after_a_merge(merged, tmp_path):
    maps = {"class_to_idx": {name: row for row, name in enumerate(CLASSES)}}
    maps |= {"classes": CLASSES} if merged.start else {}
    torch.save({"state_dict": models.timm_model().state_dict()} | maps, tmp_path / "a.pth")
    model = cg.load(tmp_path / "a.pth", arch="test_resnet", image_size=SIZE)
    model.merge(CLASSES[merged], into="both").save(tmp_path / "b.pth")
    model = cg.load(tmp_path / "b.pth").remove(CLASSES[2])
    model.save(tmp_path / "c.pth")
    rows = torch.load(tmp_path / "c.pth")["class_to_idx"]
    assert rows == {name: model.classes.index(name) for name in model.classes}

import pytest

from classgraft.backends.registry import open_backbone
from tests import models


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CLASSGRAFT_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def image_model(tmp_path_factory):
    return models.timm_folder(tmp_path_factory.mktemp("images"))


@pytest.fixture
def image_backbone(image_model):
    return open_backbone(image_model)


@pytest.fixture
def text_backbone(tmp_path):
    return open_backbone(models.encoder_folder(tmp_path / "texts"))


@pytest.fixture
def photos(tmp_path):
    """A folder of 150 images, which is more than one chunk."""
    folder = tmp_path / "photos"
    folder.mkdir()
    for number, image in enumerate(models.images(150)):
        image.save(folder / f"{number:03}.png")
    return folder


@pytest.fixture
def batches(monkeypatch):
    """Every batch that PyTorch runs as a backbone."""
    from classgraft.backends.pytorch.backbone import TorchBackbone

    seen, run = [], TorchBackbone.run

    def recorded(self, batch):
        seen.append(batch)
        return run(self, batch)

    monkeypatch.setattr(TorchBackbone, "run", recorded)
    monkeypatch.setattr("classgraft.features.openvino.runner._FIXED_COST", float("inf"))
    return seen

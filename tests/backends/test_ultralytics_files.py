"""Ultralytics' .pt files, sound and hostile."""

import os
import subprocess
import sys
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
import torch

import classgraft as cg
from classgraft.backends.ultralytics import checkpoints

ultralytics = checkpoints.library()


class Calls:
    """Pickles as a call of `function`."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.fixture(scope="module")
def classifier():
    return ultralytics.YOLO("yolo11n-cls.yaml").model.eval()


@pytest.mark.parametrize("config", ["yolo11n-cls.yaml", "yolov8n.yaml"])
@pytest.mark.parametrize("fused", [False, True])
def test_a_checkpoint_is_read_as_the_library_reads_it(config, fused, tmp_path):
    model = ultralytics.YOLO(config).model.eval()
    model = model.fuse(verbose=False) if fused else model
    arguments = {"data": PureWindowsPath("C:/data"), "imgsz": 32}
    entries = {"ema": model, "model": None, "train_args": arguments, "best": np.float64(0.5)}
    torch.save(entries, tmp_path / "last.pt")
    assert checkpoints.is_checkpoint(tmp_path / "last.pt")
    read, images = checkpoints.read_checkpoint(tmp_path / "last.pt"), torch.rand(1, 3, 32, 32)
    assert read["best"] == 0.5
    assert torch.equal(checkpoints.as_yolo(read, read["model"]).model(images)[0], model(images)[0])


def hostile(kind, mark):
    from ultralytics.nn.tasks import ClassificationModel

    code = f"open({str(mark)!r}, 'w')"
    config = {"nc": 2, "activation": code, "backbone": [], "head": []}
    return {
        "a shell": Calls(os.system, f"touch {mark}"),
        "eval": Calls(eval, code),
        "a constructor that evaluates": Calls(ClassificationModel, config),
        "a class to call later": ClassificationModel,
        "an attribute": Calls(getattr, torch.nn.ReLU(), "__class__"),
        "a method of a path": Calls(Path.touch, mark),
    }[kind]


@pytest.mark.parametrize(
    "kind",
    [
        *("a shell", "eval", "a constructor that evaluates", "a class to call later"),
        *("an attribute", "a method of a path"),
    ],
)
def test_a_hostile_checkpoint_is_refused_and_runs_nothing(kind, classifier, tmp_path):
    torch.save({"model": classifier, "note": hostile(kind, tmp_path / "ran")}, tmp_path / "a.pt")
    # Ultralytics' own safe mode leaves its classes allowed for the whole process.
    with torch.serialization.safe_globals([type(classifier)]):
        with pytest.raises(cg.ClassgraftError, match=r"a\.pt .* will not run: it (calls|refers)"):
            checkpoints.read_checkpoint(tmp_path / "a.pt")
        assert type(classifier) in torch.serialization.get_safe_globals()
    assert not (tmp_path / "ran").exists()


def test_the_import_looks_up_no_host_and_leaves_nothing_behind(tmp_path):
    script = """
import os, sys
import numpy, torch
from classgraft.backends.ultralytics.checkpoints import library

def forbid(event, arguments):
    if event in ("socket.getaddrinfo", "socket.connect"):
        os._exit(3)

sys.addaudithook(forbid)
before = dict(os.environ), numpy.get_printoptions()
library().YOLO
assert before == (dict(os.environ), numpy.get_printoptions())
"""
    environment = {key: value for key, value in os.environ.items() if not key.startswith("YOLO")}
    environment |= {"HOME": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path)}
    run = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert (run.returncode, run.stdout, run.stderr) == (0, b"", b"")
    assert not list(tmp_path.rglob("*.json"))

"""The README's first command, checked against timm itself."""

import json
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from PIL import Image

import classgraft as cg

BASE = "timm/resnet50.a1_in1k"


def classgraft(*arguments):
    command = [sys.executable, "-m", "classgraft", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("main-job") / "my-model"
    classgraft("add", BASE, "--class", "pagoda", "--class", "dahlia", "-o", folder)
    return folder


@pytest.fixture(scope="module")
def native(folder):
    return timm.create_model(f"local-dir:{folder}", pretrained=True).eval()


def test_timm_loads_it_with_every_original_weight(native):
    names = native.pretrained_cfg["label_names"]
    assert (len(set(names)), native.num_classes, names[-2:]) == (1002, 1002, ["pagoda", "dahlia"])
    extended = native.state_dict()
    for name, weight in timm.create_model(f"hf-hub:{BASE}", pretrained=True).state_dict().items():
        assert torch.equal(
            extended[name][:1000] if name.startswith("fc.") else extended[name], weight
        )


def test_predict_agrees_with_timm(folder, native, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (9, 12, 3), dtype=np.uint8)
    image = Image.fromarray(pixels).resize((400, 300), Image.BICUBIC)
    image.save(tmp_path / "a.png")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(native))
    with torch.no_grad():
        logits = native(transform(image)[None])
    np.testing.assert_allclose(cg.load(folder).scores([image]), logits, atol=1e-3)
    [best] = json.loads(classgraft("predict", folder, tmp_path / "a.png", "--json"))["predictions"]
    assert best["class"] == native.pretrained_cfg["label_names"][logits.argmax()]
    assert best["probability"] == pytest.approx(logits.softmax(1).max().item(), abs=1e-3)


def test_a_pagoda_is_mostly_a_stupa(folder):
    assert classgraft("explain", folder, "pagoda").split()[3] == "stupa"


def test_a_script_needs_no_main_guard(folder, tmp_path):
    """On macOS and Windows, a new process would run such a script again from the top."""
    script = f"""
import multiprocessing
import classgraft as cg
from PIL import Image
multiprocessing.set_start_method("spawn")
images = [Image.new("RGB", (64, 64), (shade, 0, 0)) for shade in range(20)]
print(len(cg.load({str(folder)!r}).predict(images)))
"""
    (tmp_path / "script.py").write_text(script)
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "20\n"), done.stderr

"""Everyday commands on a saved model import no framework, and give the library's results."""

import json
import shlex

import pytest
from numpy.testing import assert_allclose

import classgraft as cg
from classgraft import cache
from classgraft.features.openvino import graphs
from tests import models
from tests.backends.families import COLOURS, coloured_folders, python

SLOW = {"torch", "timm", "transformers", "huggingface_hub", "pyarrow", "jinja2", "scipy"}
needs_graphs = pytest.mark.skipif(not graphs.available(), reason="OpenVINO is not used here")


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run commands in one new process, and return the slow libraries that it imported."""
    monkeypatch.setenv("CLASSGRAFT_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)

    def run(*commands, eager=False):
        script = f"""
import json, sys
from classgraft import cache, cli
if {eager}:
    cache.is_second_use = lambda *_: True
for command in {json.dumps([shlex.split(f"{line} --device cpu") for line in commands])}:
    cli.main(command, standalone_mode=False)
print(json.dumps(list(sys.modules)))
"""
        return SLOW & set(python(script, tmp_path))

    return run


def saved(source, tmp_path):
    model = cg.load(source, encoder=models.encoder_folder(tmp_path / "encoder"), cache=False)
    model.add(["first", "spare"]).save("model")
    return cg.load("model", cache=False, precision="exact")


@pytest.mark.parametrize("make", [models.timm_folder, models.vit_folder, models.bert_folder])
def test_edits_need_no_framework(make, run, tmp_path):
    saved(make(tmp_path / "source"), tmp_path)
    edits = ["balance model --shift 1", "remove model spare", "rename model first=second"]
    assert run(*(f"{edit} -o model" for edit in edits)) == set()
    assert cg.load("model").added == ["second"]


@needs_graphs
def test_an_image_model_earns_its_graphs(run, tmp_path):
    exact = saved(models.timm_folder(tmp_path / "source"), tmp_path)
    photos = coloured_folders(tmp_path / "examples", {"dog": COLOURS["red"]})
    for count, photo in enumerate(photos[:2]):
        assert "torch" in run(f"predict model {shlex.quote(str(photo))}")
        assert cache.summary().graphs == count
    assert "torch" in run("add model --class cat -o other", eager=True)

    commands = "add model --class dog -o model", "refine model examples -o model"
    assert run(*commands, "predict model examples --no-cache") == set()
    expected = exact.add(["dog"]).refine("examples")
    assert_allclose(cg.load("model").weights, expected.weights, atol=1e-3)


@needs_graphs
def test_a_text_model_earns_its_graphs(run, tmp_path):
    exact = saved(models.bert_folder(tmp_path / "source"), tmp_path)
    (tmp_path / "texts.txt").write_text("\n".join(models.TEXTS), encoding="utf-8")
    assert "torch" in run("predict model texts.txt --no-cache", eager=True)
    assert "torch" in run("add model --class cat -o other", eager=True)

    long = "top up my card " * 100  # It is past the encoder's window.
    assert run(f"add model --class 'top={long}' -o model", "predict model texts.txt") == set()
    found, expected = cg.load("model"), exact.add({"top": long})
    assert_allclose(found.weights, expected.weights, atol=1e-3)
    assert_allclose(found.embed(models.TEXTS).features, exact.embed(models.TEXTS).features, 0, 1e-5)

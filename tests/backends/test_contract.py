"""The promises that every family keeps."""

import copy

import numpy as np
import onnx
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import classgraft as cg
from tests.backends.families import FAMILIES, NEW, onnx_names, vectors

# PyTorch's resize and Pillow's differ by a level in a few pixels.
CLOSE = {"atol": 1e-3}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("sources")


@pytest.fixture(scope="module", params=FAMILIES)
def case(request, folder):
    (folder / request.param).mkdir()
    return FAMILIES[request.param](folder / request.param)


@pytest.fixture(scope="module")
def grafted(case):
    return case.load().add(vectors([NEW]))


@pytest.fixture(scope="module")
def saved(grafted, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    grafted.save(folder)
    return folder


def test_scores_are_the_models_own_logits(case, grafted):
    assert grafted.classes == [*case.classes, NEW]
    assert_allclose(grafted.scores(case.inputs)[:, :-1], case.logits(case.original), atol=1e-5)


def test_the_native_model_is_the_same_kind_with_one_more_class(case, grafted):
    native = grafted.native()
    assert type(native) is type(case.original)
    assert_allclose(case.logits(native), grafted.scores(case.inputs), atol=1e-5)
    if hasattr(native, "get_weights"):  # Keras, whose state has other keys in each copy.
        for grown, values in zip(native.get_weights(), case.original.get_weights(), strict=True):
            assert_array_equal(grown[..., : values.shape[-1]], values)
    elif isinstance(native, torch.nn.Module):
        for name, tensor in case.original.state_dict().items():
            grown = native.state_dict()[name]
            assert torch.equal(grown[: len(tensor)] if grown.ndim else grown, tensor)


def test_a_saved_model_loads_in_its_own_library(case, grafted, saved):
    if case.reload is None:
        assert not [path for path in saved.rglob("*") if path.suffix in (".pkl", ".joblib")]
        return
    native, names = case.reload(saved)
    assert names in (grafted.classes, None)
    assert_allclose(case.logits(native), grafted.scores(case.inputs), atol=1e-5)


def test_a_saved_model_grows_and_shrinks_again(case, grafted, saved, tmp_path):
    cg.load(saved).add(vectors(["zebra"])).remove("zebra").save(tmp_path)
    again = copy.deepcopy(cg.load(tmp_path, cache=False))
    assert_array_equal(again.weights, grafted.weights)
    assert_allclose(again.scores(case.inputs), grafted.scores(case.inputs), atol=1e-4)
    if case.reload:
        assert_allclose(case.logits(case.reload(tmp_path)[0]), again.scores(case.inputs), atol=1e-4)


def test_a_saved_model_holds_no_path_of_this_machine(saved, folder):
    for path in saved.rglob("*"):
        if path.is_file():
            assert str(folder.parent).encode() not in path.read_bytes(), path
            assert b"site-packages" not in path.read_bytes(), path


def test_an_export_reads_back(case, grafted, tmp_path):
    grafted.export(tmp_path / "one.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["one.onnx"]
    onnx.checker.check_model(tmp_path / "one.onnx", full_check=True)
    assert onnx_names(onnx.load(tmp_path / "one.onnx")) == grafted.classes
    exported = cg.load(tmp_path / "one.onnx", cache=False)
    assert exported.classes == grafted.classes
    for count in (1, 5):
        inputs = case.inputs[:count]
        assert_allclose(exported.scores(inputs), grafted.scores(inputs), **CLOSE)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_users_model_and_ours_are_independent(family, tmp_path):
    (tmp_path / "source").mkdir()
    case = FAMILIES[family](tmp_path / "source")
    live = getattr(case.source, "model", case.source)
    is_module = isinstance(live, torch.nn.Module)
    if is_module:
        live.train()

    def condition():
        files = {path: path.read_bytes() for path in (tmp_path / "source").iterdir()}
        if not is_module:
            return files, copy.deepcopy(np.asarray(getattr(live, "classes_", [])).tolist())
        state = {name: tensor.tolist() for name, tensor in live.state_dict().items()}
        configs = repr(getattr(live, "config", None)), repr(getattr(live, "pretrained_cfg", None))
        return files, state, configs, repr(live), live.training

    before = condition()
    model = cg.load(case.source, knowledge=vectors(case.classes), cache=False, **case.options)
    model = model.add(vectors([NEW]))
    model.save(tmp_path / "saved")
    scores = model.scores(case.inputs)
    assert condition() == before

    for changed in (live, model.native()):
        if isinstance(changed, torch.nn.Module):
            for parameter in changed.parameters():
                parameter.data.zero_()
        elif hasattr(changed, "coef_"):
            changed.coef_[:] = 0
    assert_array_equal(model.scores(case.inputs), scores)
    assert_allclose(case.logits(model.native()), scores, atol=1e-5)

"""ONNX graphs as other tools write them."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from numpy.testing import assert_allclose
from onnx import helper, numpy_helper
from scipy.special import expit, log_softmax, softmax

import classgraft as cg
from classgraft.backends.options import Options
from classgraft.backends.registry import open_model
from tests import models
from tests.backends.families import (
    IMAGES,
    NEW,
    ONNX_STEPS,
    bert_logits,
    extended,
    module_logits,
    onnx_names,
    onnx_outputs,
)
from tests.models import CLASSES, INTENTS, SIZE, TEXTS

OPTIONS = {"classes": CLASSES, "image_size": SIZE}
ACTIVATIONS = {
    "Softmax": lambda logits: softmax(logits, axis=1),
    "LogSoftmax": lambda logits: log_softmax(logits, axis=1),
    "Sigmoid": expit,
}


@pytest.mark.parametrize(
    "ending",
    [
        ("Gemm", "Softmax"),
        ("Gemm", "LogSoftmax"),
        ("MatMul",),
        ("MatMul", "Add"),
        ("MatMul", "Add", "Softmax", "Identity"),
        ("Conv", "Flatten", "Sigmoid"),
    ],
    ids=" ".join,
)
def test_the_last_linear_layer_grows(ending, tmp_path):
    source = models.onnx_file(tmp_path / "source.onnx", ending)
    model = extended(source, **OPTIONS)
    model.save(tmp_path / "grown.onnx")
    grown = onnx.load(tmp_path / "grown.onnx")
    onnx.checker.check_model(grown, full_check=True)
    assert grown.graph.output[0].type.tensor_type.shape.dim[1].dim_value == 7
    assert grown.graph.node == onnx.load(source).graph.node

    activate = next((ACTIVATIONS[name] for name in ending if name in ACTIVATIONS), np.asarray)
    scores = cg.load(tmp_path / "grown.onnx").scores(IMAGES)
    assert_allclose(activate(scores), onnx_outputs(grown), atol=1e-5)
    assert_allclose(activate(scores[:, :-1]), onnx_outputs(onnx.load(source)), atol=1e-5)
    chances = (expit if "Sigmoid" in ending else softmax)(scores[0])
    assert model.predict(IMAGES[:1])[0].probability == pytest.approx(chances.max(), abs=1e-5)

    model.export(tmp_path / "logits.onnx")
    assert_allclose(onnx_outputs(onnx.load(tmp_path / "logits.onnx")), scores, atol=1e-5)


def test_one_sigmoid_for_two_classes_keeps_its_odds(tmp_path):
    source = models.onnx_file(tmp_path / "binary.onnx", ("Gemm", "Sigmoid"), count=1)
    grown = onnx_outputs(extended(source, classes=["cat", "dog"], image_size=SIZE).native())
    assert_allclose(grown.sum(1), 1, atol=1e-6)
    assert_allclose(
        grown[:, 1:2] / grown[:, :2].sum(1, keepdims=True),
        onnx_outputs(onnx.load(source)),
        atol=1e-6,
    )


def test_a_graph_that_does_not_end_in_a_linear_layer_is_refused_by_name(tmp_path):
    with pytest.raises(cg.ClassgraftError, match=r"'tanh_5' \(Tanh\)"):
        cg.load(models.onnx_file(tmp_path / "a.onnx", ("Gemm", "Tanh")), **OPTIONS)
    scaled = onnx.load(models.onnx_file(tmp_path / "b.onnx"))
    scaled.graph.node[-1].attribute.append(helper.make_attribute("alpha", 2.0))
    with pytest.raises(cg.ClassgraftError, match=r"'gemm_4' \(Gemm\)"):
        cg.load(scaled, **OPTIONS)
    (tmp_path / "c.onnx").write_text("not a graph")
    with pytest.raises(cg.ClassgraftError, match=r"Cannot open .*c\.onnx"):
        cg.load(tmp_path / "c.onnx")


def test_without_its_preprocessing_a_graph_takes_arrays_alone(tmp_path):
    source = models.onnx_file(tmp_path / "a.onnx")
    model = cg.load(source, classes=CLASSES)
    with pytest.raises(cg.ClassgraftError, match="--image-size"):
        model.predict(IMAGES)
    assert_allclose(model.scores(ONNX_STEPS(IMAGES)), onnx_outputs(onnx.load(source)), atol=1e-5)
    with pytest.raises(cg.ClassgraftError, match=r"reads images of 32x32"):
        cg.load(source, classes=CLASSES, image_size=64)


def test_a_graph_for_batches_of_one(tmp_path):
    graph = onnx.load(models.onnx_file(tmp_path / "a.onnx", ("Conv", "Flatten")))
    expected = onnx_outputs(graph)
    graph.graph.node[-1].op_type = "Reshape"
    graph.graph.node[-1].input.append("target")
    graph.graph.initializer.append(numpy_helper.from_array(np.array([1, 6]), "target"))
    del graph.graph.value_info[:]
    for value in (graph.graph.input[0], graph.graph.output[0]):
        value.type.tensor_type.shape.dim[0].dim_value = 1
    model = extended(graph, **OPTIONS)
    assert_allclose(model.scores(IMAGES)[:, :-1], expected, atol=1e-5)
    assert onnx_outputs(model.native(), ONNX_STEPS(IMAGES[:1])).shape == (1, 7)
    model.export(tmp_path / "any.onnx")
    assert_allclose(onnx_outputs(onnx.load(tmp_path / "any.onnx")), model.scores(IMAGES), atol=1e-5)


def test_a_graph_that_reads_channels_last(tmp_path):
    graph = onnx.load(models.onnx_file(tmp_path / "a.onnx"))
    expected = onnx_outputs(graph)
    graph.graph.node.insert(0, helper.make_node("Transpose", ["in"], ["image"], perm=[0, 3, 1, 2]))
    graph.graph.input[0].CopyFrom(helper.make_tensor_value_info("in", 1, ["n", SIZE, SIZE, 3]))
    extended(graph, **OPTIONS).save(tmp_path / "saved")
    own_layout = ONNX_STEPS(IMAGES).transpose(0, 2, 3, 1)
    for inputs in (IMAGES, own_layout, ONNX_STEPS(IMAGES)):
        assert_allclose(cg.load(tmp_path / "saved").scores(inputs)[:, :-1], expected, atol=1e-5)
    for preprocess in (ONNX_STEPS, lambda image: ONNX_STEPS([image])[0].transpose(1, 2, 0)):
        model = cg.load(graph, classes=CLASSES, preprocess=preprocess, cache=False)
        assert_allclose(model.scores(IMAGES), expected, atol=1e-5)


@pytest.mark.parametrize("ending", [("Gemm",), ("MatMul", "Add"), ("Conv", "Flatten")], ids=str)
def test_retired_rows_leave_the_graph_and_its_top_five(ending, tmp_path):
    graph = onnx.load(models.onnx_file(tmp_path / "a.onnx", ending))
    expected, logits = onnx_outputs(graph), graph.graph.output[0].name
    graph.graph.initializer.append(numpy_helper.from_array(np.array([5]), "five"))
    graph.graph.node.append(helper.make_node("TopK", [logits, "five"], ["best", "top"]))
    graph.graph.output.append(helper.make_tensor_value_info("top", 7, ["n", 5]))
    backend = open_model(graph, Options(classes=CLASSES, image_size=SIZE))
    head = backend.head.extended(backend.head.weights[:0], backend.head.bias[:0], [1, 4, 5])
    edited = backend.native(head, ["a", "b", "a"])
    onnx.checker.check_model(edited, full_check=True)
    assert onnx_names(edited) == ["a", "b", "a"]
    assert_allclose(onnx_outputs(edited), expected[:, [1, 4, 5]], atol=1e-6)


def test_names_in_another_tools_metadata_are_read_and_kept_current(tmp_path):
    graph = onnx.load(models.onnx_file(tmp_path / "a.onnx"))
    helper.set_model_props(graph, {"names": repr(dict(enumerate(CLASSES))), "author": "me"})
    metadata = {entry.key: entry.value for entry in extended(graph).native().metadata_props}
    assert metadata["names"] == repr(dict(enumerate([*CLASSES, NEW])))
    assert metadata["author"] == "me"


@pytest.mark.parametrize("dynamo", [False, True])
def test_pytorchs_own_exports(dynamo, tmp_path):
    module, example = models.torch_module(), torch.zeros(1, 3, SIZE, SIZE)
    torch.onnx.export(module, (example,), tmp_path / "a.onnx", dynamo=dynamo, verbose=False)
    model = extended(tmp_path / "a.onnx", classes=CLASSES, preprocess=models.transform())
    model.save(tmp_path / "b.onnx")
    model.export(tmp_path / "c.onnx")
    for name in ("b.onnx", "c.onnx"):
        onnx.checker.check_model(tmp_path / name, full_check=True)
        scores = cg.load(tmp_path / name, cache=False).scores(IMAGES)
        assert_allclose(scores[:, :-1], module_logits(module), atol=1e-5)
    assert len(onnx_outputs(onnx.load(tmp_path / "c.onnx"))) == len(IMAGES)


def test_a_text_graph_takes_its_names_and_tokenizer_from_the_files_beside_it(tmp_path):
    source = models.bert_folder(tmp_path / "source")
    cg.load(source).export(source / "model.onnx")
    graph = onnx.load(source / "model.onnx")
    del graph.metadata_props[:]
    onnx.save(graph, source / "model.onnx")
    extended(source / "model.onnx").save(tmp_path / "alone.onnx")
    model = cg.load(tmp_path / "alone.onnx")
    assert model.classes == [*INTENTS, NEW]
    assert_allclose(model.scores(TEXTS)[:, :-1], bert_logits(models.bert_model()), atol=1e-5)
    assert model.scores(["card " * 500]).shape == (1, 5)


def test_an_exported_fit_model_applies_its_transform_once(tmp_path):
    rows, labels = models.features()
    rows = np.r_[np.abs(rows[:-1]), np.zeros((1, rows.shape[1]))].astype(np.float32)
    model = cg.fit(rows, labels)
    model.export(tmp_path / "a.onnx")
    cg.load(tmp_path / "a.onnx").export(tmp_path / "b.onnx")
    for name in ("a.onnx", "b.onnx"):
        assert_allclose(
            onnx_outputs(onnx.load(tmp_path / name), rows), model.scores(rows), atol=1e-3
        )
        assert_allclose(cg.load(tmp_path / name).scores(rows), model.scores(rows), atol=1e-3)


class Normalised(torch.nn.Module):
    """RMS normalisation has no operator in the tracing exporter."""

    def __init__(self):
        super().__init__()
        self.body, self.norm = models.torch_module()[:-1], torch.nn.RMSNorm(12)
        self.head = torch.nn.Linear(12, len(CLASSES))

    def forward(self, images):
        return self.head(self.norm(self.body(images)))


def test_a_model_that_cannot_be_traced_still_exports(tmp_path, capfd):
    model = extended(models.seeded(Normalised), classes=CLASSES, preprocess=models.transform())
    model.export(tmp_path / "a.onnx")
    assert_allclose(cg.load(tmp_path / "a.onnx").scores(IMAGES), model.scores(IMAGES), atol=1e-5)
    assert capfd.readouterr().out == ""
    assert b"test_onnx.py" not in (tmp_path / "a.onnx").read_bytes()


def test_a_graph_that_reads_pixels_as_bytes(tmp_path):
    graph = onnx.load(models.onnx_file(tmp_path / "a.onnx"))
    graph.graph.node.insert(0, helper.make_node("Cast", ["turned"], ["image"], to=1))
    graph.graph.node.insert(0, helper.make_node("Transpose", ["in"], ["turned"], perm=[0, 3, 1, 2]))
    graph.graph.input[0].CopyFrom(helper.make_tensor_value_info("in", 2, ["n", SIZE, SIZE, 3]))
    images = [image.resize((SIZE, SIZE)) for image in IMAGES]
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    [expected] = session.run(None, {"in": np.uint8(images)})
    grown = extended(graph, classes=CLASSES)
    for write, name in [(grown.save, "saved.onnx"), (grown.export, "logits.onnx")]:
        write(tmp_path / name)
        scores = cg.load(tmp_path / name, cache=False).scores(images)
        assert_allclose(scores[:, :-1], expected, atol=1e-4)
    with pytest.raises(cg.InputError, match="pixels as bytes"):
        cg.load(graph, classes=CLASSES, mean=0.5)

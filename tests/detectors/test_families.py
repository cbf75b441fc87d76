"""Each family comes back in its own form, with its known scores and all its boxes unchanged."""

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from numpy.testing import assert_allclose

import classgraft as cg
from classgraft.backends.ultralytics.checkpoints import library
from tests.detectors.scenes import KNOWN, coco, scene, scenes, vectors, yolo, yolox_file

IMAGE = scene(["red", "orange"], 7)[0]
PIXELS = torch.rand(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
SMALL = {"d_model": 32, "decoder_layers": 2, "num_queries": 8}
SMALL |= {"encoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
SMALL |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
HYBRID = SMALL | {"encoder_in_channels": [8] * 3, "encoder_hidden_dim": 32}
HYBRID |= {"decoder_in_channels": [32] * 3}
DETRS = {
    "Detr": SMALL,
    "DeformableDetr": SMALL
    | {"two_stage": True, "with_box_refine": True, "two_stage_num_proposals": 8},
    "RTDetr": HYBRID,
    "DFine": HYBRID,
    "Yolos": {
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 8,
        "image_size": [64, 64],
        "num_detection_tokens": 8,
    },
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def extended(source, folder, **options):
    """Add a class, save, add another to what was saved, and refine."""
    model = cg.load(source, knowledge=vectors(*KNOWN), **options)
    model.add(vectors("orange")).save(folder / "model")
    model = cg.load(folder / "model").add(vectors("teal"))
    model = model.refine(coco(folder / "boxes", scenes(["orange", "teal"], 1)))
    model.save(folder / "model")
    return cg.load(folder / "model")


def lively(model):
    """Fresh layers give every position nearly the same answer, which would prove little."""
    for parameter in model.parameters():
        if parameter.requires_grad and parameter.numel():
            parameter.data += torch.randn_like(parameter) / max(parameter[0].numel(), 25) ** 0.5
    return model.eval()


def agree(answer, rows, probabilities, boxes, count=3):
    """The best of classgraft's detections are among the library's own."""
    assert len(answer)
    names, boxes = np.array([*KNOWN, "orange", "teal"])[rows], np.clip(boxes, 0, [64, 48] * 2)
    for name, probability, box in answer[:count]:
        is_same = (names == name) & np.isclose(probabilities, probability, 5e-3)
        assert np.abs(boxes[is_same] - box).max(axis=1).min() < 0.5


@pytest.mark.parametrize("kind", DETRS)
def test_transformers(kind, tmp_path):
    settings = DETRS[kind] | {"id2label": dict(enumerate(KNOWN))}
    if kind != "Yolos":
        stages = {"embedding_size": 8, "hidden_sizes": [8] * 4, "depths": [1] * 4}
        settings["backbone_config"] = transformers.ResNetConfig(**stages, out_indices=[2, 3, 4])
    config = getattr(transformers, f"{kind}Config")(**settings)
    original = lively(transformers.AutoModelForObjectDetection.from_config(config))
    processor = getattr(transformers, f"{kind.replace('DFine', 'RTDetr')}ImageProcessor")
    processor = processor(size={"height": 128, "width": 128})
    for part in (original, processor):
        part.save_pretrained(tmp_path / "original")
    model = extended(tmp_path / "original", tmp_path)

    saved, report = type(original).from_pretrained(tmp_path / "model", output_loading_info=True)
    assert not any(report.values())
    assert list(saved.config.id2label.values()) == [*KNOWN, "orange", "teal"]
    with torch.no_grad():
        before, after = (m(**processor(IMAGE, return_tensors="pt")) for m in (original, saved))
    assert_allclose(after.pred_boxes, before.pred_boxes, atol=1e-5)
    assert_allclose(np.delete(after.logits.numpy(), [3, 4], axis=2), before.logits, atol=1e-5)
    [own] = processor.post_process_object_detection(after, 0, [(48, 64)])
    agree(
        *model.predict(IMAGE, threshold=0), *(own[k].numpy() for k in ("labels", "scores", "boxes"))
    )
    # Training reads the other layers' heads, and the embedding for denoising.
    labels = [{"class_labels": torch.tensor([4]), "boxes": torch.tensor([[0.5, 0.5, 0.2, 0.2]])}]
    assert saved.train()(PIXELS.repeat(1, 1, 2, 2), labels=labels).loss.isfinite()


def test_a_live_half_precision_detr_keeps_its_dtype_and_an_edit_of_its_folder(tmp_path):
    config = transformers.YolosConfig(**DETRS["Yolos"], id2label=dict(enumerate(KNOWN)))
    original = lively(transformers.YolosForObjectDetection(config)).half()
    processor = transformers.YolosImageProcessor(size={"height": 64, "width": 64})
    assert extended(original, tmp_path, preprocess=processor).native().dtype == torch.float16
    file = tmp_path / "model" / "config.json"
    file.write_text(file.read_text().replace('"teal"', '"cyan"'))
    edited = cg.load(tmp_path / "model")
    assert isinstance(edited, cg.Detector) and edited.explain("cyan").examples == 1


def outputs(path):
    return onnxruntime.InferenceSession(path).run(None, {"images": 255 * PIXELS.numpy()})[0]


def test_yolox(tmp_path):
    extended(yolox_file(tmp_path), tmp_path, classes=KNOWN)
    after = outputs(tmp_path / "model" / "model.onnx")
    assert after.shape == (1, 20, 10)
    assert_allclose(after[:, :, :8], outputs(tmp_path / "yolox.onnx"), atol=1e-6)


def ultralytics_file(version, folder):
    library()
    from ultralytics.nn import tasks

    config = tasks.yaml_model_load(f"{version}n.yaml")
    model = lively(
        tasks.DetectionModel(config | {"scales": {"n": [0.1, 0.125, 1024]}}, nc=3, verbose=False)
    )
    model.names = dict(enumerate(KNOWN))
    torch.save({"model": model, "train_args": {"imgsz": 64, "task": "detect"}}, folder / "yolo.pt")
    return folder / "yolo.pt"


def exported(path, **settings):
    return library().YOLO(path).export(format="onnx", simplify=False, verbose=False, **settings)


@pytest.mark.parametrize(("version", "dynamic"), [("yolov8", False), ("yolo11", True)])
def test_ultralytics_exports(version, dynamic, tmp_path):
    original = exported(ultralytics_file(version, tmp_path), dynamic=dynamic)
    model, saved = extended(original, tmp_path), tmp_path / "model" / "model.onnx"
    assert_allclose(outputs(saved)[:, :7], outputs(original), rtol=1e-4, atol=1e-6)
    [own] = library().YOLO(saved).predict(IMAGE, conf=1e-6, iou=1.0, imgsz=64, verbose=False)
    assert list(own.names.values()) == model.classes
    boxes = own.boxes.numpy()
    agree(*model.predict(IMAGE, threshold=1e-6), boxes.cls.astype(int), boxes.conf, boxes.xyxy)


@pytest.mark.parametrize("version", ["yolov8", "yolo26"])
def test_ultralytics_models(version, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    original, saved = ultralytics_file(version, tmp_path), tmp_path / "grown.pt"
    model = extended(original, tmp_path)
    model.save(saved)
    with torch.no_grad():
        before, after = (library().YOLO(path).model(PIXELS)[1] for path in (original, saved))
    for branch in {"one2one", "one2many"} & set(before) or [None]:
        old, new = (each.get(branch, each) for each in (before, after))
        assert_allclose(new["scores"][:, :3], old["scores"], atol=1e-5)
        assert_allclose(new["boxes"], old["boxes"], atol=1e-5)
    [own] = library().YOLO(saved).predict(IMAGE, conf=1e-6, iou=1.0, verbose=False)
    boxes = own.boxes.numpy()
    agree(*model.predict(IMAGE, threshold=1e-6), boxes.cls.astype(int), boxes.conf, boxes.xyxy)
    if version == "yolov8":
        data = yolo(tmp_path / "data", scenes(["teal"], 2)) / "data.yaml"
        monkeypatch.setattr("ultralytics.data.utils.check_font", lambda _: None)  # It downloads.
        settings = {"plots": False, "workers": 0, "project": tmp_path / "runs"}
        assert library().YOLO(saved).val(data=data, **settings).names[4] == "teal"
        assert outputs(exported(saved)).shape[1] == 4 + 5


def test_faster_rcnn(tmp_path, monkeypatch):
    from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_320_fpn as build

    small = {"min_size": 96, "max_size": 128, "rpn_post_nms_top_n_test": 12, "box_score_thresh": 0}
    original = lively(build(weights_backbone=None, num_classes=4, **small))
    for layer in original.roi_heads.box_predictor.children():
        layer.weight.data /= 100  # Or scores saturate, and boxes fly out of the image.
    model = extended(original, tmp_path, classes=["__background__", *KNOWN])

    monkeypatch.chdir(tmp_path)
    card, names = (tmp_path / "model" / "README.md").read_text(), {}
    exec(card.partition("```python")[2].partition("```")[0], names)
    assert names["classes"] == ["__background__", *model.classes]
    features = torch.rand(5, 1024)
    with torch.no_grad():
        before, after = (m.roi_heads.box_predictor(features) for m in (original, names["model"]))
        [own] = names["model"]([torch.tensor(np.asarray(IMAGE)).permute(2, 0, 1) / 255])
    assert_allclose(after[0][:, :4], before[0], atol=1e-5)
    assert_allclose(after[1][:, :16], before[1], atol=1e-5)
    found = own["labels"].numpy() - 1, own["scores"].numpy(), own["boxes"].numpy()
    agree(*model.predict(IMAGE, threshold=0), *found, count=1)


def test_a_graph_whose_scores_are_not_its_class_layers_is_refused(tmp_path):
    import onnx

    graph = onnx.load(yolox_file(tmp_path))
    for node in graph.graph.node:
        node.op_type = "Tanh" if node.op_type == "Sigmoid" else node.op_type
    with pytest.raises(cg.ModelError, match="no detector with the outputs of YOLOX"):
        cg.load(graph, classes=KNOWN)


def test_real_detr_mixes_trained_rows_only_and_gives_up_an_untrained_name():
    known = np.random.default_rng(0).normal(size=(91, 200))
    model = cg.load("facebook/detr-resnet-50", knowledge=known)
    bear, cat, tie = (known[model.classes.index(name)] for name in ("bear", "cat", "tie"))
    with pytest.warns(cg.ClassgraftWarning, match="'hat' was never trained"):
        model = model.add({"raccoon": bear + cat, "hat": tie})
    terms = [name for name, _ in model.explain("raccoon").terms]
    assert len(terms) == 80 and {"bear", "cat"} <= set(terms[:3])
    native = model.native()
    assert (native.config.label2id["raccoon"], native.config.label2id["hat"]) == (91, 92)
    assert_allclose(
        native.class_labels_classifier.weight[-1].detach(), model.layout.background[:-1]
    )

"""Runs a saved detector in its own library, and hides classes in an original."""

import hashlib
import json

import cv2
import numpy as np
import onnx
import onnxruntime
import torch
from torchvision.ops import batched_nms, box_convert
from transformers import AutoImageProcessor, AutoModelForObjectDetection
from transformers.models.detr.modeling_detr import DetrModelOutput


class Detr:
    """All but the two heads is checked to be the original, so its output is computed once."""

    source, suffix, threshold = "facebook/detr-resnet-50", "", 0.5

    def __init__(self, cache):
        self.cache, self.options = cache, {}
        self.body = AutoModelForObjectDetection.from_pretrained(self.source).eval().model

    @torch.inference_mode()
    def detect(self, source, given):
        model, found = AutoModelForObjectDetection.from_pretrained(source).eval(), {}
        processor, own = AutoImageProcessor.from_pretrained(source), model.model.state_dict()
        assert all(torch.equal(own[key], value) for key, value in self.body.state_dict().items())
        for photo in given:
            image = photo.open()
            file = self.cache / f"{hashlib.sha256(photo.path.read_bytes()).hexdigest()}.npy"
            if not file.exists():
                np.save(file, self.body(**processor(image, return_tensors="pt")).last_hidden_state)
            queries = DetrModelOutput(last_hidden_state=torch.tensor(np.load(file)))
            model.model.forward = lambda *_, queries=queries, **__: queries
            [result] = processor.post_process_object_detection(model(None), 0, [image.size[::-1]])
            names = [model.config.id2label[row] for row in result["labels"].tolist()]
            scores, boxes = result["scores"].tolist(), result["boxes"].tolist()
            found[photo.path] = list(zip(names, scores, boxes, strict=True))
        return found

    def without(self, hidden, path):
        model = AutoModelForObjectDetection.from_pretrained(self.source)
        labels, layer = model.config.id2label, model.class_labels_classifier
        kept = [row for row in range(len(labels)) if labels[row] not in hidden]
        for parameter in layer.parameters():
            parameter.data = parameter.data[[*kept, -1]]
        model.config.id2label = dict(enumerate(labels[row] for row in kept))
        model.save_pretrained(path)
        AutoImageProcessor.from_pretrained(self.source).save_pretrained(path)
        return path, {}


class Yolox:
    """As in YOLOX's own demonstration for onnxruntime, with suppression within each class."""

    suffix, threshold = ".onnx", 0.3
    cells = np.concatenate(
        [[(x, y, s) for y in range(416 // s) for x in range(416 // s)] for s in (8, 16, 32)]
    )

    def __init__(self, source, names):
        self.source, self.names, self.options = source, names, {"classes": names}

    def detect(self, source, given):
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        session, found = onnxruntime.InferenceSession(source, settings), {}
        noted = session.get_modelmeta().custom_metadata_map
        names = json.loads(noted["classes"]) if "classes" in noted else self.names
        for photo in given:
            image, pixels = cv2.imread(str(photo.path)), np.full((416, 416, 3), 114, np.float32)
            scale = 416 / max(image.shape)
            image = cv2.resize(image, (int(image.shape[1] * scale), int(image.shape[0] * scale)))
            pixels[: image.shape[0], : image.shape[1]] = image
            [[output]] = session.run(None, {"images": pixels.transpose(2, 0, 1)[None]})
            boxes = np.c_[output[:, :2] + self.cells[:, :2], np.exp(output[:, 2:4])]
            boxes = torch.tensor(boxes * self.cells[:, 2:] / scale).float()
            boxes = box_convert(boxes, "cxcywh", "xyxy")
            scores, rows = torch.tensor(output[:, 4:5] * output[:, 5:]).max(dim=1)
            boxes, scores, rows = (each[scores > 0.01] for each in (boxes, scores, rows))
            kept = batched_nms(boxes, scores, rows, 0.45).tolist()
            found[photo.path] = [
                (names[rows[i]], scores[i].item(), boxes[i].tolist()) for i in kept
            ]
        return found

    def without(self, hidden, path):
        model = onnx.load(self.source)
        kept = [row for row, name in enumerate(self.names) if name not in hidden]
        for tensor in model.graph.initializer:
            values = onnx.numpy_helper.to_array(tensor)
            if "cls_preds" in tensor.name:
                values = values[kept]
            elif values.shape == (3,) and values.tolist() == [1, 85, -1]:
                values = np.array([1, 5 + len(kept), -1])
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
        del model.graph.value_info[:]
        model.graph.output[0].type.tensor_type.shape.dim[2].dim_value = 5 + len(kept)
        onnx.helper.set_model_props(model, {"classes": json.dumps([self.names[r] for r in kept])})
        onnx.save(model, path)
        return path, {}

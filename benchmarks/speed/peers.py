"""What users would run instead, each as its own documentation shows it."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from benchmarks.speed.measuring import RESNET
from classgraft.features.openvino.graphs import import_openvino

#: From inputs to logits, or to features where the model has no head.
Peer = Callable[[Sequence[Any]], np.ndarray]


def resnet_peers(scratch: Path) -> dict[str, Peer]:
    import onnxruntime
    import timm

    model = timm.create_model(f"hf-hub:{RESNET}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    graph = scratch / "peer.onnx"
    with warnings.catch_warnings(action="ignore"):
        example = (torch.zeros(1, 3, 224, 224),)
        axes = {"image": {0: "batch"}}
        torch.onnx.export(
            model, example, graph, input_names=["image"], dynamic_axes=axes, dynamo=False
        )
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    openvino = import_openvino()
    fixed = openvino.Core().read_model(graph)
    fixed.reshape([1, 3, 224, 224])
    queue = openvino.AsyncInferQueue(
        openvino.compile_model(fixed, "CPU", {"PERFORMANCE_HINT": "THROUGHPUT"})
    )

    def read(paths: Sequence[Path]) -> torch.Tensor:
        return torch.stack([transform(Image.open(path).convert("RGB")) for path in paths])

    @torch.inference_mode()
    def timm_loop(paths: Sequence[Path]) -> np.ndarray:
        return torch.cat([model(read([path])) for path in paths]).numpy()

    def onnx_runtime(paths: Sequence[Path]) -> np.ndarray:
        batches = (read(paths[start : start + 16]).numpy() for start in range(0, len(paths), 16))
        return np.concatenate([session.run(None, {"image": batch})[0] for batch in batches])

    def open_vino(paths: Sequence[Path]) -> np.ndarray:
        logits = np.zeros((len(paths), 1000), np.float32)
        queue.set_callback(lambda done, row: np.copyto(logits[row], done.output_tensors[0].data[0]))
        for row, path in enumerate(paths):
            queue.start_async(read([path]).numpy(), row)
        queue.wait_all()
        return logits

    return {
        "timm's loop": timm_loop,
        "ONNX Runtime, batches of 16": onnx_runtime,
        "OpenVINO, asynchronous": open_vino,
    }


def transformers_loop(name: str) -> Peer:
    import transformers

    processor = transformers.AutoImageProcessor.from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name).eval()
    tower = getattr(model, "vision_model", model)

    @torch.inference_mode()
    def loop(paths: Sequence[Path]) -> np.ndarray:
        batches = (processor(Image.open(p).convert("RGB"), return_tensors="pt") for p in paths)
        return torch.cat([tower(**batch).pooler_output for batch in batches]).numpy()

    return loop


def sentence_encoder(name: str) -> Peer:
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(name, device="cpu").encode

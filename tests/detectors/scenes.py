"""Coloured squares, their labels in each format, and a YOLOX graph that knows three colours."""

import json

import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image

import classgraft as cg

COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}
KNOWN = list(COLOURS)
COLOURS |= {"orange": (255, 170, 0), "teal": (0, 200, 200)}
SIZE = (64, 48)


def yolox(count=3):
    """Each cell's box is the cell. Its features are its colour, and how far that is from grey."""
    nodes, tensors, random = [], [], np.random.default_rng(0)

    def add(operator, *inputs, **attributes):
        names = [
            each if isinstance(each, str) else f"c{len(tensors) + i}"
            for i, each in enumerate(inputs)
        ]
        for name, each in zip(names, inputs, strict=True):
            value = np.zeros(1) if isinstance(each, str) else np.asarray(each)
            value = value.astype(np.float32) if value.dtype.kind == "f" else value
            tensors.append(None if isinstance(each, str) else numpy_helper.from_array(value, name))
        nodes.append(helper.make_node(operator, names, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def conv(source, weights, bias):
        return add(
            "Conv", source, np.array(weights, float)[:, :, None, None], np.array(bias, float)
        )

    levels, rgb = [], np.eye(3)[::-1]
    for stride in (16, 32):
        pooled = add("AveragePool", "images", kernel_shape=[stride] * 2, strides=[stride] * 2)
        features = add("Relu", conv(pooled, np.r_[rgb, -rgb] / 128, [-0.9] * 3 + [0.9] * 3))
        rows = 8 * np.c_[np.eye(3), -np.eye(3)] + random.normal(0, 0.1, (3, 6))
        boxes = conv(features, np.zeros((4, 6)), [0.5, 0.5, 0, 0])
        gates = add("Sigmoid", conv(features, np.full((1, 6), 5), [-9 if stride == 16 else -20]))
        scores = add("Sigmoid", conv(features, rows[:count], [-4] * count))
        levels.append(
            add("Reshape", add("Concat", boxes, gates, scores, axis=1), [1, 5 + count, -1])
        )
    output = add("Transpose", add("Concat", *levels, axis=2), perm=[0, 2, 1])
    ends = [
        helper.make_tensor_value_info(*each)
        for each in [("images", 1, [1, 3, 64, 64]), (output, 1, [1, 20, 5 + count])]
    ]
    graph = helper.make_graph(nodes, "yolox", ends[:1], ends[1:], [t for t in tensors if t])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def yolox_file(folder):
    onnx.save(yolox(), folder / "yolox.onnx")
    return folder / "yolox.onnx"


def vectors(*names):
    return {name: np.array(COLOURS[name]) / 255 for name in names}


def detector(*added):
    model = cg.load(yolox(), classes=KNOWN, knowledge=vectors(*KNOWN))
    return model.add(vectors(*added)) if added else model


def scene(names, seed=0):
    """An image with a square of each colour, and their boxes."""
    random, pixels = np.random.default_rng(seed), np.full((48, 64, 3), 114.0)
    boxes = [(16 * (c % 4), 16 * (c // 4)) for c in random.permutation(12)[: len(names)].tolist()]
    for name, (x, y) in zip(names, boxes, strict=True):
        pixels[y : y + 16, x : x + 16] = COLOURS[name] + random.normal(0, 6, 3)
    image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    return image, [
        (name, (x, y, x + 16, y + 16)) for name, (x, y) in zip(names, boxes, strict=True)
    ]


def scenes(names, count=3, start=0):
    return [scene(names, seed) for seed in range(start, start + count)]


def coco(folder, labelled, images=".", file="labels.json"):
    (folder / images).mkdir(parents=True, exist_ok=True)
    (folder / file).parent.mkdir(exist_ok=True)
    ids = {name: 7 * row + 1 for row, name in enumerate(COLOURS)}
    content = {"categories": [{"id": id, "name": name} for name, id in ids.items()]}
    content |= {"images": [], "annotations": []}
    for number, (image, boxes) in enumerate(labelled):
        image.save(folder / images / f"{number}.png")
        content["images"].append(
            {"id": number, "file_name": f"{number}.png", "width": 64, "height": 48}
        )
        content["annotations"] += [
            {"image_id": number, "category_id": ids[name], "bbox": [x0, y0, x1 - x0, y1 - y0]}
            for name, (x0, y0, x1, y1) in boxes
        ]
    (folder / file).write_text(json.dumps(content))
    return folder


def yolo(folder, labelled, split="train"):
    for kind in ("images", "labels"):
        (folder / kind / split).mkdir(parents=True)
    names = "".join(f"  {row}: {name}\n" for row, name in enumerate(COLOURS))
    (folder / "data.yaml").write_text(f"train: images/train\nval: images/train\nnames:\n{names}")
    for number, (image, boxes) in enumerate(labelled):
        image.save(folder / "images" / split / f"{number}.png")
        lines = (
            f"{[*COLOURS].index(name)} {(x0 + x1) / 128} {(y0 + y1) / 96} "
            f"{(x1 - x0) / 64} {(y1 - y0) / 48}\n"
            for name, (x0, y0, x1, y1) in boxes
        )
        (folder / "labels" / split / f"{number}.txt").write_text("".join(lines))
    return folder


def voc(folder, labelled):
    for kind in ("JPEGImages", "Annotations"):
        (folder / kind).mkdir(parents=True)
    for number, (image, boxes) in enumerate(labelled):
        image.save(folder / "JPEGImages" / f"{number}.png")
        objects = "".join(
            f"<object><name>{name}</name><bndbox><xmin>{x0 + 1}</xmin><ymin>{y0 + 1}</ymin>"
            f"<xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>"
            for name, (x0, y0, x1, y1) in boxes
        )
        size = "<size><width>64</width><height>48</height></size>"
        text = f"<annotation><filename>{number}.png</filename>{size}{objects}</annotation>"
        (folder / "Annotations" / f"{number}.xml").write_text(text)
    return folder

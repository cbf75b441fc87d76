"""Images with labelled boxes: COCO JSON, YOLO text files and Pascal VOC XML.

supervision parses each image's boxes. Finding the files, and naming the faulty one, is done here.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from classgraft.errors import ClassgraftError, InputError, notify, require
from classgraft.names import listing
from classgraft.readers.decoding import decode
from classgraft.readers.files import read_bytes
from classgraft.readers.folders import is_junk, list_files
from classgraft.readers.images import open_image
from classgraft.readers.inputs import as_list, existing_path

_NAME_FILES, _YAML = ("classes.txt", "obj.names"), (".yaml", ".yml")
_SLACK = (
    0.02  # Tools round, and VOC counts pixels from 1, so a box may cross the edge by this share.
)


@dataclass(frozen=True, eq=False)
class BoxedImage:
    """`boxes` (n, 4) are corners in the upright image's pixels. `source` is the file of labels."""

    path: Path
    source: Path
    size: tuple[int, int]
    names: list[str]
    boxes: np.ndarray
    crowds: np.ndarray


def read_boxes(inputs: Any) -> list[BoxedImage]:
    """Read one or more folders, each at any depth, or a COCO JSON or data.yaml file."""
    found: dict[Path, BoxedImage] = {}
    for value in as_list(inputs):
        if not isinstance(value, str | os.PathLike):
            raise InputError(f"Got {value!r:.60}. A detector's examples are a folder with boxes.")
        for image in _read(existing_path(value, "Pass a folder of images with boxes.")):
            other = found.setdefault(image.path.resolve(), image).source
            if not other.samefile(image.source):
                raise InputError(f"{other} and {image.source} both label {image.path}. Keep one.")
    return list(found.values())


def _read(path: Path) -> list[BoxedImage]:
    folder = path if path.is_dir() else path.parent
    images = [Path(file) for file in list_files(folder, "image")]
    if path.is_file() and path.suffix.lower() == ".json":
        # COCO's own files lie in `annotations`, beside the folders of images.
        images = images or [Path(file) for file in list_files(folder / os.pardir, "image")]
        read = list(_coco([path], images))
    else:
        files = _files(folder)
        if (split := folder.resolve()).parent.name == "images":
            files += _files(split.parents[1] / "labels" / split.name)
        read = list(_coco(files, images)) or list(_voc(files, images)) if path.is_dir() else []
        if not read and (path.is_dir() or path.suffix.lower() in _YAML):
            read = list(_yolo(path, files, images))
        if read and (left := sorted(set(images) - {each.path for each in read})):
            notify(f"Left out images that no label file names: {listing(list(map(str, left)), 3)}.")
    if not read:
        raise InputError(
            f"{path} has no boxes. A detector needs images with COCO JSON, YOLO text files and "
            "their data.yaml, or Pascal VOC XML. A folder per class is for classifiers."
        )
    return read


def _files(folder: Path) -> list[Path]:
    paths = (p for p in folder.rglob("*") if not any(map(is_junk, p.relative_to(folder).parts)))
    return sorted(filter(Path.is_file, paths))


def _coco(files: list[Path], images: list[Path]) -> Iterator[BoxedImage]:
    finder = _Finder(images)
    for file in (file for file in files if file.suffix.lower() == ".json"):
        with _reading(file):
            content = json.loads(_text(file))
            if not (isinstance(content, dict) and {"images", "annotations"} <= set(content)):
                continue
            names, labels = {c["id"]: c["name"] for c in content["categories"]}, defaultdict(list)
            for label in content["annotations"]:
                box = [float(number) for number in label["bbox"]]
                labels[label["image_id"]].append(label | {"segmentation": [], "bbox": box})
            for entry in content["images"]:
                path, own = finder.find(entry["file_name"], file), labels.pop(entry["id"], [])
                size = entry.get("width"), entry.get("height")
                found = _parser("coco").coco_annotations_to_detections(own, size, False)
                yield _checked(path, file, found, names, size)
            if labels:
                raise InputError(f"{file} has boxes for image {min(labels)}, and does not list it.")


def _voc(files: list[Path], images: list[Path]) -> Iterator[BoxedImage]:
    finder = _Finder(images)
    for file in (file for file in files if file.suffix.lower() == ".xml"):
        with _reading(file):
            root = require("defusedxml.ElementTree", "detect").fromstring(read_bytes(file))
            if root.tag != "annotation":
                continue
            # People rename a picture and its labels together, and leave the name inside as it was.
            path = finder.twin(file) or finder.find(root.findtext("filename") or file.stem, file)
            size = tuple(float(root.findtext(f"size/{side}") or 0) for side in ("width", "height"))
            found, names = _parser("pascal_voc").detections_from_xml_obj(root, [], _size(path))
            yield _checked(path, file, found, dict(enumerate(names)), size)


def _yolo(given: Path, files: list[Path], images: list[Path]) -> Iterator[BoxedImage]:
    finder, texts = _Finder(images), [file for file in files if file.suffix.lower() == ".txt"]
    texts = [
        t
        for t in texts
        if finder.twin(t) or ("labels" in t.parts[-3:] and t.name not in _NAME_FILES)
    ]
    names = _yolo_names(given, files) if texts else {}
    for file in texts:
        with _reading(file):
            path = finder.twin(file) or finder.find(file.stem, file)
            lines = [line for line in _text(file).splitlines() if line.strip()]
            found = _parser("yolo").yolo_annotations_to_detections(lines, _size(path), False)
            yield _checked(path, file, found, names, (0, 0))


def _yolo_names(given: Path, files: list[Path]) -> dict[int, str]:
    """The names lie in the folder or, where that is one split, up to two folders above it."""
    above = (file for parent in given.resolve().parents[:2] for file in parent.glob("data*.y*ml"))
    for file in [given, *sorted(files, key=lambda file: file.name != "data.yaml"), *above]:
        with _reading(file):
            if file.name in _NAME_FILES:
                return dict(enumerate(map(str.strip, _text(file).strip().splitlines())))
            if file.suffix.lower() in _YAML:
                # To the plainest loader, a class called `no` is no truth value.
                yaml = require("yaml", "detect")
                content = yaml.load(_text(file), yaml.BaseLoader)
                if isinstance(content, dict) and (names := content.get("names")):
                    pairs = names.items() if isinstance(names, dict) else enumerate(names)
                    return {int(number): name for number, name in pairs}
    raise InputError(f"{given} has YOLO labels, but no data.yaml that names their classes.")


class _Finder:
    """Finds the image that a label file means, wherever in the folder it lies."""

    def __init__(self, images: list[Path]) -> None:
        self.by_stem = defaultdict(list)
        for image in images:
            self.by_stem[image.stem].append(image)

    def twin(self, file: Path) -> Path | None:
        """The image with the label file's own stem."""
        return self._nearest(self.by_stem[file.stem], file)

    def find(self, name: str, file: Path) -> Path:
        parts = PureWindowsPath(name).parts  # It takes either kind of slash.
        namesakes = [p for p in self.by_stem[Path(parts[-1]).stem] if p.name == parts[-1]]
        exact = [p for p in namesakes if p.parts[-len(parts) :] == parts]
        if found := self._nearest(exact or namesakes, file):
            return found
        raise InputError(f"{file} has labels for the image {name!r}, which is missing.")

    @staticmethod
    def _nearest(images: list[Path], file: Path) -> Path | None:
        """Of `train/images/1.jpg` and `val/images/1.jpg`, `train/labels/1.txt` means the first."""
        words = {*file.parts[:-1], *file.stem.split("_")}
        likeness = [(len(words & set(p.parts[:-1])), -len(p.parts)) for p in images]
        if len(images) > 1 and likeness.count(max(likeness)) > 1:
            raise InputError(f"{file} could mean {listing(list(map(str, images)))}. Rename one.")
        return images[likeness.index(max(likeness))] if images else None


def _checked(path: Path, file: Path, found: Any, names: dict[Any, str], size: Any) -> BoxedImage:
    """`size` is the width and height that the labels were drawn at, if they say."""
    boxes, upright = found.xyxy.astype(np.float64), _size(path)
    if all(size) and tuple(map(float, size)) != upright:
        turn = _orientation(path) if tuple(map(float, size[::-1])) == upright else 1
        if turn < 5:
            raise InputError(
                f"{file} says that {path} is {size[0]}x{size[1]} pixels, and it is "
                f"{upright[0]}x{upright[1]}. Use the image that was labelled."
            )
        # The tool ignored EXIF's quarter turn, and so labelled the pixels as they are stored.
        points = boxes.reshape(-1, 2, 2)[:, :, ::-1]
        points = np.where([turn in (6, 7), turn in (7, 8)], np.array(upright) - points, points)
        boxes = np.sort(points, axis=1).reshape(-1, 4)
    inside = boxes.clip(0, np.tile(upright, 2))
    is_good = (np.abs(boxes - inside) <= 1 + _SLACK * np.tile(upright, 2)).all(axis=1)
    for box in boxes[~is_good][:1]:
        raise InputError(
            f"{file} has the box {box.round(1).tolist()}, which lies outside {path}, of "
            f"{upright[0]}x{upright[1]} pixels. Mend or remove it."
        )
    for number in sorted(set(found.class_id.tolist()) - set(names))[:1]:
        raise InputError(f"{file} has a box of class {number}, which has no name.")
    crowds = np.asarray(found.data.get("iscrowd", np.zeros(len(boxes))), bool)
    return BoxedImage(
        path, file, upright, [str(names[n]) for n in found.class_id.tolist()], inside, crowds
    )


def _size(path: Path) -> tuple[int, int]:
    image = open_image(path, at_least=1)
    return image.info.get("full_size", image.size)


def _orientation(path: Path) -> int:
    with Image.open(path) as image:
        return image.getexif().get(ExifTags.Base.Orientation, 1)


def _parser(name: str) -> Any:
    require("supervision", "detect")
    return require(f"supervision.dataset.formats.{name}", "detect")


def _text(file: Path) -> str:
    return decode(read_bytes(file), str(file))


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except ClassgraftError:
        raise
    except Exception as error:  # Each parser has errors of its own.
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(f"Cannot read the boxes in {file}: {cause}.") from error

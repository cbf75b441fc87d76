"""A detector's answers, and how they compare with labelled boxes."""

import contextlib
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from classgraft.errors import require
from classgraft.readers.boxes import BoxedImage
from classgraft.results.comparison import LimitCheck
from classgraft.results.estimate import Estimate

OUTCOMES = ("found", "missed", "false")


class Detection(NamedTuple):
    """`box` is (x0, y0, x1, y1), in the upright image's pixels."""

    name: str
    probability: float
    box: tuple[float, ...]


@dataclass(frozen=True)
class Detections(Sequence[Detection]):
    """The objects in one image of `size` (width, height), likeliest first."""

    input: str
    size: tuple[int, int]
    found: tuple[Detection, ...]

    def __getitem__(self, rank: Any) -> Any:
        return self.found[rank]

    def __len__(self) -> int:
        return len(self.found)

    def to_dict(self) -> dict[str, Any]:
        found = [{"class": name, "probability": p, "box": box} for name, p, box in self.found]
        return {"input": self.input, "detections": found}


class DetectorEstimate(Estimate):
    @property
    def harm(self) -> str:
        return (
            "Known classes keep their logits and boxes, but an added class can win a box from one "
            "that it resembles. Run evaluate on images of them to see what they lose."
        )


def as_coco(answers: Sequence[Detections], classes: Sequence[str]) -> dict[str, Any]:
    """A COCO data set whose boxes have a `score`. A category's id is its row."""
    ids = {name: row for row, name in enumerate(classes)}
    boxes = [
        {"image_id": image, "category_id": ids[name], "score": probability, "iscrowd": 0}
        | {"bbox": [x0, y0, x1 - x0, y1 - y0], "area": (x1 - x0) * (y1 - y0)}
        for image, answer in enumerate(answers, 1)
        for name, probability, (x0, y0, x1, y1) in answer
    ]
    images = [
        {"id": image, "file_name": each.input, "width": each.size[0], "height": each.size[1]}
        for image, each in enumerate(answers, 1)
    ]
    return {
        "images": images,
        "categories": [{"id": row, "name": name} for name, row in ids.items()],
        "annotations": [{"id": number} | box for number, box in enumerate(boxes, 1)],
    }


class ClassBoxes(NamedTuple):
    """One class's average precision in percent, at an overlap of 0.5 and over 0.5 to 0.95.

    The counts are at the threshold. A class with no labelled box has no average precision.
    """

    ap50: float | None
    ap: float | None
    found: int
    missed: int
    false: int

    @property
    def f1(self) -> float:
        return 200 * self.found / max(2 * self.found + self.missed + self.false, 1)


class Verdict(NamedTuple):
    """A box that was `found`, `missed` or `false`."""

    path: Path
    outcome: str
    detection: Detection


def judged(
    truth: Sequence[BoxedImage], answers: Sequence[Detections], threshold: float
) -> tuple[dict[str, ClassBoxes], list[Verdict]]:
    """Score `answers` by pycocotools."""
    wanted = [
        Detections(
            "",
            (0, 0),
            tuple(
                Detection(n, 1, tuple(b)) for n, b in zip(t.names, t.boxes.tolist(), strict=True)
            ),
        )
        for t in truth
    ]
    names = sorted({detection.name for image in [*wanted, *answers] for detection in image})
    labelled, given = (require("pycocotools.coco", "detect").COCO() for _ in range(2))
    labelled.dataset, given.dataset = as_coco(wanted, names), as_coco(answers, names)
    crowds = np.concatenate([image.crowds for image in truth])
    for box, is_crowd in zip(labelled.dataset["annotations"], crowds, strict=True):
        box["iscrowd"] = int(is_crowd)
    with contextlib.redirect_stdout(io.StringIO()):
        labelled.createIndex()
        given.createIndex()
        judge = require("pycocotools.cocoeval", "detect").COCOeval(labelled, given, "bbox")
        judge.params.areaRng, judge.params.maxDets = judge.params.areaRng[:1], [100]
        judge.evaluate()
        judge.accumulate()

    boxes, hits = ([each for image in side for each in image] for side in (wanted, answers))
    verdicts: list[Verdict] = []
    for each in filter(None, judge.evalImgs):
        path, matched = truth[each["image_id"] - 1].path, set()
        for hit, box, is_ignored in zip(
            each["dtIds"], each["dtMatches"][0], each["dtIgnore"][0], strict=True
        ):
            if hits[hit - 1].probability > threshold and not is_ignored:
                verdicts.append(Verdict(path, "found" if box else "false", hits[hit - 1]))
                matched.add(box)
        missed = (box for box in each["gtIds"] if box not in matched and not crowds[box - 1])
        verdicts += [Verdict(path, "missed", boxes[box - 1]) for box in missed]
    counts = Counter((verdict.detection.name, verdict.outcome) for verdict in verdicts)
    scores = {}
    for row, name in enumerate(names):
        curves = 100 * judge.eval["precision"][:, :, row]
        means = [float(c.mean()) if c.min() >= 0 else None for c in (curves[0], curves)]
        scores[name] = ClassBoxes(*means, *(counts[name, kind] for kind in OUTCOMES))  # type: ignore[arg-type]
    return scores, verdicts


@dataclass(frozen=True, eq=False, repr=False)
class DetectorEvaluation:
    """`before` is the older model's AP50 by class, or this one's without its added classes.

    `out_of_reach` is the share of each class's boxes near which the detector draws none.
    """

    images: int
    threshold: float
    added: list[str]
    per_class: dict[str, ClassBoxes]
    before: dict[str, float]
    out_of_reach: dict[str, float]
    verdicts: list[Verdict]

    @property
    def new(self) -> float | None:
        return _mean([s.ap50 for name, s in self.per_class.items() if name in self.added])

    @property
    def known(self) -> float | None:
        return _mean([s.ap50 for name, s in self.per_class.items() if name not in self.added])

    @property
    def known_before(self) -> float | None:
        return _mean(list(self.before.values()))

    @property
    def losses(self) -> dict[str, float]:
        """The points of AP50 that each earlier class lost, the worst first."""
        losses = {
            name: ap50 - (self.per_class[name].ap50 or 0) for name, ap50 in self.before.items()
        }
        return dict(sorted(losses.items(), key=lambda item: -item[1]))

    @property
    def known_loss(self) -> float | None:
        return _mean(list(self.losses.values()))

    def findings(self) -> list[tuple[float | None, str]]:
        """The mean loss and the worst class's, each with a sentence."""
        for name, loss in self.losses.items():
            drop = self.known_loss or 0
            change = f"{'gain' if drop <= -0.05 else 'lose'} {abs(drop):.1f} points"
            mean = f"The earlier classes {change} of AP50 on average"
            worst = f"{name} loses most, {loss:.1f} points" if loss > 0 else "No class loses any"
            return [(self.known_loss, mean), (loss, worst)]
        return [(None, "No box is of an earlier class, so what those lose is unchecked")] * 2

    def check(
        self, *, max_drop: float | None = None, max_class_drop: float | None = None
    ) -> list[LimitCheck]:
        limits = {"--max-drop": max_drop, "--max-class-drop": max_class_drop}.items()
        return [
            LimitCheck(option, limit, loss, loss is not None and loss <= limit + 1e-9, finding)
            for (option, limit), (loss, finding) in zip(limits, self.findings(), strict=True)
            if limit is not None
        ]

    def table(self) -> Iterator[list[Any]]:
        """A header, and a line per class: added ones first, and then by what they lose."""
        yield ["class", "AP50", "before", "AP", "F1", *OUTCOMES, "out of reach"]
        for name in dict.fromkeys([*self.added, *self.losses, *self.per_class]):
            if (score := self.per_class.get(name)) and (score.ap50 is not None or score.false):
                figures = score.ap50, self.before.get(name), score.ap, score.f1
                share = f"{self.out_of_reach[name]:.0%}" if name in self.out_of_reach else ""
                yield [name, *("" if f is None else f"{f:.1f}" for f in figures), *score[2:], share]

    def to_dict(self) -> dict[str, Any]:
        figures = ("images", "threshold", "new", "known", "known_loss", "before", "out_of_reach")
        classes = {name: s._asdict() | {"f1": s.f1} for name, s in self.per_class.items()}
        return {name: getattr(self, name) for name in figures} | {"per_class": classes}

    def __repr__(self) -> str:
        means = {"added": self.new, "known": self.known}.items()
        lines = [f"AP50 of {kind} classes: {ap:.1f}" for kind, ap in means if ap is not None]
        lines += dict.fromkeys(finding for _, finding in self.findings())
        return "\n".join(f"{line}." for line in lines)


def _mean(values: Sequence[float | None]) -> float | None:
    given = [value for value in values if value is not None]
    return float(np.mean(given)) if given else None

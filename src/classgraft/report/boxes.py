"""Boxes drawn on images, and the report on a detector."""

import base64
import io
import zlib
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from classgraft.readers.images import open_image
from classgraft.report.samples import SIDE, Preview
from classgraft.report.writing import public_names, write_page
from classgraft.results.detections import OUTCOMES, Detection, DetectorEvaluation, Verdict

#: White text can be read on each.
COLOURS = ("#0b6bcb", "#c2410c", "#15803d", "#a21caf", "#b91c1c", "#0f766e", "#6d28d9", "#854d0e")
MOST_CLASSES, PER_OUTCOME = 12, 6


def drawn(image: Image.Image, found: Iterable[Detection], *, labelled: bool = True) -> Image.Image:
    """Return a copy with each box, and with none of the file's metadata."""
    image, stroke = image.copy(), max(2, round(max(image.size) / 250))
    image.info, pen, font = {}, ImageDraw.Draw(image), ImageFont.load_default(7 * stroke)
    for name, probability, box in reversed(list(found)):
        colour = COLOURS[zlib.crc32(name.encode(errors="replace")) % len(COLOURS)]
        pen.rectangle(box, outline=colour, width=stroke)
        if labelled:
            text = f" {' '.join(name.split())} {probability:.2f} "
            width = pen.textlength(text, font)
            left, top = max(min(box[0], image.width - width), 0), max(box[1] - 9 * stroke, 0)
            pen.rectangle((left, top, left + width, top + 9 * stroke), fill=colour)
            pen.text((left, top), text, "white", font)
    return image


def write_detector_report(
    path: Path, evaluation: DetectorEvaluation, models: list[str], checks: Any
) -> None:
    """Write one HTML file, with pictures of the added classes and of those that lose."""
    groups = defaultdict(list)
    for verdict in sorted(evaluation.verdicts, key=lambda each: -each.detection.probability):
        groups[verdict.detection.name, verdict.outcome].append(verdict)
    losing = [name for name, loss in evaluation.losses.items() if loss >= 1]
    shown = {
        name: {
            (outcome, len(group)): [_preview(verdict) for verdict in group[:PER_OUTCOME]]
            for outcome in OUTCOMES
            if (group := groups[name, outcome])
        }
        for name in [*evaluation.added, *losing][:MOST_CLASSES]
        or [*evaluation.before][:MOST_CLASSES]
    }
    values = {"evaluation": evaluation, "models": public_names(models), "checks": checks}
    write_page(path, "detector_page.html", shown=shown, **values)


def _preview(verdict: Verdict) -> Preview:
    """The box with some of its surroundings, on a square."""
    image, (x0, y0, x1, y1) = open_image(verdict.path), verdict.detection.box
    side = max(1.3 * (x1 - x0), 1.3 * (y1 - y0), SIDE / 2)
    left, top = round((x0 + x1 - side) / 2), round((y0 + y1 - side) / 2)
    square = image.crop((left, top, left + round(side), top + round(side))).resize((SIDE, SIDE))
    box = tuple(SIDE * v / side for v in (x0 - left, y0 - top, x1 - left, y1 - top))
    buffer = io.BytesIO()
    drawn(square, [verdict.detection._replace(box=box)], labelled=False).save(buffer, "JPEG")
    picture = f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    chance = None if verdict.outcome == "missed" else verdict.detection.probability
    return Preview(verdict.path.name, picture, chance=chance)

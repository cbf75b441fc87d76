"""What predict and evaluate do for a detector."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from classgraft.cli import printing
from classgraft.errors import InputError, SaveError

if TYPE_CHECKING:
    from classgraft.readers.inputs import Item
    from classgraft.results.detections import Detections, DetectorEvaluation


def emit(
    answers: Iterable["Detections"],
    items: Sequence["Item"],
    classes: Sequence[str],
    output: Path | None,
    folder: Path | None,
) -> None:
    """Print the boxes, or write them to `output`, and draw them into `folder`."""
    from classgraft.outputs import replacing, write_table
    from classgraft.readers.images import open_image
    from classgraft.report.boxes import drawn
    from classgraft.results.detections import as_coco

    pictures, kept = _pictures(items, folder) if folder else {}, []
    for answer in answers:
        kept.append(answer)
        if printing.wants_json():
            printing.print_json(answer.to_dict())
        if folder:
            source, target = pictures[answer.input]
            with replacing(target) as temporary:
                drawn(open_image(source), answer).save(temporary, "JPEG", quality=90)
    header = ["input", "class", "probability", "x0", "y0", "x1", "y1"]
    if output and output.suffix.lower() == ".json":
        with replacing(output) as temporary:
            temporary.write_text(json.dumps(as_coco(kept, classes)))
    elif output:
        write_table(output, header, ([a.input, name, p, *box] for a in kept for name, p, box in a))
    elif kept:
        rows: list[list[Any]] = []
        for answer in kept:
            lines: list[list[Any]] = [
                [name, f"{p:.3f}", *map(round, box)] for name, p, box in answer
            ]
            for rank, line in enumerate(lines or [["(nothing)", *[""] * 5]]):
                rows.append(["" if rank else answer.input, *line])
        printing.table(header, rows, numbers=5)
    for path in filter(None, (output, folder if kept else None)):
        printing.say(f"Wrote {path}.")


def _pictures(items: Sequence["Item"], folder: Path) -> dict[str, tuple[Path, Path]]:
    """Each input's file, and that of its drawing, which is named so that it replaces no photo."""
    from classgraft.names import unique_names

    sources = {item.name: Path(str(item.value)) for item in items}
    stems = unique_names(path.stem for path in sources.values())
    targets = [folder.expanduser() / f"{stem}.boxes.jpg" for stem in stems]
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give --draw a folder.")
    for path in {t.resolve() for t in targets} & {s.resolve() for s in sources.values()}:
        raise SaveError(f"{path} is also an input. Draw into another folder.")
    return dict(zip(sources, zip(sources.values(), targets, strict=True), strict=True))


def print_evaluation(evaluation: "DetectorEvaluation") -> None:
    printing.say(
        f"{evaluation.images:,} images. Average precision in percent. F1 and the counts are of "
        f"boxes likelier than {evaluation.threshold:g}.\n"
    )
    header, *rows = evaluation.table()
    printing.table(header, rows, numbers=len(header) - 1)
    printing.say(f"\n{evaluation}")

"""Label Studio's exports: CSV, JSON and JSON-MIN, and the paths of its uploads."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from platformdirs import user_data_path

from classgraft.errors import InputError, notify
from classgraft.names import listing
from classgraft.readers.files import exists, source_name
from classgraft.readers.folders import list_files
from classgraft.readers.tables import Table, heading_key
from classgraft.readers.tables.records import from_entries, from_json, parse_json

_OWN_COLUMNS = frozenset(
    ("id", "annotator", "annotationid", "createdat", "updatedat", "leadtime", "agreement", "")
)
_SERVED = re.compile(r"(?:https?://[^/]+)?/(?:data/(?=upload/)|data/local-files/?\?d=)(.+)")
_UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}-")


def from_export(text: str, path: Path, keys: Sequence[str]) -> Table | None:
    """Read any JSON table. Label Studio's two come out with the columns of its CSV."""
    is_likely = re.search(r'"annotation(?:s|_id)"\s*:', text)
    value = parse_json(text, path) if is_likely else None
    tasks: list[Any] = value if isinstance(value, list) else [value]
    if not all(isinstance(task, dict) for task in tasks):
        return from_json(text, path, keys)
    if all("annotations" in task and isinstance(task.get("data"), dict) for task in tasks):
        try:
            tasks = [record for task in tasks for record in _records(task, keys)]
        except (AttributeError, LookupError, TypeError) as error:
            raise InputError(f"{path} has a damaged annotation. Export it again.") from error
    elif "annotation_id" not in tasks[0]:
        return from_json(text, path, keys)
    records = [
        {key: json.dumps(v) if isinstance(v, list | dict) else v for key, v in task.items()}
        for task in tasks
    ]
    return from_entries(records, source_name(path))


def is_export(table: Table) -> bool:
    return table.column(["annotationid"]) is not None and table.column(["annotator"]) is not None


def chosen_classes(table: Table, inputs: int, headings: Sequence[str]) -> dict[int, list[str]]:
    """Return the classes of each input, under its first row. Annotators must agree on them."""
    column = _choice_column(table, inputs, headings)
    rows: dict[str, int] = {}
    answers: dict[int, set[tuple[str, ...]]] = defaultdict(set)
    for row, cells in enumerate(table.rows):
        choices = _choices(cells[column], table.place(row))
        answers[rows.setdefault(cells[inputs], row)] |= {choices} - {()}
    if torn := [table.rows[row][inputs][:60] for row, found in answers.items() if len(found) > 1]:
        notify(f"{table.source}: skipped {listing(torn)}, on which the annotators disagree.")
    return {row: list(*found) for row, found in answers.items() if len(found) < 2}


def find_uploads(cells: Sequence[str], folder: Path) -> dict[str, Path]:
    """Find the images that Label Studio served: in or under `folder`, or else in its own store."""
    served = {cell: unquote(match[1]) for cell in cells if (match := _SERVED.fullmatch(cell))}
    if not served:
        return {}
    store = Path(os.environ.get("LABEL_STUDIO_BASE_DATA_DIR") or user_data_path("label-studio"))
    root = Path(os.environ.get("LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT") or "/")
    found, nearby = {}, defaultdict(list)
    for cell, path in served.items():
        home = root if "local-files" in cell else store / "media"
        found[cell] = next(filter(exists, (folder / path, home / path)), folder / path)
    missing = [cell for cell in served if not exists(found[cell])]
    for file in map(Path, list_files(folder, "image") if missing else ()):
        nearby[_upload_name(file.name)].append(file)
    taken: dict[Path, str] = {}
    for cell in missing:
        name = Path(served[cell])
        original = name.name[9:] if _UPLOAD_PREFIX.match(name.name) else name.name
        files = nearby[_upload_name(name.name)] or nearby[_upload_name(original)]
        files = [file for file in files if file.parent.name == name.parent.name] or files
        if len(files) != 1 or taken.setdefault(files[0], served[cell]) != served[cell]:
            problem = f"{original!r} may be several images" if files else "Found no such image"
            raise InputError(
                f"Label Studio calls an image {cell!r}. {problem} in {folder.resolve()}. "
                "Copy the folder media/upload from Label Studio's data to there."
            )
        found[cell] = files[0]
    return found


def _upload_name(name: str) -> str:
    """An upload loses the spaces and brackets of its name."""
    return re.sub(r"[^\w.-]", "", name.replace(" ", "_"))


def _records(task: dict[str, Any], keys: Sequence[str]) -> list[dict[str, Any]]:
    """A record for each annotation, or one for a task with none. Predictions are no labels."""
    data = {key: value for key, value in task["data"].items() if heading_key(key) in keys}
    if not data:
        data = (
            task["data"] if len(task["data"]) != 1 else {keys[0]: next(iter(task["data"].values()))}
        )
    blank = data | {"annotation_id": None, "annotator": None}
    records: list[dict[str, Any]] = []
    for annotation in task["annotations"]:
        results = [] if annotation.get("was_cancelled") else annotation["result"]
        results = [result for result in results if "value" in result]
        answers = defaultdict(list)
        for result in [r for r in results if r["type"] in ("choices", "taxonomy")] or results:
            answers[result.get("from_name", "choice")].append(result["value"])
        records.append(blank | answers)
    return records or [blank]


def _choice_column(table: Table, inputs: int, headings: Sequence[str]) -> int:
    keys = {c: heading_key(heading) for c, heading in enumerate(table.header) if c != inputs}
    others = [column for column, key in keys.items() if key not in _OWN_COLUMNS]
    likely = [column for column in others if keys[column] in headings] or others
    if len(likely) != 1:
        has = listing([table.header[column] for column in likely]) or "no column"
        raise InputError(
            f"{table.source} has {has} that may hold the classes. Export annotated tasks as "
            "JSON, or as CSV and keep only one such column."
        )
    if len(others) > 1:
        notify(f"{table.source}: took the classes from {table.header[likely[0]]!r}.")
    return likely[0]


def _choices(cell: str, place: str) -> tuple[str, ...]:
    """One choice is plain text. Several, and any other kind of answer, are JSON."""
    if not cell.startswith(('{"', '[{"')):
        return (cell,) if cell not in ("", "[]") else ()
    try:
        value = json.loads(cell)
        names = []
        for answer in value if isinstance(value, list) else [value]:
            if answer.keys() - {"choices", "taxonomy"}:
                raise ValueError
            names += [*answer.get("choices", []), *(p[-1] for p in answer.get("taxonomy", []))]
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"{place} has {cell!r:.60}, which is no class of the whole input. "
            "A classifier learns from the Choices or Taxonomy tag."
        ) from error
    return tuple(sorted(map(str, names)))

"""Labelled examples: inputs with labels, class folders, and tables."""

import os
import re
import unicodedata
from dataclasses import replace
from pathlib import Path
from typing import Any

from classgraft.errors import InputError, notify
from classgraft.names import listing
from classgraft.readers import label_studio
from classgraft.readers.folders import Modality, is_folder, is_input, list_entries, starts_as_image
from classgraft.readers.inputs import (
    INPUT_HEADINGS,
    Item,
    as_item,
    as_list,
    existing_path,
    folder_items,
    input_column,
    read_inputs,
    table_items,
)
from classgraft.readers.tables import Table, heading_key, read_table

_LABEL_HEADINGS = ("classname", "labelname", "labeltext", "class", "label", "labels", "classes")
_OTHER_LABEL_HEADINGS = (
    *("category", "intent", "name", "target", "species", "tag", "sentiment", "topic", "choice"),
)
_ROBOFLOW_TABLE = "_classes.csv"
_MARKS = {"0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}
_SPLIT = re.compile(r"(?:train|test|val|valid|validation|dev)(?:ing|[-_]\w+)?", re.IGNORECASE)


def read_examples(inputs: Any, labels: Any, modality: Modality) -> tuple[list[Item], list[str]]:
    """Return the inputs and the label of each, as typed. One label may serve for all inputs."""
    if labels is not None:
        return _with_labels(inputs, labels, modality)
    # A text would have no label, so here a string is a path.
    examples = [example for value in as_list(inputs) for example in _read_source(value, modality)]
    return [item for item, _ in examples], [label for _, label in examples]


def _with_labels(inputs: Any, labels: Any, modality: Modality) -> tuple[list[Item], list[str]]:
    values = as_list(inputs)
    if not isinstance(labels, str):
        labels = as_list(labels.tolist() if hasattr(labels, "tolist") else labels)
    if isinstance(labels, str) or len(labels) != len(values) or len(values) == 1:
        items = read_inputs(inputs if isinstance(inputs, str) else values, modality)
        return items, read_labels(labels, len(items))
    # A label each: a file is then one text, while a folder's images share its label.
    items, names = [], []
    for at, (value, name) in enumerate(zip(values, read_labels(labels, len(values)), strict=True)):
        found = [as_item(value, modality, at)]
        if isinstance(found[0].value, Path) and os.path.isdir(found[0].value):  # noqa: PTH112
            found = read_inputs(value, modality)
        items += found
        names += [name] * len(found)
    return items, names


def read_labels(labels: Any, count: int) -> list[str]:
    """Return a name for each of `count` inputs. A single name serves for all of them."""
    if isinstance(labels, str):
        labels = [labels] * count
    values = as_list(labels.tolist() if hasattr(labels, "tolist") else labels)
    if len(values) != count:
        raise InputError(f"Got {len(values):,} labels for {count:,} inputs. Give one per input.")
    for position, label in enumerate(values):
        is_scalar = isinstance(label, str) or hasattr(label, "__float__")
        if not is_scalar or label != label or not str(label).strip():
            raise InputError(f"Label {position + 1} is {label!r:.60}. Give each input one name.")
    return [str(label) for label in values]


def _read_source(value: Any, modality: Modality) -> list[tuple[Item, str]]:
    advice = "Give a folder with a subfolder per class, a table, or inputs with labels."
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"The examples have no labels. {advice}")
    path = existing_path(value, advice)
    path = path / _ROBOFLOW_TABLE if (path / _ROBOFLOW_TABLE).is_file() else path
    examples = _from_folder(path, modality) if path.is_dir() else _from_table(path, modality)
    if splits := _splits(path, examples):
        raise InputError(
            f"{path} holds the splits {listing(splits)}, not classes. Name one: {path / splits[0]}"
        )
    if not examples:
        raise InputError(f"{path} holds no {modality}s with a class. {advice}")
    return examples


def _splits(folder: Path, examples: list[tuple[Item, str]]) -> list[str]:
    """Return the labels if they are a data set's `train` and `test`. `train` may be a class."""
    labels = sorted({label for _, label in examples})
    are_splits = all(_SPLIT.fullmatch(label) for label in labels)
    is_nested = any(Path(item.name).parent.parent != folder for item, _ in examples[:1])
    is_nested |= any((folder / label / _ROBOFLOW_TABLE).is_file() for label in labels if are_splits)
    return labels if are_splits and is_nested and folder.is_dir() else []


def _from_folder(folder: Path, modality: Modality) -> list[tuple[Item, str]]:
    examples, loose = [], []
    for entry in list_entries(folder):
        if is_folder(entry):
            label = unicodedata.normalize("NFC", entry.name).strip() or entry.name
            examples += [(item, label) for item in folder_items(Path(entry), modality)]
        elif is_input(entry, modality):
            loose.append(entry.name)
    # A text file beside the class folders is a README or a licence.
    if loose and modality == "image":
        raise InputError(
            f"{folder} holds images outside any class folder: {listing(loose, most=3)}. "
            f"Move each into {folder / 'CLASS'}, named for its class."
        )
    return examples


def _from_table(path: Path, modality: Modality) -> list[tuple[Item, str]]:
    if path.is_file() and starts_as_image(path):
        raise InputError(
            f"{path} is an image with no class. "
            "Put it in a folder named for its class, and give the folder above."
        )
    # Roboflow heads a column with each class, even one that is called `image` or `label`.
    is_roboflow = modality == "image" and path.name.lower() == _ROBOFLOW_TABLE
    table = read_table(path, INPUT_HEADINGS[modality], label_studio.from_export)
    column = table.column(["filename"]) if is_roboflow else None
    column = input_column(table, modality) if column is None else column
    if label_studio.is_export(table):
        headings = _LABEL_HEADINGS + _OTHER_LABEL_HEADINGS
        classes = label_studio.chosen_classes(table, column, headings)
    elif not is_roboflow and (labels := _label_column(table)) is not None:
        classes = {row: [label] for row, label in enumerate(table.filled(labels, "class"))}
    else:
        classes = _marked_classes(table, column, modality)

    if blank := [table.rows[row][column][:60] for row, found in classes.items() if not found]:
        notify(f"{table.source}: skipped {listing(blank, most=3)}, with no class.")
    rows = [row for row, found in classes.items() if found]
    kept = replace(table, rows=[table.rows[r] for r in rows], lines=[table.lines[r] for r in rows])
    items = zip(rows, table_items(kept, column, path, modality), strict=True)
    return [(item, " ".join(label.split())) for row, item in items for label in classes[row]]


def _label_column(table: Table) -> int | None:
    if (column := table.column(_LABEL_HEADINGS)) is not None:
        return column
    keys = [heading_key(heading) for heading in table.header]
    likely = [column for column, key in enumerate(keys) if key in _OTHER_LABEL_HEADINGS]
    return likely[0] if len(likely) == 1 else None


def _marked_classes(table: Table, inputs: int, modality: Modality) -> dict[int, list[str]]:
    """Read a column of 0 and 1 for each class. Roboflow's `Unlabeled` is none."""
    columns = [
        c
        for c, heading in enumerate(table.header)
        if c != inputs and heading.lower() not in ("", "id")
    ]
    has = f"the columns {listing(table.header)}" if any(table.header) else "no header"
    advice = (
        f"Examples need one column headed {INPUT_HEADINGS[modality][0]!r} and one headed 'class', "
        "or else a column of 0 and 1 for each class."
    )
    if not columns or (len(columns) == 1 and not table.source.endswith(_ROBOFLOW_TABLE)):
        raise InputError(f"{table.source} has {has}. {advice}")
    classes = {}
    for row, cells in enumerate(table.rows):
        marks = {table.header[column]: cells[column].lower() for column in columns}
        for name, mark in marks.items():
            if mark not in _MARKS:
                raise InputError(f"{table.place(row)} has {mark!r:.60} under {name!r}. {advice}")
        classes[row] = [
            name for name in marks if _MARKS[marks[name]] and name.lower() != "unlabeled"
        ]
    return classes

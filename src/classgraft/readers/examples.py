"""Labelled examples: inputs with labels, class folders, and tables."""

import os
from pathlib import Path
from typing import Any

from classgraft.errors import InputError
from classgraft.names import listing
from classgraft.readers.files import STANDARD_INPUT, as_path
from classgraft.readers.folders import Modality, is_folder, is_input, list_entries
from classgraft.readers.inputs import (
    INPUT_HEADINGS,
    Item,
    as_item,
    as_list,
    exists,
    folder_items,
    read_inputs,
    table_items,
)
from classgraft.readers.tables import read_table

_LABEL_HEADINGS = (
    *("class", "classname", "labelname", "labeltext", "label", "category", "intent", "name"),
    *("target", "species", "tag", "sentiment", "topic", "labels", "classes"),
)


def read_examples(inputs: Any, labels: Any, modality: Modality) -> tuple[list[Item], list[str]]:
    """Return the inputs and the label of each, as typed. One label may serve for all inputs."""
    values = as_list(inputs)
    if labels is not None:
        one_each = not isinstance(labels, str)
        labels = as_list(labels)
        if one_each and len(labels) == len(values) > 1:
            items = [as_item(value, modality, position) for position, value in enumerate(values)]
        else:
            items = read_inputs(values, modality)
        return items, read_labels(labels if one_each else labels[0], len(items))
    examples = [example for value in values for example in _read_source(value, modality)]
    return [item for item, _ in examples], [label for _, label in examples]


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
    path = as_path(value)
    if path != STANDARD_INPUT and not (value and exists(path)):
        raise InputError(f"There is no file or folder {os.fspath(value)!r:.200}. {advice}")
    examples = _from_folder(path, modality) if path.is_dir() else _from_table(path, modality)
    if not examples:
        raise InputError(f"{path} holds no {modality}s with a class. {advice}")
    return examples


def _from_folder(folder: Path, modality: Modality) -> list[tuple[Item, str]]:
    examples, loose = [], []
    for entry in list_entries(folder):
        if is_folder(entry):
            examples += [(item, entry.name) for item in folder_items(Path(entry), modality)]
        elif is_input(entry, modality):
            loose.append(entry.name)
    if loose and modality == "image":
        raise InputError(
            f"{folder} holds images outside any class folder: {listing(loose, most=3)}. "
            f"Move each into {folder / 'CLASS'}, named for its class."
        )
    return examples


def _from_table(path: Path, modality: Modality) -> list[tuple[Item, str]]:
    table = read_table(path, INPUT_HEADINGS[modality])
    column = table.column(_LABEL_HEADINGS)
    if column is None:
        raise InputError(
            f"{table.source} needs a header with the columns {INPUT_HEADINGS[modality][0]!r} "
            "and 'class'."
        )
    labels = [cells[column] for cells in table.rows]
    if "" in labels:
        raise InputError(f"{table.place(labels.index(''))} has no class. Fill it in, or delete it.")
    return list(zip(table_items(table, path, modality), labels, strict=True))

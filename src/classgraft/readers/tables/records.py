"""JSON and JSON Lines, and Python mappings of the same shapes, as tables."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from classgraft import limits
from classgraft.errors import InputError
from classgraft.readers.tables.table import Table, filled_rows, from_rows, heading_key, trim

# Where the configs of transformers and timm keep their class names.
_NAME_LISTS = ("id2label", "label_names")
_WRAPPERS = ("classes", "labels", "names", "categories", "data", "rows", "items", "texts")
_SYNSET = re.compile(r"n\d{8}")
_SPACE = re.compile(r"\s*")


class _Integer(str):
    """A JSON integer, as typed."""


def from_json(text: str, source: str, keys: Sequence[str], most_rows: int) -> Table:
    limits.check_table_cells(text.count(","), source)
    try:
        values = _values(text, source)
        entries = _entries(values[0], source, keys) if len(values) == 1 else values
        limits.check_table_rows(len(entries), most_rows, source)
        if entries and all(isinstance(entry, list) for entry in entries):
            rows = enumerate(([_text(value) for value in entry] for entry in entries), 1)
            return from_rows(filled_rows(rows), source, keys, "entry")
        records = [_flat(entry if isinstance(entry, dict) else {"": entry}) for entry in entries]
    except RecursionError as error:
        raise InputError(f"{source} is nested too deeply to be a table.") from error
    header = tuple(dict.fromkeys(key for record in records for key in record)) or ("",)
    limits.check_table_cells(len(header) * len(records), source)
    rows_of_text = [[record.get(key, "") for key in header] for record in records]
    is_bare = entries in (values, values[:1] and values[0]) and all(map(_is_flat, entries))
    return Table(source, header, rows_of_text, range(1, len(records) + 1), "entry", "", is_bare)


def numbered_names(mapping: dict[Any, Any]) -> list[str] | None:
    """Return the names in row order, if the mapping numbers them one way or the other."""
    ways = [list(mapping.items()), [(value, key) for key, value in mapping.items()]]
    # Names may be numbers too, as in {"1": 0, "10": 1}. The rows are then those with no quotes.
    are_rows = all(isinstance(value, _Integer) for value in mapping.values())
    for pairs in reversed(ways) if are_rows else ways:
        by_number = {str(number): name for number, name in pairs if isinstance(number, int | str)}
        for start in (0, 1):
            names: list[Any] = [by_number.get(str(start + row)) for row in range(len(mapping))]
            # Keras pairs each name with its WordNet id.
            names = [" ".join(n) if _is_texts(n) and _SYNSET.fullmatch(n[0]) else n for n in names]
            if _is_texts(names):
                return [str(name) for name in names]
    return None


def _values(text: str, source: str) -> list[Any]:
    """Parse one value, or a run of them as in JSON Lines."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        result = dict(pairs)
        if len(result) < len(pairs):
            key = Counter(key for key, _ in pairs).most_common(1)[0][0]
            raise InputError(f"{source} gives {key!r} twice in one object. Keep one.")
        return result

    # Numbers stay as typed: a class may be called 1.10.
    decoder = json.JSONDecoder(
        object_pairs_hook=without_repeats, parse_float=str, parse_int=_Integer
    )
    values, at = [], 0
    while (space := _SPACE.match(text, at)) and space.end() < len(text):
        try:
            value, at = decoder.raw_decode(text, space.end())
        except json.JSONDecodeError as error:
            raise InputError(
                f"{source} is not valid JSON at line {error.lineno}, column {error.colno}: "
                f"{error.msg}. JSON allows no comments and no comma after the last item."
            ) from error
        values.append(value)
    return values


def _entries(value: Any, source: str, keys: Sequence[str]) -> list[Any]:
    """Return a list of records, rows or single values, whatever shape holds them."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    lists = {key: member for key, member in value.items() if isinstance(member, list | dict)}
    for key in _NAME_LISTS:
        if key in lists:
            return _entries(lists[key], source, keys)
    for key in _WRAPPERS:
        if key in lists and len(lists) == 1:
            return _entries(lists[key], source, keys)
    if names := numbered_names(value):
        return names
    if isinstance(value.get("0", value.get("1")), str) and keys[0] == "name":
        raise InputError(
            f"{source} numbers its classes, but not each from 0 to {len(value) - 1} with a name. "
            "Fill the gaps, and remove other keys."
        )
    key_values = [member for key, member in value.items() if heading_key(key) in keys]
    if key_values and len(lists) == len(value):
        # Columns: a list each, or, as pandas writes them, an object each with the same keys.
        columns = [dict(enumerate(c)) if isinstance(c, list) else c for c in lists.values()]
        are_numbered = all(str(row).isdecimal() for row in columns[0])
        if are_numbered and all(column.keys() == columns[0].keys() for column in columns):
            named = dict(zip(value, columns, strict=True))
            return [{key: column[row] for key, column in named.items()} for row in columns[0]]
    # A class may be called `name` or `label`, so one such key does not make a record.
    if key_values and (keys[0] != "name" or "description" in value or len(value) == 1):
        return [value]
    second = "description" if keys[0] == "name" else "class"
    return [_record(keys[0], key, second, member) for key, member in value.items()]


def _record(first: str, key: str, second: str, member: Any) -> dict[str, Any]:
    if isinstance(member, dict):
        return {first: key} | member
    if second == "description" and isinstance(member, str) and member.isdecimal():
        return {first: key, "id": member}
    is_vector = isinstance(member, list) and not all(map(_is_words, member))
    return {first: key, "vector" if is_vector else second: member}


def _flat(record: dict[str, Any]) -> dict[str, str]:
    """Give each member of an inner object, and each number of a vector, a column."""
    flat: dict[str, str] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            inner = _flat(value)
            flat |= {f"{key}.{name}" if name in record else name: inner[name] for name in inner}
        elif isinstance(value, list) and not all(map(_is_words, value)):
            flat |= {f"{key}[{at}]": _text(member) for at, member in enumerate(value)}
        else:
            flat[key] = _text(value)
    return flat


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    # An escape can name half of a surrogate pair, which no file or tokenizer takes.
    return "" if value is None else trim(str(value).encode(errors="replace").decode())


def _is_words(value: Any) -> bool:
    return isinstance(value, str) and not re.fullmatch(r"[-+\d.eE]+", value)


def _is_texts(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, str) for v in value)


def _is_flat(entry: Any) -> bool:
    members = entry.values() if isinstance(entry, dict) else [entry]
    return all(member is None or isinstance(member, str) for member in members)

"""JSON and JSON Lines as tables."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from classgraft import limits
from classgraft.errors import InputError
from classgraft.readers.files import source_name
from classgraft.readers.tables.table import Table, heading_key, trim

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_WRAPPERS = ("classes", "labels", "names", "categories", "data", "rows", "items", "texts")
_START = re.compile(r'\s*(?:\[\s*)?\{\s*"[^\n]*?"\s*:|\s*\[\s*"[^\n"]*"\s*[,\]]')
_SPACE = re.compile(r"\s*")


def from_json(text: str, path: Path, keys: Sequence[str]) -> Table | None:
    """Read a table of inputs. An object is one record, or maps each input to its class."""
    if (whole := parse_json(text, path)) is None:
        return None
    value = unwrapped(whole)
    entries = entries_of(value, keys)
    if entries is None:
        is_record = any(heading_key(key) in keys for key in value)
        entries = [value] if is_record else [{keys[0]: k, "class": v} for k, v in value.items()]
    return from_entries(entries, source_name(path), is_bare=whole in (entries, *entries[:1]))


def parse_json(text: str, path: Path) -> Any:
    """Return the one value, or the list of JSON Lines, or None if the text is not meant as JSON."""
    if path.suffix.lower() not in JSON_SUFFIXES and not _START.match(text[:4096]):
        return None
    source = source_name(path)
    limits.check_table_cells(text.count(","), source)

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(result := dict(pairs)) < len(pairs):
            key = Counter(key for key, _ in pairs).most_common(1)[0][0]
            raise ValueError(f"it gives {key!r} twice in one object")
        return result

    # Decimals stay as typed: a class may be called 1.10.
    decoder = json.JSONDecoder(object_pairs_hook=without_repeats, parse_float=str)
    values, at = [], 0
    try:
        while (space := _SPACE.match(text, at)) and space.end() < len(text):
            value, at = decoder.raw_decode(text, space.end())
            values.append(value)
    except ValueError as error:
        raise InputError(
            f"{source} is not valid JSON: {error}. "
            "JSON allows no comments and no comma after the last item."
        ) from error
    return values[0] if len(values) == 1 and isinstance(values[0], list | dict) else values


def unwrapped(value: Any) -> Any:
    """Return the table that an object holds under a key such as `data`, beside other details."""
    if not isinstance(value, dict):
        return value
    inner = {key: member for key, member in value.items() if isinstance(member, list | dict)}
    for key in filter(inner.__contains__, _WRAPPERS):
        if len(inner) == 1 or any(isinstance(entry, dict) for entry in inner[key]):
            return unwrapped(inner[key])
    return value


def entries_of(value: Any, keys: Sequence[str]) -> list[Any] | None:
    """Return the entries of a list, or the rows of an object that holds columns."""
    if not isinstance(value, dict):
        return value
    are_columns = all(isinstance(member, list | dict) for member in value.values())
    if are_columns and any(heading_key(key) in keys for key in value):
        # A list each, or, as pandas writes them, an object each under the numbers of the rows.
        columns = [dict(enumerate(c)) if isinstance(c, list) else c for c in value.values()]
        rows = columns[0].keys()
        if all(str(row).isdecimal() for row in rows) and all(c.keys() == rows for c in columns):
            return [
                dict(zip(value, (column[row] for column in columns), strict=True))
                for row in sorted(rows, key=float)
            ]
    return None


def from_entries(entries: list[Any], source: str, *, is_bare: bool = False) -> Table:
    """Make a row of each record or single value."""
    limits.check_table_rows(len(entries), limits.TABLE_ROWS, source)
    if any(isinstance(entry, list) for entry in entries):
        raise InputError(f"{source} is a list of lists. Give an object for each row.")
    records = [_flat(entry if isinstance(entry, dict) else {"": entry}) for entry in entries]
    header = tuple(dict.fromkeys(key for record in records for key in record)) or ("",)
    limits.check_table_cells(len(header) * len(records), source)
    rows = [[record.get(key, "") for key in header] for record in records]
    members = (member for entry in entries if isinstance(entry, dict) for member in entry.values())
    is_bare = is_bare and not any(isinstance(member, list | dict) for member in members)
    return Table(source, header, rows, range(1, len(rows) + 1), "entry", "", is_bare)


def is_words(value: Any) -> bool:
    """Whether a value is a text, or a list of texts, and holds no mere number."""
    parts = value if isinstance(value, list) else [value]
    return all(isinstance(part, str) and not re.fullmatch(r"[-+\d.eE]+", part) for part in parts)


def _flat(record: dict[str, Any]) -> dict[str, str]:
    """Give each member of an inner object, and each number of a vector, a column."""
    flat: dict[str, str] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            inner = _flat(value)
            flat |= {f"{key}.{name}" if name in record else name: inner[name] for name in inner}
        elif isinstance(value, list) and not is_words(value):
            flat |= {f"{key}[{at}]": _text(member) for at, member in enumerate(value)}
        else:
            flat[key] = _text(", ".join(value) if isinstance(value, list) else value)
    return flat


def _text(value: Any) -> str:
    # An escape can name half of a surrogate pair, which no file or tokenizer takes.
    return "" if value is None else trim(str(value).encode(errors="replace").decode())

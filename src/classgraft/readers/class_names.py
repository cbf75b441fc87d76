"""A name for each row of a head, from the forms in which libraries and people keep them."""

import ast
import re
import shlex
from collections import Counter
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any

from classgraft import limits
from classgraft.errors import InputError, notify
from classgraft.names import are_placeholders
from classgraft.readers.files import source_name

#: Where configs and checkpoints keep their names, the surest first.
INDEX_MAPS = ("id2label", "idx2label", "idx_to_class", "label2id", "class_to_idx", "class_indices")
_KEYS = (*INDEX_MAPS, "label_names", "class_names", "names", "classes", "labels", "categories")
_YAML = re.compile(rf"(?im)^ *(?:{'|'.join(_KEYS)}):\s+(?:[\[{{]|- |\d+: )")
_PYTHON = re.compile(r"""(?:#.*\n|\s)*(?:\w+ *= *)?[\[({]+\s*(?:u?['"]|\d+\)?[:,] )""")
_PRINTED_TYPE = re.compile(
    r"\b(?:np\.\w+|dict_keys|OrderedDict|array|Index)(?=\()|,\s*dtype=.*(?=\))"
)
_LABEL_MAP_ITEM = re.compile(r"\bitem\s*\{([^{}]*)\}")
# `1: cat`, `1,cat` or `1 cat`, but not `1,5 l` or `1:2 scale`. Then the other way round.
_NUMBERED_LINES = (
    r"(?:[Cc]lass (?=\d+:)|\[(?=\d+\]))?(?P<row>\d{1,7})"
    r"(?:(?P<mark>[:,;.)\]]\s+|[:,;](?!\d)|\t\s*|\s[-–]\s| ?(?:[-=]>|[=|]) ?)|\s+)(?P<name>\S.*)",
    r"(?P<name>.*?\S)(?:(?P<mark>\t| ?[:,;=] |(?<!\d)[:,;=])| )(?P<row>\d{1,7})",
)
_QUOTED = re.compile(r"""(['"])((?:(?!\1).)+)\1,?""")
# A line of settings, markup or code.
_NOT_A_NAME = re.compile(r"[\w.]+ ?= ?\S.*|[a-z_]+:(?: .*)?|- .*|.*</.*|.*[{}],?|['\"].*,")
_PLURAL = re.compile(r"\b(?:people|children|men|women|feet|teeth|mice)\b|(?:ies|e?s|e|y)\b")
_SINGULARS = {"people": "person", "children": "child", "men": "man", "women": "woman"}
_SINGULARS |= {"feet": "foot", "teeth": "tooth", "mice": "mous"}


def ordered_names(value: Any, depth: int = 3) -> list[str] | None:
    """Return the names in row order, or None unless `value` gives each row exactly one.

    `value` is a list, an index map either way round, or settings that hold one under a usual key.
    """
    if not isinstance(value, Mapping):
        return _listed(value)
    members = {str(key).lower(): member for key, member in value.items()}
    # In {"cat": {"id": 0}, "names": {"id": 1}}, the usual key is only a class.
    shapes = {tuple(member) if isinstance(member, Mapping) else () for member in value.values()}
    are_records = len(value) > 1 and [len(shape) for shape in shapes] == [1]
    for key in () if are_records and not str(shapes.pop()[0]).isdecimal() else _KEYS:
        if isinstance(member := members.get(key), Mapping):
            return _numbered(member, keys_are_rows=key.startswith("id"))
        if names := _listed(member):
            return names
    if len(value) > 1 and (names := _numbered(value, keys_are_rows=False)):
        return names
    # By identity, since a file may refer to one mapping any number of times.
    inner = {id(member): member for member in value.values() if isinstance(member, Mapping)}
    inner = inner if depth and len(inner) <= 50 else {}
    found = {tuple(ordered_names(member, depth - 1) or ()) for member in inner.values()} - {()}
    return list(found.pop()) if len(found) == 1 else None


def document_names(text: str, path: Path) -> list[str] | None:
    """Read YAML, a printed Python value, or TensorFlow's label map. Any other text gives None."""
    source, suffix, printed = source_name(path), path.suffix.lower(), _PRINTED_TYPE.sub("", text)
    if suffix == ".pbtxt" or re.match(r"\s*item\s*\{", text):
        parse = _label_map
    elif suffix == ".py" or _PYTHON.match(printed):
        parse, text = _python, printed
    elif suffix in (".yaml", ".yml") or (suffix not in (".csv", ".tsv") and _YAML.search(text)):
        parse = _yaml
    elif suffix in (".xml", ".toml", ".ini", ".cfg", ".js") or text.startswith("<?xml"):
        raise no_names(source)
    else:
        return None
    limits.check_text(text, source)
    try:
        value = parse(text)
    except Exception as error:  # Each parser raises several kinds of its own.
        raise InputError(f"{source} cannot be read: {' '.join(str(error).split())}.") from error
    if names := ordered_names(value):
        return names
    raise no_names(source)


def no_names(source: str) -> InputError:
    return InputError(
        f"{source} does not give each row one class name. Give a list of names in row order, or "
        "a map that numbers them from 0 with no gaps, as text, JSON or YAML."
    )


def line_names(lines: list[str], source: str, first_line: str) -> list[str]:
    """Read a plain list. Drop the numbers of `0 cat`, `1 dog`, but not of `1 star`, `2 stars`."""
    for pattern in _NUMBERED_LINES:
        matches = [match for line in lines if (match := re.fullmatch(pattern, line))]
        if len(matches) == len(lines) > 1 and (names := _unnumbered(matches, source, first_line)):
            return _unquoted(names)
    lines = _unquoted(lines)
    if 2 * sum(bool(_NOT_A_NAME.fullmatch(line)) for line in lines) > len(lines):
        raise InputError(
            f"{source} holds settings or code, and no list of class names that can be read. "
            "If its lines are the names, put 'name' above them."
        )
    return lines


def _unquoted(names: list[str]) -> list[str]:
    """Lines that were cut out of a program's list keep their quotes and commas."""
    quoted = [match[2] for name in names if (match := _QUOTED.fullmatch(name))]
    return quoted if len(quoted) == len(names) else names


def _unnumbered(matches: list[re.Match[str]], source: str, first_line: str) -> list[str] | None:
    rows, first = [int(match["row"]) for match in matches], matches[0]
    by_row = dict(sorted(zip(rows, (match["name"] for match in matches), strict=True)))
    names = _numbered(by_row, keys_are_rows=True) if len(by_row) == len(rows) else None
    if len({match["name"] for match in matches}) == 1:
        return None
    if all(match["mark"] for match in matches):
        if not names and 0 in rows:
            raise no_names(source)
        return names
    # After a mere space, a number may count something, as in `0 people` and `1 person`.
    things = [_PLURAL.sub(lambda m: _SINGULARS.get(m[0], ""), n.lower()) for n in by_row.values()]
    if len(set(things[:2])) == 1 or not (names or 0 in rows):
        return None
    # `0 door quad` and `1 door van` may count too, but not in Teachable Machine's labels.txt.
    word, uses = Counter(thing.partition(" ")[0] for thing in things).most_common(1)[0]
    is_unit = 2 * uses > len(rows) and word in first["name"] and "labels" not in Path(source).name
    # Ten names do not start with each of the numbers up to their count by chance.
    if names and not is_unit and (rows == list(range(len(rows))) or len(rows) >= 10):
        return names
    raise InputError(
        f"{first_line}: the number in {first[0]!r} may be part of the name, or its row. To keep "
        f"the numbers, put 'name' above the list. To number the rows, write "
        f"'{first['row']}: {first['name']}'."
    )


def _listed(values: Any) -> list[str] | None:
    values = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(values, list | tuple) or not values:
        return None
    # Keras pairs each of ImageNet's names with its WordNet id.
    values = [" ".join(value) if _is_synset_pair(value) else value for value in values]
    are_names = all(isinstance(value, str | Real) and str(value).strip() for value in values)
    has_nan = are_names and any(value != value for value in values)
    return [str(value).strip() for value in values] if are_names and not has_nan else None


def _is_synset_pair(value: Any) -> bool:
    is_pair = isinstance(value, list | tuple) and [type(part) for part in value] == [str, str]
    return is_pair and bool(re.fullmatch(r"n\d{8}", value[0]))


def _numbered(mapping: Mapping[Any, Any], *, keys_are_rows: bool) -> list[str] | None:
    """Where names are numbers too, as in {"1": 0, "10": 1}, both sides may pass for the rows."""
    keys, values = list(mapping), list(mapping.values())
    readings: dict[tuple[bool, ...], set[tuple[str, ...]]] = {}
    for rows, members in ((keys, values), (values, keys)):
        numbers = [
            str(row).removesuffix(".0") if isinstance(row, str | Real) else "" for row in rows
        ]
        by_number = dict(zip(numbers, members, strict=True))
        start = int("0" not in by_number)
        wanted = [str(start + row) for row in range(len(rows))]
        names = _listed([by_number.get(number) for number in wanted])
        says_so = keys_are_rows and rows is keys
        if names and (says_so or not start or not _are_damaged_rows(names)):
            # Libraries count from 0, sort folders as text, quote no row, and write rows in order.
            signs = (says_so, start == 0, names == sorted(names))
            rank = (*signs, not isinstance(rows[0], str), numbers == wanted)
            readings.setdefault(rank, set()).add(tuple(names))
    best = readings[max(readings)] if readings else set()
    if len(best) == 1 and {"1", "10"} <= set(keys) and not max(readings)[1]:
        notify(
            "The names are numbered from 1, and were taken in that order. If those numbers name "
            "folders, the model's order may be 1, 10, 11, 2: then list the names in that order."
        )
    return list(best.pop()) if len(best) == 1 else None


def _are_damaged_rows(values: list[str]) -> bool:
    """Whether most values could be rows, but some are not, as in {"1": 0, "2": 1, "3": "n/a"}."""
    rows = set(values) & set(map(str, range(len(values) + 1)))
    return 2 * len(rows) > len(values) and not are_placeholders(values)


def _yaml(text: str) -> Any:
    import yaml

    # This loader builds no objects, and leaves `no` and `007` as typed.
    return yaml.load(text, yaml.BaseLoader)


def _python(text: str) -> Any:
    statements: list[Any] = ast.parse(text.strip()).body
    if len(statements) != 1 or not hasattr(statements[0], "value"):
        raise ValueError("it is not one list or dict, and its code is never run")
    value = ast.literal_eval(statements[0].value)
    if isinstance(value, list) and len(value) == 1:  # NumPy prints no commas.
        return shlex.split(text[text.index("[") + 1 : text.rindex("]")].rstrip(", \n"))
    return value


def _label_map(text: str) -> Any:
    items = []
    for body in _LABEL_MAP_ITEM.findall(text):
        fields = dict(re.findall(r"""(\w+)\s*:\s*(\d+|"[^"\n]*"|'[^'\n]*')""", body))
        items.append((int(fields["id"]), (fields.get("display_name") or fields["name"])[1:-1]))
    is_whole = len(dict(items)) == len(items) == text.count("{")
    return {"id2label": dict(items)} if is_whole else None

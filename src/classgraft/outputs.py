"""Writing files so that each is whole or absent, and so that text in them stays text."""

import csv
import io
import json
import os
import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from classgraft.errors import SaveError

# A spreadsheet runs a CSV cell that starts like this, unless an apostrophe comes first. Text
# that already has apostrophes there gets one more, so that a reader can always drop one.
FORMULA = re.compile(r"'*(?:[=@\t\r]|[+-](?!\d*[.,]?\d*(?:[eE][+-]?\d+)?$))")
SHEET_ROWS = 1_048_576
MANIFEST = "classgraft.json"

_SHEET_COLUMNS, _SHEET_CELL = 16_384, 32_767
# What XML cannot hold, and an underscore that Excel would take for the start of an escape.
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_SUFFIXES = (".csv", ".tsv", ".xlsx", ".json", ".jsonl")
_LIBRARY_FILE = re.compile(r".*(?:config|token|vocab|modules|\.index).*\.json")
_Rows = Iterable[Sequence[Any]]


def check_output(
    path: str | os.PathLike[str], inputs: Iterable[str | os.PathLike[str]] = ()
) -> None:
    """Refuse to write over one of `inputs`, or over a file that a model depends on."""
    target = Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111
    for source in inputs:
        with suppress(OSError, ValueError):  # It is new, or the input is a text.
            if target.is_file() and target.samefile(os.path.expanduser(source)):  # noqa: PTH111
                raise SaveError(f"{path} is also an input. Write to another file.")
    # A link may lead into a model, and a model's file may be a link.
    for file in (target, Path(os.path.realpath(target))):
        if model := _model_with(file):
            raise SaveError(f"{path} is part of the model {model}. Write to another file.")


def beside(graph: Path) -> Path:
    """The folder that holds the state of a model that was saved as an ONNX file."""
    return graph.parent / f"{graph.name}.classgraft"


def _model_with(file: Path) -> Path | None:
    if os.path.isdir(beside(file)):  # noqa: PTH112
        return file
    for folder in file.parents if os.path.isfile(file) else ():  # noqa: PTH113
        name = file.relative_to(folder).as_posix()
        if name in _read_object(folder / MANIFEST).get("files", ()) or file.name == MANIFEST:
            return folder
        is_near = name.count("/") < 2 and _LIBRARY_FILE.fullmatch(file.name)
        if is_near and {"model_type", "architecture"} & set(_read_object(folder / "config.json")):
            return folder
    return None


def _read_object(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}


def seal(file: Path, earlier: Path, mode: int) -> None:
    """Flush a file that is to replace `earlier`, and give it that one's mode, or else `mode`."""
    with file.open("rb+") as opened:
        os.fsync(opened.fileno())
    file.chmod(earlier.stat().st_mode if earlier.is_file() else mode)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty temporary file, which replaces `path` if the block ends without an error."""
    check_output(path)
    target = Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111
    temporary = target.parent / f".{secrets.token_hex(6)}.partial{target.suffix}"
    try:
        if target.exists() and not target.is_file():
            kind = "a folder" if target.is_dir() else "not an ordinary file"
            raise SaveError(f"Cannot write {path}: it is {kind}. Give the name of a file.")
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary.touch(exist_ok=False)
        mode = (target if target.exists() else temporary).stat().st_mode
        temporary.chmod(mode | 0o600)
        yield temporary
        seal(temporary, target, mode)
        temporary.replace(target)
    except OSError as error:
        raise SaveError(
            f"Cannot write {path}: {error.strerror or error}. Nothing there has changed."
        ) from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_table(
    path: str | os.PathLike[str], header: Sequence[str], rows: _Rows, *, delimiter: str = ","
) -> None:
    """Write CSV, TSV, xlsx, JSON or JSON Lines, as the suffix says. None is an empty cell."""
    suffix = check_table_suffix(path)
    plain = ([cell.item() if hasattr(cell, "item") else cell for cell in row] for row in rows)
    with replacing(path) as temporary:
        if suffix == ".xlsx":
            data = _as_workbook(header, plain)
        elif suffix in (".json", ".jsonl"):
            data = _as_json(header, plain, one_per_line=suffix == ".jsonl")
        else:
            data = _as_delimited(header, plain, "\t" if suffix == ".tsv" else delimiter)
        temporary.write_bytes(data)


def check_table_suffix(path: str | os.PathLike[str]) -> str:
    """Return the suffix if `write_table` knows it. Call this before long work."""
    suffix = Path(path).suffix.lower()
    if suffix not in _SUFFIXES:
        raise SaveError(f"Cannot write a table to {path}. End its name in {', '.join(_SUFFIXES)}.")
    return suffix


def _as_delimited(header: Sequence[str], rows: _Rows, delimiter: str) -> bytes:
    def inert(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell

    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=delimiter)
    writer.writerow(map(inert, header))
    writer.writerows(map(inert, row) for row in rows)
    text = buffer.getvalue()
    # Excel shows accents only after a byte-order mark, which plain ASCII is better off without.
    return text.encode("utf-8" if text.isascii() else "utf-8-sig", "backslashreplace")


def _as_json(header: Sequence[str], rows: _Rows, *, one_per_line: bool) -> bytes:
    lines = (json.dumps(dict(zip(header, row, strict=True)), ensure_ascii=False) for row in rows)
    if one_per_line:
        text = "".join(f"{line}\n" for line in lines)
    else:
        text = "[\n" + ",\n".join(lines) + "\n]\n"
    return text.encode("utf-8", "backslashreplace")


def _as_workbook(header: Sequence[str], rows: _Rows) -> bytes:
    from openpyxl import Workbook

    workbook = Workbook()
    sheet = workbook.active
    for line, row in enumerate(chain([header], rows), 1):
        longest = max((len(value) for value in row if isinstance(value, str)), default=0)
        if line > SHEET_ROWS or len(row) > _SHEET_COLUMNS or longest > _SHEET_CELL:
            raise SaveError(
                f"Row {line:,} does not fit in a workbook, which holds {SHEET_ROWS:,} rows, "
                f"{_SHEET_COLUMNS:,} columns and {_SHEET_CELL:,} characters a cell. Write CSV."
            )
        for column, value in enumerate(row, 1):
            if isinstance(value, str):
                text = _NOT_IN_XML.sub(lambda match: f"_x{ord(match.group()):04X}_", value)
                sheet.cell(line, column, text).data_type = "s"  # Never a formula.
            else:
                sheet.cell(line, column, value)
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()

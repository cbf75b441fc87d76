"""Writing files so that each is whole or absent, and so that text in them stays text."""

import csv
import io
import json
import os
import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from classgraft.errors import SaveError

# A spreadsheet runs a CSV cell that starts like this, unless an apostrophe comes first. Text
# that already has apostrophes there gets one more, so that a reader can always drop one.
FORMULA = re.compile(r"'*(?:[=@\t\r]|[+-](?!\d*[.,]?\d*(?:[eE][+-]?\d+)?$))")

_SHEET_ROWS, _SHEET_COLUMNS, _SHEET_CELL = 1_048_576, 16_384, 32_767
_Rows = Iterable[Sequence[Any]]


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty temporary file, which replaces `path` if the block ends without an error."""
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
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.chmod(mode)
        temporary.replace(target)
    except OSError as error:
        raise SaveError(
            f"Cannot write {path}: {error.strerror or error}. Nothing there has changed."
        ) from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_table(path: str | os.PathLike[str], header: Sequence[str], rows: _Rows) -> None:
    """Write CSV, TSV, xlsx, JSON or JSON Lines, as the suffix says. None is an empty cell."""
    write = _WRITERS[check_table_suffix(path)]
    plain = ([cell.item() if hasattr(cell, "item") else cell for cell in row] for row in rows)
    with replacing(path) as temporary:
        write(temporary, header, plain)


def check_table_suffix(path: str | os.PathLike[str]) -> str:
    """Return the suffix if `write_table` knows it. Call this before long work."""
    suffix = Path(path).suffix.lower()
    if suffix not in _WRITERS:
        raise SaveError(f"Cannot write a table to {path}. End its name in {', '.join(_WRITERS)}.")
    return suffix


def _write_delimited(path: Path, header: Sequence[str], rows: _Rows) -> None:
    def inert(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell

    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
    writer.writerow(map(inert, header))
    writer.writerows(map(inert, row) for row in rows)
    text = buffer.getvalue()
    # Excel shows accents only after a byte-order mark, which plain ASCII is better off without.
    path.write_bytes(text.encode("utf-8" if text.isascii() else "utf-8-sig", "backslashreplace"))


def _write_json(path: Path, header: Sequence[str], rows: _Rows) -> None:
    lines = (json.dumps(dict(zip(header, row, strict=True)), ensure_ascii=False) for row in rows)
    if path.suffix.lower() == ".jsonl":
        text = "".join(f"{line}\n" for line in lines)
    else:
        text = "[\n" + ",\n".join(lines) + "\n]\n"
    path.write_bytes(text.encode("utf-8", "backslashreplace"))


def _write_workbook(path: Path, header: Sequence[str], rows: _Rows) -> None:
    import xlsxwriter

    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"in_memory": True, "nan_inf_to_errors": True}) as workbook:
        sheet = workbook.add_worksheet()
        for line, row in enumerate([header, *rows]):
            for column, cell in enumerate(row):
                if isinstance(cell, str):
                    text = cell.encode("utf-8", "backslashreplace").decode()
                    failed = sheet.write_string(line, column, text)
                else:
                    failed = sheet.write(line, column, cell)
                if failed:
                    raise SaveError(
                        f"Row {line + 1:,} does not fit in a workbook, which holds {_SHEET_ROWS:,} "
                        f"rows, {_SHEET_COLUMNS:,} columns and {_SHEET_CELL:,} characters a cell. "
                        "Write a .csv file."
                    )
    path.write_bytes(buffer.getvalue())


_WRITERS = {
    ".csv": _write_delimited,
    ".tsv": _write_delimited,
    ".xlsx": _write_workbook,
    ".json": _write_json,
    ".jsonl": _write_json,
}

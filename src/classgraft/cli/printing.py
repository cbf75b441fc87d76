"""Tables, notes and progress for people, and JSON for programs."""

import io
import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from classgraft.cli import options
from classgraft.progress import Advance

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_WIDEST_COLUMN = 70


def prepare_streams() -> None:
    """Let any name be printed. Windows would write a file or a pipe in its small code page."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def wants_json() -> bool:
    return bool(options.setting("json"))


def print_json(value: Any) -> None:
    click.echo(json.dumps(value))


def plain(text: str) -> str:
    """Spell out control characters, so that a name cannot drive the terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match.group())[1:-1], text)


def say(text: str = "", *, bold: bool = False) -> None:
    """Print for people. With --json, standard output is not theirs."""
    if not wants_json():
        click.secho(plain(text), bold=bold or None)


def note(text: str) -> None:
    click.echo(plain(text), err=True)


def table(header: Sequence[str], rows: Iterable[Sequence[Any]], *, numbers: int = 0) -> None:
    """Print aligned columns, the last `numbers` of them to the right. Nothing is cut off."""
    from rich.cells import cell_len

    lines = [[" ".join(plain(str(cell)).splitlines()) for cell in row] for row in [header, *rows]]
    widths = [min(max(map(cell_len, cells)), _WIDEST_COLUMN) for cells in zip(*lines, strict=True)]

    def padded(cell: str, column: int) -> str:
        padding = " " * (widths[column] - cell_len(cell))
        return padding + cell if column >= len(header) - numbers else cell + padding

    head, *body = ("  ".join(map(padded, line, range(len(header)))).rstrip() for line in lines)
    say(head, bold=True)
    if body:
        say("\n".join(body))


@contextmanager
def progress_bar(title: str, total: int) -> Iterator[Advance]:
    if not total or not sys.stderr.isatty():
        yield lambda count: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total)
        yield lambda count: bar.advance(task, count)

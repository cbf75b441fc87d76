"""The model card of a saved folder."""

import html
import re
from collections.abc import Sequence

from classgraft.backends.base import Backend
from classgraft.evidence.catalog import Catalog
from classgraft.evidence.lineage import origin
from classgraft.results.explanation import Explanation


def model_card(
    backend: Backend, catalog: Catalog, explanations: Sequence[Explanation], folder_name: str
) -> str:
    lines = [
        f"# {_text(backend.origin)}, extended",
        "",
        f"The base model has {len(backend.classes):,} classes. "
        f"classgraft added {len(explanations):,}, which come last.",
    ]
    if explanations:
        lines += [
            "",
            "| Added class | Formula | Method | Examples | Reliability |",
            "|---" * 5 + "|",
        ]
        lines += [
            f"| {_text(e.name)} | {_text(e.formula)} | {e.method} | {e.examples} "
            f"| {'' if e.reliability is None else format(e.reliability, '.2f')} |"
            for e in explanations
        ]
        lines += ["", "Reliability runs from 0 to 1. It ranks classes, and is not an accuracy."]
    lines += _edits(catalog)
    if backend.backbone:
        lines += ["", f"Preprocessing: {_text(backend.backbone.preprocessing)}."]
    code = backend.loading_code(re.sub(r"[^\w. -]", "_", folder_name)).strip()
    lines += [
        "",
        "## Loading",
        "",
        f"```python\n{code}\n```",
        "",
        "`classgraft.json` and `classgraft.safetensors` let classgraft explain and refine the "
        "added classes. They hold the features of examples, and neither examples nor their paths.",
    ]
    return "\n".join(lines) + "\n"


def _edits(catalog: Catalog) -> list[str]:
    """A table of the rows that a server would not find as it did."""
    places, lines = {row: place for place, row in enumerate(catalog.served)}, []
    for row, entry in enumerate(catalog.entries):
        now, base = places.get(row), row if row < catalog.n_known else None
        has_moved = {base, entry.was_at} - {None, now}
        if has_moved or entry.former or entry.parent is not None:
            story = "split" if catalog.heirs(row) else "retired"
            story = story if entry.retired else origin(catalog, entry.name)
            indices = ("" if index is None else str(index) for index in (base, entry.was_at, now))
            lines.append(f"| {_text(entry.name)} | {_text(story)} | {' | '.join(indices)} |")
    header = "| Class | Origin | Index in the base model | Old index | New index |"
    about = "The old index is from before the last edit that moved any output."
    return ["", "## Edited classes", "", about, "", header, "|---" * 5 + "|", *lines] * bool(lines)


def _text(text: str) -> str:
    """Keep a user's words from being read as Markdown or HTML."""
    return re.sub(r"([\\`*|\[\]]|\b_|_\b)", r"\\\1", html.escape(" ".join(text.split()), False))

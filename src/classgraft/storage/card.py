"""The model card of a saved folder."""

import html
import re
from collections.abc import Sequence

from classgraft.backends.base import Backend
from classgraft.results.explanation import Explanation


def model_card(backend: Backend, explanations: Sequence[Explanation], folder_name: str) -> str:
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
            f"| {e.reliability:.2f} |"
            for e in explanations
        ]
        lines += ["", "Reliability runs from 0 to 1. It ranks classes, and is not an accuracy."]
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


def _text(text: str) -> str:
    """Keep a user's words from being read as Markdown or HTML."""
    return re.sub(r"([\\`*|\[\]]|\b_|_\b)", r"\\\1", html.escape(" ".join(text.split()), False))

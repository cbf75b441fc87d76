"""Whole commands, from the start of the process."""

import sys

from benchmarks.speed.measuring import CLASSGRAFT, RESNET, Bench, Run, launched, table
from classgraft import cache

_TWO_MODELS = f"""
import timm, transformers
timm.create_model("hf-hub:{RESNET}", pretrained=True)
transformers.AutoModel.from_pretrained("google/siglip2-base-patch16-224")
transformers.AutoTokenizer.from_pretrained("google/siglip2-base-patch16-224")
"""


def startup(bench: Bench) -> None:
    commands = {
        'python -c "import numpy"': [sys.executable, "-c", "import numpy"],
        "classgraft --help": [*CLASSGRAFT, "--help"],
        "classgraft explain": [*CLASSGRAFT, "explain", bench.saved_model, "pagoda"],
    }
    runs = {f"`{name}`": launched(*command, repeats=7) for name, command in commands.items()}
    _compare("Starting up", runs)


def first_add(bench: Bench) -> None:
    """Both models are downloaded already, and classgraft's cache is empty."""
    command = [*CLASSGRAFT, "add", RESNET, "--class", "pagoda", "-o", bench.scratch / "first"]
    bare = launched(sys.executable, "-c", _TWO_MODELS, repeats=2)
    cache.clear()
    runs = {"A script that loads the two models": bare, "The first `add`": launched(*command)}
    _compare("The first `add`", runs | {"The same again": launched(*command)})


def _compare(title: str, runs: dict[str, Run]) -> None:
    base = next(iter(runs.values())).seconds
    rows = ([name, f"{r.seconds:.2f}", f"{r.seconds / base:.1f}x"] for name, r in runs.items())
    table(title, ["Command", "Seconds", "Times the first row"], rows)

"""Extend a small member of every timm family and every transformers classifier.

Each model has random weights. It gains a class, is saved, and is loaded by its own library alone.
Its known logits must be the original's, and all its logits must be classgraft's.

    python -m benchmarks.sweep [timm|image|text]... [--only NAME...]
"""

import argparse
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

import classgraft as cg
from benchmarks import sweep_models
from benchmarks.sweep_models import CLASSES, Subject

EXTENDED, REFUSED, WRONG, UNBUILT = "extended", "refused", "wrong", "does not build"
GROUPS: dict[str, tuple[Callable[[], list[str]], Callable[[str], Subject]]] = {
    "timm": (sweep_models.timm_families, sweep_models.timm_subject),
    "image": (sweep_models.image_types, sweep_models.image_subject),
    "text": (sweep_models.text_types, sweep_models.text_subject),
}


@dataclass(frozen=True)
class Outcome:
    verdict: str
    detail: str = ""


def try_model(group: str, name: str) -> Outcome:
    """A model that its own library cannot build or run is not classgraft's to extend."""
    torch.manual_seed(0)
    try:
        subject = GROUPS[group][1](name)
    except Exception as error:
        return Outcome(UNBUILT, _first_line(error))
    try:
        return _extend(subject)
    except cg.ClassgraftError as error:
        return Outcome(REFUSED, str(error))
    except Exception as error:
        return Outcome(WRONG, _first_line(error))


def _extend(subject: Subject) -> Outcome:
    vectors = np.random.default_rng(0).random((len(CLASSES) + 1, 8))
    known = dict(zip(CLASSES, vectors, strict=False))
    model = cg.load(
        subject.model, classes=CLASSES, knowledge=known, preprocess=subject.preprocess, cache=False
    ).add({"added": vectors[-1]})
    with tempfile.TemporaryDirectory() as folder:
        model.save(folder)
        reloaded, names = subject.reload(folder)
        logits = subject.logits(reloaded)
    tolerance = 1e-3 * np.abs(logits).max()
    if names != [*CLASSES, "added"]:
        return Outcome(WRONG, f"the saved names are {names}")
    if not np.allclose(logits[:, :-1], subject.expected, 0, tolerance / 100):
        return Outcome(WRONG, "the known logits changed")
    if not np.allclose(logits, model.scores(subject.inputs), 0, tolerance):
        return Outcome(WRONG, "classgraft's logits are not the saved model's")
    return Outcome(EXTENDED, subject.name)


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:160]}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=list(GROUPS))
    parser.add_argument("--only", nargs="+", help="families or model types")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for group in arguments.groups:
        counts: Counter[str] = Counter()
        for name in GROUPS[group][0]():
            if arguments.only is None or name in arguments.only:
                outcome = try_model(group, name)
                counts[outcome.verdict] += 1
                print(f"{group}\t{name}\t{outcome.verdict}\t{outcome.detail}", flush=True)
        print(f"{group}: {dict(counts)}", flush=True)


if __name__ == "__main__":
    main()

"""Signs, in labelled images, that a model is run with the wrong preprocessing."""

from pathlib import PurePath

import numpy as np

from classgraft.backends.base import Backend
from classgraft.backends.families import SUFFIXES
from classgraft.backends.options import Options
from classgraft.backends.preprocessing.steps import IMAGENET_MEAN, IMAGENET_STD
from classgraft.classifier.scoring import Scorer
from classgraft.core.head import Array
from classgraft.errors import notify
from classgraft.features.embedder import Inputs
from classgraft.readers.images import open_image
from classgraft.results.evaluation import Evaluation

_USUAL = {
    "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225": Options(
        mean=IMAGENET_MEAN, std=IMAGENET_STD
    ),
    **{f"--pixel-range {span}": Options(pixel_range=span) for span in ("0,1", "-1,1", "0,255")},
}
#: How many wrong answers are tried again, and how many right ones. Less gain may be their luck.
_TRIED, _LEAST_GAIN = 24, 0.1


def note_poor_fit(backend: Backend, labels: Array, answers: Array, n_known: int) -> None:
    """Warn where an image model's `answers` among known classes are nearer chance than right."""
    right = (answers == labels)[labels < n_known]
    backbone = backend.backbone
    # A head that `fit` made, or CLIP's, came with the preprocessing that it is run with.
    if backend.family == "head" or not backbone or backbone.modality != "image":
        return
    if not backend.head.multi_label and len(right) >= 20 and right.mean() < (1 + 1 / n_known) / 2:
        notify(
            f"The known classes get only {right.mean():.0%} of their {len(right):,} inputs right, "
            "even with no added class. The preprocessing may be wrong, or the order of the names. "
            f"It is now: {backbone.preprocessing}. See --image-size, --crop, --mean and --std."
        )


def note_better_pixels(backend: Backend, scorer: Scorer, inputs: Inputs, found: Evaluation) -> None:
    """Try the usual normalisations on a model that came as one file, whose own may be a guess."""
    backbone, known = backend.backbone, np.flatnonzero(found.labels < found.n_known)
    if not (backbone and (steps := backbone.image_preprocessing) and isinstance(inputs, list)):
        return
    is_file = PurePath(backend.origin).suffix.lower() in SUFFIXES
    if not is_file or backend.head.multi_label or len(steps.mean) != 3 or len(known) < 20:
        return
    items, is_right = {item.name: item for item in inputs}, found.contest.best_known == found.labels

    def right_with(options: Options, places: Array) -> float:
        """Estimate the share of known inputs that are among `places`, and are answered rightly."""
        tried, other = places[:: -(-len(places) // _TRIED)], options.applied(steps)
        pixels = np.concatenate([other([open_image(items[found.inputs[n]].value)]) for n in tried])
        logits = scorer.logits_of(backbone.run(backbone.prepare(pixels)))
        answers = scorer.outputs.pooled(logits, False)[:, : found.n_known].argmax(axis=1)
        return np.mean(answers == found.labels[tried]) * len(places) / len(known)

    wrong, right = known[~is_right[known]], known[is_right[known]]
    now, better = len(right) / len(known), {}
    for flags, options in _USUAL.items() if now < 1 - _LEAST_GAIN else ():
        if options.applied(steps) != steps and (mended := right_with(options, wrong)) > _LEAST_GAIN:
            better[flags] = mended + (right_with(options, right) if len(right) else 0)
    if better and better[flags := max(better, key=better.__getitem__)] > now + _LEAST_GAIN:
        notify(
            f"The preprocessing may be wrong. The known classes get {now:.0%} of their inputs "
            f"right, and about {better[flags]:.0%} with {flags}. Open {backend.origin} with that."
        )

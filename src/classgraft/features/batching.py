"""Grouping inputs into the batches that a backbone runs best."""

from collections.abc import Sequence

import numpy as np

from classgraft.features.runner import Runner

_IMAGES, _TOKENS, _GPU_FACTOR = 4, 768, 8
_TEXTS_MEASURED_AT_ONCE = 256


def image_batches(count: int, on_gpu: bool) -> list[Sequence[int]]:
    size = _IMAGES * (_GPU_FACTOR if on_gpu else 1)
    return [range(start, min(start + size, count)) for start in range(0, count, size)]


def text_batches(runner: Runner, texts: Sequence[str], on_gpu: bool) -> list[Sequence[int]]:
    """Return indices into `texts`, grouped by length so that little is spent on padding."""
    budget = _TOKENS * (_GPU_FACTOR if on_gpu else 1)
    lengths = _lengths(runner, texts)
    batches: list[list[int]] = []
    for index in np.argsort(lengths, kind="stable")[::-1].tolist():
        if batches:
            longest = lengths[batches[-1][0]]
            padded = longest * (len(batches[-1]) + 1)
            is_wasteful = padded > budget / 4 and lengths[index] < 0.9 * longest
            if padded <= budget and not is_wasteful:
                batches[-1].append(index)
                continue
        batches.append([index])
    return list(batches)


def _lengths(runner: Runner, texts: Sequence[str]) -> list[int]:
    lengths: list[int] = []
    for start in range(0, len(texts), _TEXTS_MEASURED_AT_ONCE):
        part = texts[start : start + _TEXTS_MEASURED_AT_ONCE]
        mask = runner.prepare(part).get("attention_mask")
        lengths += [len(text) // 4 + 2 for text in part] if mask is None else mask.sum(1).tolist()
    return lengths

"""Matching a model's rows with class names."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from classgraft.backends.options import Options
from classgraft.core.head import Array, Head
from classgraft.errors import InputError, ModelError
from classgraft.names import are_placeholders


def named(
    head: Head, options: Options, own: Sequence[str] | None, origin: str
) -> tuple[Head, tuple[str, ...]]:
    """Return the head with a name per row: the user's names, or else the model's own.

    One logit for two classes becomes two rows with the same odds. The files of a saved model
    are taken as they are, since its classes were named before it was saved.
    """
    if options.saved is not None:
        return head, tuple(options.classes or own or ())
    given, binary = options.classes, len(head) == 1
    if given is None:
        fits = own is not None and len(own) in ({1, 2} if binary else {len(head)})
        if own is None or not fits or are_placeholders(own):
            wanted = "two names, the negative class first" if binary else f"{len(head)} names"
            raise ModelError(
                f"{origin} does not name its classes. Give {wanted}, in the order of its outputs, "
                "with --names FILE or classes=[...]."
            )
        given = own
    if binary and len(given) == 2:
        weights = np.concatenate([-head.weights, head.weights]) / 2
        bias = np.concatenate([-head.bias, head.bias]) / 2
        head = replace(head, weights=weights, bias=bias, multi_label=False)
    if len(given) != len(head):
        raise InputError(
            f"Got {len(given)} class names for the {len(head)} rows of {origin}. "
            "Pass one name per row, in the order of its outputs."
        )
    if len(head) == 1 and not head.multi_label:
        raise ModelError(
            f"{origin} has one output. If that is the logit of two classes, give both names, "
            "the negative class first, with --names FILE or classes=[...]."
        )
    return head, tuple(given)


def row_labels(own: Array, head: Head, classes: Sequence[str]) -> Array:
    """Return a label per row of `head`, for a model that predicts labels such as its `own`.

    Code that expects numbers goes on getting them: a class keeps its number, merged classes
    take the first of theirs, and added ones take numbers that no class has had.
    """
    if own.dtype.kind in "OU":
        return np.array(classes, own.dtype.kind)
    numbers = own if head.own_rows is None else own[list(head.own_rows)]
    if added := len(head) - len(numbers):
        numbers = np.r_[numbers, own.max() + 1 + np.arange(added)]
    first = dict(zip(reversed(classes), numbers[::-1], strict=True))
    return np.array([first[name] for name in classes], numbers.dtype)

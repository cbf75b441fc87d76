"""Matching a model's rows with class names."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from classgraft.core.head import Head
from classgraft.errors import InputError, ModelError
from classgraft.names import are_placeholders

#: Stands for the names where a caller has them already, as for a saved model.
ANY_NAMES: Sequence[str] = ["any"]


def named(
    head: Head, given: Sequence[str] | None, own: Sequence[str] | None, origin: str
) -> tuple[Head, tuple[str, ...]]:
    """Return the head with a name per row: the user's names, or else the model's own.

    One logit for two classes becomes two rows with the same odds.
    """
    if given is ANY_NAMES:
        return head, ()
    binary = len(head) == 1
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

"""The default method. docs/method.md explains it."""

from classgraft.core.auto.first import (
    blend_words,
    fit_head,
    graft,
    learn_from_teacher,
    learn_pool,
    shortlist,
)

__all__ = ["blend_words", "fit_head", "graft", "learn_from_teacher", "learn_pool", "shortlist"]

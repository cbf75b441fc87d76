"""The default method. docs/method.md explains it."""

from classgraft.core.auto.fitting import fit_head
from classgraft.core.auto.grafting import graft
from classgraft.core.auto.pool import learn_pool
from classgraft.core.auto.prior import blend_words
from classgraft.core.auto.teacher import learn_from_teacher, shortlist

__all__ = ["blend_words", "fit_head", "graft", "learn_from_teacher", "learn_pool", "shortlist"]

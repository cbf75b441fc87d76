"""The default method. docs/method.md explains it."""

from classgraft.core.auto.first import learn_from_teacher, learn_pool, shortlist
from classgraft.core.auto.fitting import fit_head
from classgraft.core.auto.grafting import graft
from classgraft.core.auto.prior import blend_words

__all__ = ["blend_words", "fit_head", "graft", "learn_from_teacher", "learn_pool", "shortlist"]

"""The method as published: Burghouts et al., "Synthesizing Classifiers from Prior Knowledge"."""

from classgraft.core.paper.fine_tuning import PAPER_RATE, fine_tune
from classgraft.core.paper.mapping import DEFAULT_ALPHA, sparse_mix
from classgraft.core.paper.softmax import fit_softmax

__all__ = ["DEFAULT_ALPHA", "PAPER_RATE", "fine_tune", "fit_softmax", "sparse_mix"]

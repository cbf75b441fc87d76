"""An explanation shows a formula only where the formula explains the row."""

import numpy as np
import pytest

from classgraft.core.head import Head
from classgraft.results.explanation import Explanation, decompose


@pytest.mark.parametrize(("beyond", "is_mix"), [(0, True), (1, True), (50, False)])
def test_terms_that_carry_next_to_nothing_are_not_shown(beyond, is_mix):
    known, mix = Head(np.eye(3, 4), np.zeros(3)), np.array([1.0, 0.5, 0.0])
    parts = decompose(np.append(mix, beyond), mix, known)
    names = ["horse", "tiger", "bus"]
    explanation = Explanation("zebra", mix, names, *parts, 0.5, False, "auto", 0, 0, None)
    for shown in (repr(explanation), explanation._repr_html_()):
        assert ("horse" in shown) == is_mix
        assert ("Known classes carry 0%" in shown) != is_mix
    assert explanation.terms == [("horse", 1.0), ("tiger", 0.5)]

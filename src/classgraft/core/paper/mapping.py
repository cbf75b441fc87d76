"""The mapping from known to new classes (section 3.3)."""

import numpy as np

from classgraft.core.head import Array, unit
from classgraft.core.lasso import lasso

DEFAULT_ALPHA = 1e-5


def sparse_mix(
    known_vectors: Array, new_vectors: Array, alpha: float, *, positive: bool = False
) -> Array:
    """Return the mix (n_new, n_known) that writes each new vector as a sum of known ones.

    This is scikit-learn's `Lasso`, which the experiments used, rather than equation 4: it has an
    intercept and divides by the vectors' length. Alpha means nothing unless they are unit length.
    """
    known, new = (unit(vectors.astype(np.float64)) for vectors in (known_vectors, new_vectors))
    return lasso(known, new, alpha, positive=positive)

"""The Lasso of every new class at once, on the Gram matrix that they share.

Once a mix's terms and their signs are known, its weights solve one small linear system. So the
solver looks for those signs. Block pivoting (Judice and Pires 1994) finds them in about ten
rounds, but may go in circles. The few classes that it leaves go to Lawson and Hanson's active
set method, which is slower and always descends. Long mixes would take many costly rounds, so there
some steps of ADMM (Boyd et al. 2011, section 6.4) guess the signs first.
"""

from functools import cache, cached_property

import numpy as np
from threadpoolctl import ThreadpoolController

from classgraft.core.head import Array
from classgraft.errors import InputError, notify

_GAP = 1e-3  # of the objective
_TERMS_PER_ROUND = 30
_PIVOT_ROUNDS = 40
_DESCENT_ROUNDS = 1000
_CLASSES_PER_BLOCK = 256
_LARGEST_GRAM = 4096
_GUESS_STEPS, _RELAXATION, _NARROW = 28, 1.8, 256


def lasso(known: Array, new: Array, alpha: float, *, positive: bool = False) -> Array:
    """Return the mix (new, known) of `known` (known, k) that rebuilds each row of `new` (new, k).

    The objective is scikit-learn's: the squared error over 2k, with an intercept, plus `alpha`
    times the sum of magnitudes. Of identical known vectors, the first takes the weight.
    """
    if not 0 < alpha < np.inf:
        raise InputError(f"alpha is {alpha}. Give a positive number, such as 1e-5.")
    new = _centred(new, np.float64)
    penalty = float(alpha) * known.shape[1]
    rough_known = _centred(known, np.float32)
    distinct = _first_of_each(rough_known)
    rough = _Problem(rough_known[distinct], penalty, positive)
    mix = np.zeros((len(new), len(known)))
    unsolved = 0
    for start in range(0, len(new), _CLASSES_PER_BLOCK):
        block = slice(start, start + _CLASSES_PER_BLOCK)
        found, solved = _pivot(rough, new[block].astype(np.float32))
        found = found.astype(np.float64)
        if not solved.all():
            fine = _Problem(_centred(known[distinct], np.float64), penalty, positive)
            found[~solved], left = _descend(fine, new[block][~solved], found[~solved])
            unsolved += left
        mix[block, distinct] = found
    if unsolved:
        notify(
            f"The Lasso did not converge for {unsolved} of {len(new)} classes at alpha {alpha}. "
            "Raise alpha."
        )
    return mix


@cache
def _blas() -> ThreadpoolController:
    """Many small systems solve several times faster on one thread than on a pool of them."""
    return ThreadpoolController().select(user_api="blas")


def _centred(vectors: Array, dtype: type) -> Array:
    means = vectors.mean(axis=1, keepdims=True, dtype=np.float64)
    return np.subtract(vectors, means, out=np.empty(vectors.shape, dtype))


def _first_of_each(vectors: Array) -> Array:
    first = {vectors[row].tobytes(): row for row in reversed(range(len(vectors)))}
    return np.array(sorted(first.values()), int)


class _Problem:
    """Half the squared error plus `penalty` times the sum of magnitudes, in `known`'s dtype.

    A known class's pull is the product of its vector and the residual. At the answer it equals
    the penalty in size for every term, and is no larger for any other class.
    """

    def __init__(self, known: Array, penalty: float, positive: bool) -> None:
        from scipy.linalg import get_lapack_funcs

        self.known, self.penalty, self.positive = known, penalty, positive
        self._posv = get_lapack_funcs("posv", (known,))
        self.rounding = float(np.finfo(known.dtype).eps)
        # Keeps the system solvable where terms depend on each other.
        self.damping = 64 * self.rounding * float(np.einsum("ij,ij->i", known, known).max())

    @cached_property
    def gram(self) -> Array | None:
        return self.known @ self.known.T if len(self.known) <= _LARGEST_GRAM else None

    def solve(self, system: Array, right: Array) -> Array:
        """Return the damped solution of a Gram `system`, which is overwritten."""
        system.ravel()[:: len(right) + 1] += self.damping
        _, solution, failed = self._posv(system.T, right, 1, 1)
        return np.zeros_like(right) if failed else solution

    def fit_terms(self, members: Array, right: Array) -> tuple[Array, Array]:
        """Solve each row of `right` on its `members`. Returns the mix and the pull it cancels."""
        mix, gram = np.zeros_like(right), self.gram
        cancelled = np.zeros_like(right)
        with _blas().limit(limits=1):
            for row in np.flatnonzero(members.any(axis=1)).tolist():
                terms = members[row].nonzero()[0]
                rows = (self.known if gram is None else gram).take(terms, 0)
                system = rows @ rows.T if gram is None else rows.take(terms, 1)
                weights = self.solve(system, right[row].take(terms))
                mix[row].put(terms, weights)
                if gram is not None:
                    np.dot(weights, rows, cancelled[row])
        return mix, (mix @ self.known @ self.known.T if gram is None else cancelled)

    def joining(self, mix: Array, pull: Array) -> Array:
        """Return a mask of the classes outside each mix that pull hardest, if too hard."""
        strength = (pull if self.positive else np.abs(pull)) * (mix == 0)
        # More terms than dimensions cannot be independent, so approach that number slowly.
        room = (self.known.shape[1] - np.count_nonzero(mix, axis=1)) // 3
        count = np.clip(room, 1, min(_TERMS_PER_ROUND, mix.shape[1]))
        cut = np.sort(strength, axis=1)[np.arange(len(mix)), -count]
        return strength >= np.maximum(cut, self.penalty * (1 + self.rounding**0.5))[:, None]

    def solved(self, mix: Array, new: Array, tolerance: float) -> Array:
        """Return whether each duality gap is within `tolerance` of its objective."""
        residual = new - mix @ self.known
        pull = residual @ self.known.T
        hardest = (pull if self.positive else np.abs(pull)).max(axis=1)
        scale = self.penalty / np.maximum(hardest, self.penalty)
        error = np.einsum("ij,ij->i", residual, residual) / 2
        objective = error + self.penalty * np.abs(mix).sum(axis=1)
        dual = scale * np.einsum("ij,ij->i", residual, new) - scale**2 * error
        return objective - dual <= tolerance * objective


def _guess(problem: _Problem, new: Array) -> Array:
    """A mix with nearly the right terms. It is empty where pivoting alone is quicker."""
    from scipy.linalg import solve_triangular

    known, width = problem.known, new.shape[1]
    point = np.zeros((len(new), len(known)), known.dtype)
    if problem.positive or problem.gram is None or not _NARROW <= width <= len(known) / 2:
        return point
    stiffness = 1.5 * problem.penalty**0.5 + problem.damping * len(known)
    root = np.linalg.cholesky(known.T @ known + stiffness * np.eye(width, dtype=known.dtype))
    with _blas().limit(limits=1):
        known, new = (solve_triangular(root, each.T, lower=True).T for each in (known, new))
    cut = problem.penalty / stiffness
    for _ in range(_GUESS_STEPS):
        dual = point.clip(-cut, cut)
        point += _RELAXATION * ((new - (point - 2 * dual) @ known) @ known.T - dual)
    mix = point - point.clip(-cut, cut)
    # With nearly as many terms as dimensions, pivoting would go in circles.
    return mix * (np.count_nonzero(mix, axis=1) < 0.9 * width)[:, None]


def _pivot(problem: _Problem, new: Array) -> tuple[Array, Array]:
    """Drop every term whose sign flipped, add the hardest pulls, solve, and repeat."""
    first_pull = new @ problem.known.T
    mix, live = _guess(problem, new), np.arange(len(new))
    signs = np.sign(mix)
    for _ in range(_PIVOT_ROUNDS):
        # The damping draws towards the last weights, so it leaves no bias once they settle.
        chosen = signs[live]
        excess = first_pull[live] - problem.penalty * chosen + problem.damping * mix[live]
        weights, cancelled = problem.fit_terms(chosen != 0, excess)
        pull = first_pull[live] - cancelled
        flipped, joining = weights * chosen < 0, problem.joining(weights, pull)
        mix[live] = weights
        signs[live] = chosen * ~flipped + np.sign(pull) * (joining & (chosen == 0))
        if not len(live := live[(flipped | joining).any(axis=1)]):
            break
    mix[mix * signs <= 0] = 0
    solved = problem.solved(mix, new, _GAP)
    solved[live] = False
    return mix, solved


def _descend(problem: _Problem, new: Array, mix: Array) -> tuple[Array, int]:
    """Improve `mix` until its duality gaps close. Also returns how many stayed open."""
    live = np.arange(len(new))
    for _ in range(_DESCENT_ROUNDS):
        pull = (new[live] - mix[live] @ problem.known) @ problem.known.T
        signs = np.sign(mix[live]) + np.sign(pull) * problem.joining(mix[live], pull)
        with _blas().limit(limits=1):
            for row, chosen in zip(live, signs, strict=True):
                _settle(problem, new[row], mix[row], chosen)
        live = live[~problem.solved(mix[live], new[live], _GAP**2)]
        if not len(live):
            return mix, 0
    return mix, int((~problem.solved(mix[live], new[live], _GAP)).sum())


def _settle(problem: _Problem, vector: Array, weights: Array, signs: Array) -> None:
    """Move `weights` to the best that keep `signs`, dropping terms as they reach zero."""
    while len(terms := np.flatnonzero(signs)):
        vectors, current = problem.known[terms], weights[terms]
        pull = vectors @ (vector - current @ vectors)
        change = problem.solve(vectors @ vectors.T, pull - problem.penalty * signs[terms])
        crossing = np.flatnonzero((current + change) * signs[terms] < 0)
        if not len(crossing):
            weights[terms] += change
            return
        reach = -current[crossing] / change[crossing]
        weights[terms] += reach.min() * change
        dropped = terms[crossing[reach == reach.min()]]
        weights[dropped] = signs[dropped] = 0

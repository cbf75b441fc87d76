"""A set of labelled features, in which an input stands once however often it is given."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from classgraft.core.evidence import Examples
from classgraft.core.head import Array, Transform, unit
from classgraft.features import Embedded

KEY_BYTES = 16


@dataclass(frozen=True, eq=False)
class Marks:
    """Says of each input that it is of a class or, where `wrong`, that it is not.

    `features` is (n, features), before any transform. `keys` (n, KEY_BYTES) digests each
    input's content. `labels` and `wrong` are (n,).
    """

    features: Array
    keys: Array
    labels: Array
    wrong: Array

    def __len__(self) -> int:
        return len(self.labels)

    @classmethod
    def none(cls, width: int) -> "Marks":
        return cls(
            np.empty((0, width), np.float32),
            np.empty((0, KEY_BYTES), np.uint8),
            np.empty(0, np.int64),
            np.empty(0, bool),
        )

    def take(self, rows: Array) -> "Marks":
        return Marks(self.features[rows], self.keys[rows], self.labels[rows], self.wrong[rows])

    def examples(self, transform: Transform, *, wrong: bool = False) -> Examples:
        chosen = self.wrong == wrong
        return Examples(transform(self.features[chosen]), self.labels[chosen])

    def joined(self, *later: "Marks") -> "Marks":
        columns = zip(*(vars(marks).values() for marks in (self, *later)), strict=True)
        return Marks(*map(np.concatenate, columns))

    def near(self, given: "Marks", tolerance: float) -> Array:
        """Whether each mark may be on one of the `given` inputs. `identities` then decides."""
        reach = 2 * (tolerance + 1e-6) * np.linalg.norm(given.features, axis=1).max(initial=0)
        # A few features rule out nearly all, and reading them all would take longer than the rest.
        ours, theirs = (_shadows(marks.features[:, :64]) for marks in (self, given))
        if len(self) * len(given) < 2**18:  # Importing SciPy would take far longer.
            apart = np.abs(ours[:, None] - theirs).max(axis=2).min(axis=1, initial=np.inf)
        else:
            from scipy.spatial import KDTree

            apart = KDTree(theirs).query(ours, p=np.inf)[0]
        return (apart <= reach) | (places(self.keys, given.keys) >= 0)

    def updated(self, later: "Marks", tolerance: float, *, exclusive: bool = True) -> "Marks":
        """Add `later` marks. Each replaces the earlier ones that it repeats or contradicts.

        Where classes are `exclusive`, an input's new class contradicts its old one.
        """
        both, is_near = self.joined(later), self.near(later, tolerance)
        open_rows = np.flatnonzero(np.r_[is_near, np.ones(len(later), bool)])
        label_of: dict[int, int] = {}
        standing: dict[tuple[int, int], int] = {}
        inputs = identities(both.features[open_rows], both.keys[open_rows], tolerance).tolist()
        for row, item in zip(open_rows.tolist(), inputs, strict=True):
            label = int(both.labels[row])
            if item in label_of and (not both.wrong[row] or label_of[item] == label):
                del standing[item, label_of.pop(item)]
            if exclusive and not both.wrong[row]:
                label_of[item] = label
            standing[item, label] = row
        rows = np.r_[np.flatnonzero(~is_near), np.fromiter(standing.values(), np.int64)]
        # One order, whatever the order of arrival, keeps even the rounding of sums the same.
        return both.take(rows[np.lexsort((both.labels[rows], *both.keys[rows].T))])


def matching(held: Array, held_keys: Array, given: Marks, tolerance: float) -> tuple[Array, Array]:
    """Return which of the `held` features are among those `given`, and which of those are held."""
    features, keys = np.concatenate([held, given.features]), np.concatenate([held_keys, given.keys])
    old, new = np.split(identities(features, keys, tolerance), [len(held)])
    return np.isin(old, new), np.isin(new, old)


def places(keys: Array, among: Array) -> Array:
    """Where each of `keys` stands `among` other keys, or -1."""
    place_of = {key.tobytes(): place for place, key in enumerate(among)}
    return np.array([place_of.get(key.tobytes(), -1) for key in keys], np.int64)


def identities(features: Array, keys: Array, tolerance: float) -> Array:
    """Number the inputs, so that rows of one input share a number.

    Rows are one input if their keys agree, or if their features differ by at most `tolerance`
    of their length: a picture comes with one key as a file, and with another as a PIL image.
    """
    _, first, numbers = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    if tolerance == 0:
        return numbers
    distinct = features[first]
    # Rows that are close have close shadows, so sorting on a shadow spares comparing all pairs.
    shadows = _shadows(distinct)
    order = np.argsort(shadows[:, 0])
    shadows, reach = shadows[order], tolerance * np.linalg.norm(distinct, axis=1)[order]
    starts = np.searchsorted(shadows[:, 0], shadows[:, 0] - reach)
    merged = np.arange(len(distinct))
    for place in np.flatnonzero(starts < np.arange(len(starts))):
        window = slice(starts[place], place)
        near = np.abs(shadows[window] - shadows[place]).max(axis=1) <= reach[place]
        for other in order[window][near]:
            if np.linalg.norm(distinct[other] - distinct[order[place]]) <= reach[place]:
                merged[order[place]] = merged[other]
                break
    return merged[numbers]


def _shadows(features: Array) -> Array:
    probes = unit(np.random.default_rng(0).standard_normal((4, features.shape[1])))
    return features @ probes.T.astype(features.dtype)


def digests(features: Array) -> Array:
    """Keys (n, KEY_BYTES) for bare feature rows, which are their own content."""
    # Adding zero turns -0.0 into 0.0.
    rows = (hashlib.sha256((row.astype(np.float32) + 0).tobytes()).digest() for row in features)
    return as_keys(rows)


def salted(digests: Array, salt: bytes) -> Array:
    hashes = (hashlib.blake2b(row.tobytes(), digest_size=KEY_BYTES, key=salt) for row in digests)
    return as_keys(each.digest() for each in hashes)


def as_keys(hashes: Iterable[bytes]) -> Array:
    return np.frombuffer(b"".join(h[:KEY_BYTES] for h in hashes), np.uint8).reshape(-1, KEY_BYTES)


def key_bytes(embedded: Embedded, rows: Iterable[int] | None = None) -> Array:
    """The digests of all inputs or of `rows`, (n, KEY_BYTES). A bare row is its own content."""
    rows = range(len(embedded)) if rows is None else rows
    pairs = ((embedded.keys[row], embedded.features[row]) for row in rows)
    return as_keys(bytes.fromhex(key) if key else bytes(digests(row[None])) for key, row in pairs)

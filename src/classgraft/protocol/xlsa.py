"""The zero-shot benchmark format of Xian et al. 2018: `res101.mat` beside `att_splits.mat`."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from classgraft.core.evidence import Examples
from classgraft.core.head import Array
from classgraft.errors import InputError

FEATURES_FILE, SPLITS_FILE = "res101.mat", "att_splits.mat"
SPLITS = ("trainval_loc", "test_seen_loc", "test_unseen_loc")


@dataclass(frozen=True, eq=False)
class Benchmark:
    """Classes are numbered from 0, known ones first. `knowledge` is (classes, k)."""

    classes: tuple[str, ...]
    n_known: int
    knowledge: Array
    train: Examples
    test_known: Examples
    test_new: Examples


def read_benchmark(
    folder: str | PathLike[str], features: str | PathLike[str] | None = None
) -> Benchmark:
    """Read a benchmark folder. `features` is another file to use in place of its `res101.mat`."""
    splits = _MatFile(Path(folder) / SPLITS_FILE, ("att", "allclasses_names", *SPLITS))
    images = _MatFile(Path(features or Path(folder) / FEATURES_FILE), ("features", "labels"))
    names = splits.names("allclasses_names")
    knowledge = splits.columns("att", len(names), "class name")
    labels = images.positions("labels", len(names), "classes")
    vectors = images.columns("features", len(labels), "label")
    what = f"images of {images.path.name}"
    train, test_known, test_new = (splits.positions(name, len(labels), what) for name in SPLITS)

    known, new = np.unique(labels[train]), np.unique(labels[test_new])
    for misplaced, problem in (
        (np.intersect1d(known, new), "is in both trainval_loc and test_unseen_loc"),
        (np.setdiff1d(labels[test_known], known), "is in test_seen_loc but not in trainval_loc"),
    ):
        if len(misplaced):
            raise InputError(
                f"The class {names[misplaced[0]]!r} {problem}. Check that the labels in "
                f"{images.path} follow the benchmark's order of images and of allclasses_names."
            )
    order = np.concatenate([known, new])
    numbers = np.zeros(len(names), np.int64)
    numbers[order] = np.arange(len(order))
    return Benchmark(
        tuple(names[index] for index in order),
        len(known),
        knowledge[order],
        *(Examples(vectors[rows], numbers[labels[rows]]) for rows in (train, test_known, test_new)),
    )


class _MatFile:
    def __init__(self, path: Path, fields: tuple[str, ...]) -> None:
        from scipy.io import loadmat

        if not path.is_file():
            raise InputError(
                f"There is no file {path}. A benchmark folder holds {SPLITS_FILE} and "
                f"{FEATURES_FILE}."
            )
        self.path = path
        try:
            self.fields = loadmat(path, variable_names=fields)
        except Exception as error:  # SciPy has no one type for a damaged file.
            raise InputError(
                f"Cannot read {path} ({error}). It must be a whole MAT file, version 7 or older."
            ) from error
        if missing := [name for name in fields if name not in self.fields]:
            raise InputError(f"{path} lacks {', '.join(missing)}. It needs {', '.join(fields)}.")

    def names(self, field: str) -> list[str]:
        """Read a cell array of strings, or the padded matrix that `savemat` makes of a list."""
        cells = [np.ravel(cell) for cell in np.ravel(self.fields[field])]
        if not all(cell.dtype.kind == "U" and len(cell) == 1 for cell in cells):
            raise self._error(field, "must hold one string per class")
        return [str(cell[0]).rstrip() for cell in cells]

    def columns(self, field: str, count: int, owner: str) -> Array:
        """Read a (k, count) matrix as (count, k)."""
        matrix = self._numbers(field)
        if matrix.ndim != 2 or matrix.shape[1] != count:
            raise self._error(field, f"is {matrix.shape}. It needs a column per {owner}: {count}")
        return matrix.T.astype(np.float32)

    def positions(self, field: str, count: int, what: str) -> Array:
        """Read numbers that count from 1, and return them counted from 0."""
        numbers = self._numbers(field).ravel().astype(np.float64)
        wrong = numbers[(numbers < 1) | (numbers > count) | (numbers % 1 != 0)]
        if len(wrong):
            raise self._error(field, f"holds {wrong[0]:.10g}. The {what} count from 1 to {count}")
        return numbers.astype(np.int64) - 1

    def _numbers(self, field: str) -> Array:
        values = np.asarray(self.fields[field])
        if values.dtype.kind not in "buif" or not values.size or not np.isfinite(values).all():
            raise self._error(field, "must be a dense array of finite numbers, and not empty")
        return values

    def _error(self, field: str, problem: str) -> InputError:
        return InputError(f"In {self.path}, {field} {problem}.")

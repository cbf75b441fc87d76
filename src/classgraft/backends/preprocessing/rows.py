"""Inputs that are rows of numbers."""

from typing import Any

import numpy as np

from classgraft.backends.preprocessing.base import Batch, Preprocessor
from classgraft.errors import InputError


class Rows(Preprocessor):
    """For a model that reads rows of numbers. A table's `columns` are matched by name."""

    row_width: int

    def __init__(
        self,
        width: int,
        columns: list[str] | None = None,
        name: str = "rows",
        dtype: Any = np.float32,
    ) -> None:
        self.row_width, self.columns, self.name, self.dtype = width, columns, name, dtype
        self.description = f"none: inputs are rows of {width} numbers"

    def __call__(self, inputs: Any) -> Batch:
        try:
            if self.columns and hasattr(inputs, "columns"):
                inputs = inputs[self.columns]
            rows = np.asarray(
                inputs.toarray() if hasattr(inputs, "toarray") else inputs, self.dtype
            )
            if rows.ndim > 2 or rows.shape[-1] != self.row_width:
                raise ValueError(f"got the shape {rows.shape}")
        except (TypeError, ValueError, KeyError) as error:
            raise InputError(
                f"This model reads rows of {self.row_width} numbers: {error}"
            ) from error
        return {self.name: np.atleast_2d(rows)}

    def probe(self) -> Batch:
        return self(np.random.default_rng(0).standard_normal((2, self.row_width)))

    def to_json(self) -> dict[str, Any]:
        return {"rows": self.row_width, "columns": self.columns}


class Columns(Rows):
    """For a model with an input for each column of a table, of the dtype that `kinds` gives it."""

    def __init__(self, kinds: dict[str, Any]) -> None:
        super().__init__(len(kinds), list(kinds), dtype=object)
        self.kinds = kinds
        self.description = f"none: inputs are tables with the columns {', '.join(kinds)}"

    def __call__(self, inputs: Any) -> Batch:
        columns = np.hsplit(super().__call__(inputs)[self.name], self.row_width)
        try:
            return {
                name: values.astype(str if kind.hasobject else kind)
                for (name, kind), values in zip(self.kinds.items(), columns, strict=True)
            }
        except (TypeError, ValueError) as error:
            raise InputError(f"A column of numbers holds something else: {error}") from error

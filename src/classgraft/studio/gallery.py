"""Embedded inputs that a classifier, and any made from it, can rank again and again.

Known rows never change, so their logits are summed up once per input. After that a ranking costs
one pass over the features, for only those added rows that differ from the last time.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from classgraft.classifier.model import Classifier
from classgraft.core import accuracy, selection
from classgraft.core.decision import Contest
from classgraft.core.head import Array, Transform
from classgraft.core.sampling import shuffle_keys
from classgraft.evidence.marks import KEY_BYTES, key_bytes
from classgraft.features import Embedded
from classgraft.studio.revising import marks_on

_SUMMARY = np.dtype(
    [("best", np.int32), ("peak", "f4"), ("mean", "f4"), ("total", "f4"), ("lot", "f8")]
)


@dataclass(frozen=True, eq=False)
class Standings:
    """How the inputs of a gallery fare under one classifier. `added` is logits (added, inputs)."""

    model: Classifier
    known: Array
    added: Array

    def log_odds(self, name: str) -> Array:
        """What `Classifier.search` ranks an added class by, (inputs,)."""
        logits, catalog = np.vstack([self.added, self.known["total"]]).T, self.model.catalog
        member = catalog.served[-len(self.added) :].index(
            catalog.n_known + catalog.find_added(name)
        )
        return accuracy.log_odds(logits, member, self.model.head.multi_label)

    @cached_property
    def contest(self) -> Contest:
        """Its classes are numbered as in `Catalog.rows_of`."""
        centres = None if self.model.head.has_bias else self.known["mean"]
        logits = np.vstack([self.known["peak"], self.added]).T
        return self.model.scorer.outputs.contest(logits, centres, self.known["best"])

    @property
    def spread(self) -> float:
        """How far the best known logit typically stands above the mean one."""
        return float(np.mean(self.known["peak"] - self.known["mean"])) if len(self.known) else 0.0


class Gallery:
    """Room for `capacity` inputs, which are numbered by row as they come. Copies share a row.

    `rows` has the row of the input at each position, or -1.
    One thread may `extend` it while one other reads: a row counts only once it is whole.
    """

    def __init__(self, model: Classifier, capacity: int) -> None:
        self._model = model
        self._known = model.known_head
        self._served = list(model.head.own_rows or ())
        self._transform = model.state.transform
        shape = (capacity, self._known.width)
        self._features = np.empty(shape, np.float32)
        untouched = self._transform == Transform()
        self._transformed = self._features if untouched else np.empty(shape, np.float32)
        self._summary = np.empty(capacity, _SUMMARY)
        self._positions = np.empty(capacity, np.int64)
        self._digests = np.empty((capacity, KEY_BYTES), np.uint8)
        self._rows: dict[bytes, int] = {}
        self._salted: dict[bytes, dict[bytes, int]] = {}
        self._products: dict[bytes, Array] = {}
        self._size = 0
        self.rows = np.full(capacity, -1)

    def __len__(self) -> int:
        return self._size

    def embedding(self, inputs: Any) -> Iterator[Embedded]:
        """Run the backbone, and yield chunks to `extend` the gallery with."""
        return self._model.embed_each(inputs)

    def extend(self, chunk: Embedded) -> None:
        if not len(chunk):
            return
        digests = key_bytes(chunk)
        fresh: dict[bytes, int] = {}
        for place, digest in enumerate(map(bytes, digests)):
            if digest not in self._rows:
                fresh.setdefault(digest, place)
        places = list(fresh.values())
        rows = slice(self._size, self._size + len(fresh))
        self._features[rows] = chunk.features[places]
        self._transformed[rows] = self._transform(self._features[rows])
        self._positions[rows], self._digests[rows] = chunk.positions[places], digests[places]

        logits = self._known.logits(self._transformed[rows])
        summary = self._summary[rows]
        summary["mean"], summary["lot"] = logits.mean(axis=1), shuffle_keys(self._features[rows])
        # The floor stands in where every known row is retired.
        logits = np.c_[logits[:, self._served], np.full(len(logits), np.float32(-1e30))]
        summary["best"], summary["peak"] = logits.argmax(axis=1), (peak := logits.max(axis=1))
        summary["total"] = peak + np.log(np.exp(logits - peak[:, None]).sum(axis=1))
        self._rows.update(zip(fresh, range(rows.start, rows.stop), strict=True))
        self.rows[chunk.positions] = [self._rows[bytes(digest)] for digest in digests]
        self._size = rows.stop

    def key(self, row: int) -> str:
        """A name for an input's content, the same from one day to the next."""
        return self._digests[row].tobytes().hex()

    def find(self, key: str) -> int | None:
        try:
            return self._rows.get(bytes.fromhex(key))
        except ValueError:
            return None

    def position(self, row: int) -> int:
        """Where an input stood among those that were embedded."""
        return int(self._positions[row])

    def standings(self, model: Classifier) -> Standings:
        size, n_known = self._size, len(self._served)
        weights = {row.tobytes(): row for row in model.weights[n_known:]}
        products = {key: self._products.get(key, np.empty(0, np.float32)) for key in weights}
        # Rows that were scored equally far catch up in one pass.
        for start in {len(product) for product in products.values()} - {size}:
            behind = [key for key, product in products.items() if len(product) == start]
            rows = np.array([weights[key] for key in behind], np.float32)
            # Blocks that fit the processor's cache are a third faster than one product.
            blocks = np.array_split(self._transformed[start:size], (size - start) // 400 + 1)
            for key, part in zip(behind, np.vstack([b @ rows.T for b in blocks]).T, strict=True):
                products[key] = np.concatenate([products[key], part])
        self._products = products
        added = np.array([products[row.tobytes()] for row in model.weights[n_known:]])
        return Standings(model, self._summary[:size], added + model.bias[n_known:, None])

    def marked(self, model: Classifier, name: str) -> dict[int, bool]:
        """The rows that `model` has a mark on for a class, and whether each is of the class."""
        marks, row = model.state.marks, model.catalog.index.find(name)
        # An example of one class is thereby not of any other.
        about = (marks.labels == row) | ~marks.wrong
        verdicts = (marks.labels == row) & ~marks.wrong
        # A model knows inputs by salted keys, which are made once for each.
        row_of, size = self._salted.setdefault(model.state.salt, {}), self._size
        keys = model.state.salted(self._digests[len(row_of) : size])
        row_of.update(zip(map(bytes, keys), range(len(row_of), size), strict=True))
        rows = (row_of.get(bytes(key), size) for key in marks.keys[about])
        pairs = zip(rows, verdicts[about].tolist(), strict=True)
        return {row: verdict for row, verdict in pairs if row < size}

    def next_to_mark(
        self, model: Classifier, name: str, odds: Array, count: int, skipped: Iterable[int] = ()
    ) -> Array:
        """The unmarked rows that would teach a class most. `odds` is its `log_odds`."""
        marked = [row for row in self.marked(model, name) if row < len(odds)]
        marks = model.state.marks
        has_example = np.isin(marks.labels[~marks.wrong], model.catalog.find(name)).any()
        # Only an example shows where the border is, so until then the best match comes first.
        rows = selection.shortlist(-np.abs(odds) if has_example else odds, [*marked, *skipped])
        # The same picture in another file has another key, and is marked all the same.
        told = marks_on(model, self.take(rows))
        rows = rows[np.array([name not in m and not any(m.values()) for m in told], bool)]
        features = self._transformed
        return rows[selection.most_instructive(features[rows], features[marked], count)]

    def sample(self) -> Embedded:
        """The inputs that `even_sample` would choose for a survey."""
        lots = self._summary["lot"][: self._size]
        return self.take(selection.best(-lots, self._model.state.survey_size))

    def take(self, rows: Array) -> Embedded:
        """These inputs, in the form that a classifier accepts."""
        keys = [self.key(row) for row in rows]
        positions, fingerprint = self._positions[rows], self._model.embedder.fingerprint
        return Embedded(self._features[rows], keys, keys, [], positions, fingerprint)

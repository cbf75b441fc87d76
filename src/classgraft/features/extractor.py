"""The stream from inputs to features: look each up, and run what is left on a pool of threads."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from operator import length_hint
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from classgraft import cache
from classgraft.backends.base import Backbone
from classgraft.backends.preprocessing.images import ImagePreprocessing
from classgraft.core.head import Array
from classgraft.errors import InputError
from classgraft.features.batching import image_batches, text_batches
from classgraft.features.close_calls import Logits, Shortcut
from classgraft.features.content import Content, is_reduced
from classgraft.features.embedded import Embedded
from classgraft.features.runner import Engine, Runner, cores

if TYPE_CHECKING:
    from classgraft.readers.inputs import Item

Progress: TypeAlias = Callable[[int], None]

PRECISIONS = ("auto", "exact")
# Inputs looked up together, and how many of them first go to timing the library.
_WINDOW = {"image": 128, "text": 4096}
_FIRST_WINDOW = {"image": 8, "text": 128}
_WINDOW_VALUES = 2**24  # TF-IDF features may be 100,000 wide.


class _Row(NamedTuple):
    """Features, and the way that they were computed, which is part of their key in the cache."""

    vector: Array
    way: str


#: By digest. None stands for an image that did not open.
_Found: TypeAlias = dict[str, _Row | None]


@dataclass
class _Window:
    """A run of inputs, each with its content or the reason that it cannot be read."""

    start: int
    items: list["Item"]
    contents: list[Content | str]
    found: _Found = field(default_factory=dict)
    work: list[Future[_Found]] = field(default_factory=list)

    @property
    def distinct(self) -> dict[str, Content]:
        return {content.key: content for content in self.contents if isinstance(content, Content)}


class Extractor:
    """Runs a backbone over inputs. It is cheap to build, and threads may share it."""

    def __init__(self, backbone: Backbone, *, cache: bool = True, precision: str = "auto") -> None:
        if precision not in PRECISIONS:
            raise InputError(f"There is no precision {precision!r}. Choose auto or exact.")
        self.backbone, self.cache, self.precision = backbone, cache, precision
        self.runner = Runner(backbone, precision != "exact")
        #: How many features an input has, once that is known.
        self.width = 0
        self.shortcuts = {"reduced": Shortcut(), "bfloat16": Shortcut()}

    def stream(
        self,
        items: Iterable["Item"],
        *,
        progress: Progress | None = None,
        steady: bool = False,
        logits: Logits | None = None,
    ) -> Iterator[Embedded]:
        """Yield features in order. Each chunk covers a run of `items`, as rows or as failures.

        `progress` gets each count of newly finished items. With `steady`, features do not
        depend on the size of the job or on the cache, beyond float32 rounding. Otherwise, given
        the head's `logits`, close calls are computed again without any shortcut, and only then
        may bfloat16 serve for the rest.
        """
        pool = ThreadPoolExecutor(cores() + 1, "classgraft")
        try:
            job = _Job(self, pool, progress or (lambda count: None), None if steady else logits)
            yield from job.stream(items)
        finally:
            pool.shutdown(cancel_futures=True)


class _Job:
    def __init__(
        self,
        extractor: Extractor,
        pool: ThreadPoolExecutor,
        progress: Progress,
        logits: Logits | None,
    ) -> None:
        self.extractor, self.backbone, self.runner = extractor, extractor.backbone, extractor.runner
        self.cache, self.is_exact = extractor.cache, extractor.precision == "exact"
        self.pool, self.progress, self.logits = pool, progress, logits
        self.steps = None if self.is_exact else self.backbone.image_preprocessing
        self.ways = ["exact"] if self.is_exact else ["float32", "reduced"]
        if logits and not self.is_exact:
            self.ways.append("bfloat16")
        self.expected = 0
        self.earlier: _Found = {}

    def stream(self, items: Iterable["Item"]) -> Iterator[Embedded]:
        total, remaining = length_hint(items), iter(items)
        seen = missed = 0
        last: _Window | None = None
        waiting: list[_Window] = []
        while run := list(islice(remaining, self._window_size(last))):
            window = _Window(seen, run, [_identify(item) for item in run])
            under_way = last.distinct if last else {}
            wanted = [c for key, c in window.distinct.items() if key not in under_way]
            missing = self._look_up(wanted, self.ways, window.found)
            seen, missed, last = seen + len(run), missed + len(missing), window
            self.expected = max(missed, missed * total // seen)
            window.work = self._submit(missing, is_check=False)
            waiting.append(window)
            # The pool works on one window while the one before it is collected.
            while len(waiting) > (1 if self.runner.is_settled and self.extractor.width else 0):
                yield self._collect(waiting.pop(0))
        for window in waiting:
            yield self._collect(window)

    def _window_size(self, last: _Window | None) -> int:
        modality, width = self.backbone.modality, self.extractor.width
        if not width or (not self.runner.is_settled and last and last.work):
            return _FIRST_WINDOW[modality]
        return min(max(_WINDOW[modality], 8 * cores()), _WINDOW_VALUES // width + 1)

    def _key(self, digest: str, way: str) -> str:
        return f"{self.backbone.fingerprint}/{way}/{digest}"

    def _look_up(self, wanted: list[Content], ways: Sequence[str], found: _Found) -> list[Content]:
        """Put what the cache has into `found`, and return the rest."""
        for way in ways if self.cache else ():
            vectors = cache.get_vectors([self._key(content.key, way) for content in wanted])
            pairs = list(zip(wanted, vectors, strict=True))
            found.update({c.key: _Row(vector, way) for c, vector in pairs if vector is not None})
            wanted = [content for content, vector in pairs if vector is None]
        return wanted

    def _submit(self, contents: list[Content], *, is_check: bool) -> list[Future[_Found]]:
        if not contents:
            return []
        engine = self.runner.engine(
            max(self.expected, len(contents)),
            lambda: list(_open(contents[:4], self.steps).values()),
            steady=is_check or not self.logits,
        )
        if self.backbone.modality == "text":
            texts = list(_open(contents, None).values())
            batches = text_batches(self.backbone, texts, engine.on_gpu)
        elif is_check:  # They are few and slow to decode, so each gets a thread.
            batches = [[index] for index in range(len(contents))]
        else:
            batches = image_batches(len(contents), engine.on_gpu)
        groups = ([contents[index] for index in batch] for batch in batches)
        return [self.pool.submit(self._run, engine, group, is_check) for group in groups]

    def _run(self, engine: Engine, contents: Sequence[Content], is_check: bool) -> _Found:
        found: _Found = dict.fromkeys(content.key for content in contents)
        if opened := _open(contents, None if is_check else self.steps):
            vectors = engine.run(list(opened.values()))
            for (key, value), vector in zip(opened.items(), vectors, strict=True):
                way = "exact" if self.is_exact else "checked" if is_check else engine.precision
                found[key] = _Row(
                    vector, "reduced" if way == "float32" and is_reduced(value) else way
                )
        return found

    def _finished(self, future: Future[_Found]) -> _Found:
        found = future.result()
        if self.cache and (rows := {key: row for key, row in found.items() if row}):
            keys = [self._key(key, row.way) for key, row in rows.items()]
            cache.put_vectors(keys, [row.vector for row in rows.values()])
        return found

    def _collect(self, window: _Window) -> Embedded:
        reported = 0
        for found in map(self._finished, window.work):
            window.found |= found
            self.progress(len(found))
            reported += len(found)
        self.progress(len(window.items) - reported)
        for way in self.extractor.shortcuts:
            self._check_close_calls(window, way)
        window.found = {
            key: window.found.get(key, self.earlier.get(key)) for key in window.distinct
        }
        self.earlier = window.found
        vectors, names, keys, positions, failures = [], [], [], [], []
        for position, (item, content) in enumerate(zip(window.items, window.contents, strict=True)):
            if isinstance(content, str):
                failures.append((item.name, content))
            elif row := window.found[content.key]:
                vectors.append(row.vector)
                names.append(item.name)
                keys.append(content.key)
                positions.append(window.start + position)
            else:
                failures.append((item.name, _reason(content)))
        features = np.array(vectors, np.float32) if vectors else np.zeros((0, 0), np.float32)
        self.extractor.width = features.shape[1] or self.extractor.width
        fingerprint = self.backbone.fingerprint
        return Embedded(features, names, keys, failures, np.array(positions, int), fingerprint)

    def _check_close_calls(self, window: _Window, way: str) -> None:
        rough = _vectors(window.found, way)
        if not rough or not self.logits:
            return
        contents = window.distinct
        self._look_up([contents[key] for key in rough], ["checked"], window.found)
        shortcut, checked = self.extractor.shortcuts[way], _vectors(window.found, "checked")
        for keys in shortcut.close_calls(rough, checked, self.logits):
            close = [contents[key] for key in keys]
            for found in map(self._finished, self._submit(close, is_check=True)):
                window.found |= found
                checked |= _vectors(found, "checked")


def _vectors(found: _Found, way: str) -> dict[str, Array]:
    return {key: row.vector for key, row in found.items() if row and row.way == way}


def _identify(item: "Item") -> Content | str:
    try:
        return Content.of(item)
    except InputError as error:
        return str(error)


def _open(contents: Sequence[Content], steps: ImagePreprocessing | None) -> dict[str, Any]:
    opened = {}
    for content in contents:
        with suppress(InputError):
            opened[content.key] = content.open(steps)
    return opened


def _reason(content: Content) -> str:
    """Copies of a broken file fail together, and each needs a message with its own name."""
    try:
        content.open(None)
    except InputError as error:
        return str(error)
    return f"{content.item.name} could not be read at first. Try again."

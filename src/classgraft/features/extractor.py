"""The stream from inputs to features: look each up, and run what is left on a pool of threads."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from operator import length_hint
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from classgraft import cache
from classgraft.backends.base import Backbone
from classgraft.backends.preprocessing.images import ImagePreprocessing
from classgraft.core.head import Array
from classgraft.errors import InputError
from classgraft.features.batching import image_batches, text_batches
from classgraft.features.content import Content, is_reduced
from classgraft.features.embedded import Embedded
from classgraft.features.openvino.runner import GraphRunner
from classgraft.features.runner import Engine, Runner, cores
from classgraft.progress import Advance
from classgraft.readers.inputs import Item

# Inputs looked up together, and how many of them first go to timing the library.
_WINDOW = {"image": 128, "text": 4096}
_FIRST_WINDOW = {"image": 8, "text": 128}
_WINDOW_VALUES = 2**24  # TF-IDF features may be 100,000 wide.

#: Features by the digest of their input.
Vectors: TypeAlias = dict[str, Array]


@dataclass(frozen=True, eq=False)
class RoughChunk:
    """Features of which some took a shortcut, with the means to get those without it.

    `shortcuts` holds the features that took each. `cached` gives the exact features of those
    digests that have some already, and `exact` computes them, while the stream is open.
    """

    embedded: Embedded
    shortcuts: Mapping[str, Vectors] = field(default_factory=dict)
    cached: Callable[[Iterable[str]], Vectors] = lambda keys: {}
    exact: Callable[[Iterable[str]], Vectors] = lambda keys: {}


class _Grade(NamedTuple):
    """The shortcuts that are allowed. `way` names the features that took none, in the cache."""

    way: str
    shortcuts: tuple[str, ...] = ()


_ROUGH = _Grade("float32", ("reduced", "bfloat16"))
_STEADY = _Grade("float32", ("reduced",))
_WHOLE = _Grade("float32")
_EXACT = _Grade("checked")
_LIBRARY = _Grade("exact")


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
    items: list[Item]
    contents: list[Content | str]
    found: _Found = field(default_factory=dict)
    work: list[Future[_Found]] = field(default_factory=list)

    @property
    def distinct(self) -> dict[str, Content]:
        return {content.key: content for content in self.contents if isinstance(content, Content)}


class Extractor:
    """Runs a backbone over inputs. It is cheap to build, and threads may share it."""

    def __init__(self, backbone: Backbone, *, cache: bool = True, precision: str = "auto") -> None:
        if precision not in ("auto", "exact"):
            raise InputError(f"There is no precision {precision!r}. Choose auto or exact.")
        self.backbone, self.cache, self.is_exact = backbone, cache, precision == "exact"
        self.runner = Runner(backbone) if self.is_exact else GraphRunner(backbone)
        #: How many features an input has, once that is known.
        self.width = 0

    def chunks(
        self,
        items: Iterable[Item],
        *,
        rough: bool = False,
        whole: bool = False,
        advance: Advance = lambda count: None,
    ) -> Iterator[RoughChunk]:
        """Yield features in order. Each chunk covers a run of `items`, as rows or as failures.

        Unless `rough` allows bfloat16, features do not depend on the size of the job or on the
        cache, beyond float32 rounding. With `whole` they take no shortcut at all. `advance` gets
        each count of newly finished items.
        """
        grade = _LIBRARY if self.is_exact else _WHOLE if whole else _ROUGH if rough else _STEADY
        pool = ThreadPoolExecutor(cores() + 1, "classgraft")
        try:
            yield from _Job(self, pool, advance).stream(items, grade)
        finally:
            pool.shutdown(cancel_futures=True)


class _Job:
    def __init__(self, extractor: Extractor, pool: ThreadPoolExecutor, advance: Advance) -> None:
        self.extractor, self.backbone, self.runner = extractor, extractor.backbone, extractor.runner
        self.pool, self.advance = pool, advance
        self.expected = 0
        self.earlier: _Found = {}

    def stream(self, items: Iterable[Item], grade: _Grade) -> Iterator[RoughChunk]:
        total, remaining = length_hint(items), iter(items)
        seen = missed = 0
        last: _Window | None = None
        waiting: list[_Window] = []
        while run := list(islice(remaining, self._window_size(last))):
            window = _Window(seen, run, [_identify(item) for item in run])
            under_way = last.distinct if last else {}
            wanted = {key: c for key, c in window.distinct.items() if key not in under_way}
            window.found = self._look_up(wanted, grade)
            missing = [content for key, content in wanted.items() if key not in window.found]
            seen, missed, last = seen + len(run), missed + len(missing), window
            self.expected = max(missed, missed * total // seen)
            window.work = self._submit(missing, grade)
            waiting.append(window)
            # The pool works on one window while the one before it is collected.
            while len(waiting) > (1 if self.runner.is_settled and self.extractor.width else 0):
                yield self._collect(waiting.pop(0), grade)
        for window in waiting:
            yield self._collect(window, grade)

    def _window_size(self, last: _Window | None) -> int:
        modality, width = self.backbone.modality, self.extractor.width
        if not width or (not self.runner.is_settled and last and last.work):
            return _FIRST_WINDOW[modality]
        return min(max(_WINDOW[modality], 8 * cores()), _WINDOW_VALUES // width + 1)

    def _key(self, digest: str, way: str) -> str:
        return f"{self.backbone.fingerprint}/{way}/{digest}"

    def _look_up(self, keys: Iterable[str], grade: _Grade) -> _Found:
        found: _Found = {}
        for way in (grade.way, *grade.shortcuts) if self.extractor.cache else ():
            keys = [key for key in keys if key not in found]
            pairs = zip(keys, cache.get_vectors([self._key(key, way) for key in keys]), strict=True)
            found |= {key: _Row(vector, way) for key, vector in pairs if vector is not None}
        return found

    def _steps(self, grade: _Grade) -> ImagePreprocessing | None:
        return self.backbone.image_preprocessing if "reduced" in grade.shortcuts else None

    def _submit(self, contents: list[Content], grade: _Grade) -> list[Future[_Found]]:
        if not contents:
            return []
        engine = self.runner.engine(
            max(self.expected, len(contents)),
            lambda: list(_open(contents[:4], self._steps(grade)).values()),
            rough="bfloat16" in grade.shortcuts,
        )
        if self.backbone.modality == "text":
            texts = list(_open(contents, None).values())
            batches = text_batches(self.runner, texts, engine.on_gpu)
        # Close calls are slow to decode, and a few batches would leave a graph's cores idle.
        elif grade is _EXACT or (engine.is_graph and len(contents) < 16 * cores()):
            batches = [[index] for index in range(len(contents))]
        else:
            batches = image_batches(len(contents), engine.on_gpu)
        groups = ([contents[index] for index in batch] for batch in batches)
        return [self.pool.submit(self._run, engine, group, grade) for group in groups]

    def _run(self, engine: Engine, contents: Sequence[Content], grade: _Grade) -> _Found:
        found: _Found = dict.fromkeys(content.key for content in contents)
        if opened := _open(contents, self._steps(grade)):
            vectors = engine.run(list(opened.values()))
            for (key, value), vector in zip(opened.items(), vectors, strict=True):
                way = "reduced" if grade.shortcuts and is_reduced(value) else grade.way
                found[key] = _Row(vector, "bfloat16" if engine.is_rough else way)
        return found

    def _finished(self, future: Future[_Found]) -> _Found:
        found = future.result()
        if self.extractor.cache and (rows := {key: row for key, row in found.items() if row}):
            keys = [self._key(key, row.way) for key, row in rows.items()]
            cache.put_vectors(keys, [row.vector for row in rows.values()])
        return found

    def _collect(self, window: _Window, grade: _Grade) -> RoughChunk:
        reported, contents = 0, window.distinct
        for done in map(self._finished, window.work):
            window.found |= done
            self.advance(len(done))
            reported += len(done)
        self.advance(len(window.items) - reported)
        found = {key: window.found.get(key, self.earlier.get(key)) for key in contents}
        self.earlier = found
        embedded = _embedded(window, found, self.backbone.fingerprint)
        self.extractor.width = embedded.features.shape[1] or self.extractor.width
        shortcuts = {way: _vectors(found, way) for way in grade.shortcuts}
        return RoughChunk(embedded, shortcuts, self._cached, partial(self._exact, contents))

    def _cached(self, keys: Iterable[str]) -> Vectors:
        return _vectors(self._look_up(keys, _EXACT), _EXACT.way)

    def _exact(self, contents: Mapping[str, Content], keys: Iterable[str]) -> Vectors:
        work = self._submit([contents[key] for key in keys], _EXACT)
        found = {key: row for done in map(self._finished, work) for key, row in done.items()}
        return _vectors(found, _EXACT.way)


def _embedded(window: _Window, found: _Found, fingerprint: str) -> Embedded:
    vectors, names, keys, positions, failures = [], [], [], [], []
    for position, (item, content) in enumerate(zip(window.items, window.contents, strict=True)):
        if isinstance(content, str):
            failures.append((item.name, content))
        elif row := found[content.key]:
            vectors.append(row.vector)
            names.append(item.name)
            keys.append(content.key)
            positions.append(window.start + position)
        else:
            failures.append((item.name, _reason(content)))
    features = np.array(vectors, np.float32) if vectors else np.zeros((0, 0), np.float32)
    return Embedded(features, names, keys, failures, np.array(positions, int), fingerprint)


def _vectors(found: _Found, way: str) -> Vectors:
    return {key: row.vector for key, row in found.items() if row and row.way == way}


def _identify(item: Item) -> Content | str:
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

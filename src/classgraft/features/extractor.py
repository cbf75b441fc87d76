"""The stream from inputs to features: look each up, and run what is left on a pool of threads."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from operator import length_hint
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from classgraft import cache
from classgraft.backends.base import Backbone
from classgraft.core.head import Array
from classgraft.errors import InputError
from classgraft.features.batching import image_batches, text_batches
from classgraft.features.content import Content
from classgraft.features.embedded import Embedded
from classgraft.features.runner import Engine, Runner, cores

if TYPE_CHECKING:
    from classgraft.readers.inputs import Item

Progress: TypeAlias = Callable[[int], None]
#: By digest: the features, or None for an image that did not open.
Found: TypeAlias = dict[str, Array | None]

PRECISIONS = ("auto", "exact")
# Inputs looked up together, and how many of them first go to timing the library.
_WINDOW = {"image": 128, "text": 4096}
_FIRST_WINDOW = {"image": 8, "text": 128}
_WINDOW_VALUES = 2**24  # TF-IDF features may be 100,000 wide.


@dataclass
class _Window:
    """A run of inputs, each with its content or the reason that it cannot be read."""

    start: int
    items: list["Item"]
    contents: list[Content | str]
    found: Found = field(default_factory=dict)
    #: The window before's, which is full by the time that this one is collected.
    earlier: Found = field(default_factory=dict)
    work: list[Future[Found]] = field(default_factory=list)
    precision: str = ""


class Extractor:
    """Runs a backbone over inputs. It is cheap to build, and threads may share it."""

    def __init__(self, backbone: Backbone, *, cache: bool = True, precision: str = "auto") -> None:
        if precision not in PRECISIONS:
            raise InputError(f"There is no precision {precision!r}. Choose auto or exact.")
        self.backbone, self.cache, self.precision = backbone, cache, precision
        self._runner = Runner(backbone, precision != "exact")
        self._steps = None if precision == "exact" else backbone.image_preprocessing
        self._width = 0

    def stream(
        self, items: Iterable["Item"], *, progress: Progress | None = None, steady: bool = False
    ) -> Iterator[Embedded]:
        """Yield features in order. Each chunk covers a run of `items`, as rows or as failures.

        `progress` gets each count of newly finished items. With `steady`, features do not
        depend on the size of the job or on the cache, beyond float32 rounding.
        """
        total, remaining = length_hint(items), iter(items)
        seen = missed = 0
        last: _Window | None = None
        waiting: list[_Window] = []
        pool = ThreadPoolExecutor(cores() + 1, "classgraft")
        try:
            while run := list(islice(remaining, self._window_size(last))):
                window = _Window(seen, run, [_identify(item) for item in run])
                missing = self._look_up(window, last, steady)
                seen, missed, last = seen + len(run), missed + len(missing), window
                if missing:
                    self._submit(pool, window, missing, max(missed, missed * total // seen), steady)
                waiting.append(window)
                # The pool works on one window while the one before it is collected.
                while len(waiting) > (1 if self._runner.is_settled else 0):
                    yield self._collect(waiting.pop(0), progress)
            for window in waiting:
                yield self._collect(window, progress)
        finally:
            pool.shutdown(cancel_futures=True)

    def _window_size(self, last: _Window | None) -> int:
        modality = self.backbone.modality
        if not self._width or (not self._runner.is_settled and (last is None or last.work)):
            return _FIRST_WINDOW[modality]
        return min(max(_WINDOW[modality], 8 * cores()), _WINDOW_VALUES // self._width + 1)

    def _cache_keys(self, digests: Iterable[str], precision: str) -> list[str]:
        way = "exact" if self.precision == "exact" else precision
        return [f"{self.backbone.fingerprint}/{way}/{digest}" for digest in digests]

    def _look_up(self, window: _Window, last: _Window | None, steady: bool) -> list[Content]:
        """Fill in what the cache has, and return one of each content that is still needed."""
        missing = {c.key: c for c in window.contents if isinstance(c, Content)}
        if last:
            window.earlier = last.found
            for content in last.contents:
                if isinstance(content, Content):
                    missing.pop(content.key, None)
        is_strict = steady or self.precision == "exact"
        for precision in ("float32",) if is_strict else ("float32", "bfloat16"):
            if self.cache and missing:
                vectors = cache.get_vectors(self._cache_keys(missing, precision))
                for digest, vector in zip(list(missing), vectors, strict=True):
                    if vector is not None:
                        window.found[digest] = vector
                        del missing[digest]
        return list(missing.values())

    def _submit(
        self,
        pool: ThreadPoolExecutor,
        window: _Window,
        missing: list[Content],
        expected: int,
        steady: bool,
    ) -> None:
        def sample() -> list[Any]:
            return list(self._open(missing[:4]).values())

        engine = self._runner.engine(expected, sample, steady=steady)
        if self.backbone.modality == "text":
            texts = list(self._open(missing).values())
            batches = text_batches(self.backbone, texts, engine.on_gpu)
        else:
            batches = image_batches(len(missing), engine.on_gpu)
        window.precision = engine.precision
        window.work = [pool.submit(self._run, engine, [missing[i] for i in b]) for b in batches]

    def _open(self, contents: Sequence[Content]) -> dict[str, Any]:
        opened = {}
        for content in contents:
            with suppress(InputError):
                opened[content.key] = content.open(self._steps)
        return opened

    def _run(self, engine: Engine, contents: Sequence[Content]) -> Found:
        found: Found = dict.fromkeys(content.key for content in contents)
        if opened := self._open(contents):
            found.update(zip(opened, engine.run(list(opened.values())), strict=True))
        return found

    def _collect(self, window: _Window, progress: Progress | None) -> Embedded:
        reported = 0
        for future in window.work:
            found = future.result()
            window.found.update(found)
            if self.cache and (good := {key: v for key, v in found.items() if v is not None}):
                cache.put_vectors(self._cache_keys(good, window.precision), list(good.values()))
            if progress:
                progress(len(found))
                reported += len(found)
        if progress:
            progress(len(window.items) - reported)
        vectors, names, keys, positions, failures = [], [], [], [], []
        for position, (item, content) in enumerate(zip(window.items, window.contents, strict=True)):
            if isinstance(content, str):
                failures.append((item.name, content))
                continue
            vector = window.found.setdefault(content.key, window.earlier.get(content.key))
            if vector is None:
                failures.append((item.name, self._reason(content)))
                continue
            vectors.append(vector)
            names.append(item.name)
            keys.append(content.key)
            positions.append(window.start + position)
        features = np.array(vectors, np.float32) if vectors else np.zeros((0, 0), np.float32)
        fingerprint, self._width = self.backbone.fingerprint, features.shape[1] or self._width
        return Embedded(features, names, keys, failures, np.array(positions, int), fingerprint)

    def _reason(self, content: Content) -> str:
        """Copies of a broken file fail together, and each needs a message with its own name."""
        try:
            content.open(self._steps)
        except InputError as error:
            return str(error)
        return f"{content.item.name} could not be read at first. Try again."


def _identify(item: "Item") -> Content | str:
    try:
        return Content.of(item)
    except InputError as error:
        return str(error)

"""The same extractor on every core of a Ray cluster."""

import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any
from unittest.mock import patch

import numpy as np

from classgraft import progress
from classgraft.bulk.remote import AnyItem, RemoteItem, read_items
from classgraft.classifier import opening
from classgraft.classifier.model import Classifier
from classgraft.errors import ClassgraftError, InputError, ModelError, require
from classgraft.features.embedded import Embedded
from classgraft.features.embedder import Embedder, Features
from classgraft.readers.classes import read_names
from classgraft.readers.inputs import Item

#: The inputs in one task, which is what a lost worker costs.
TASK = {"image": 64, "text": 2048}


@contextmanager
def connected(address: str) -> Iterator[ModuleType]:
    """Join the cluster at `address`, or start a private one on this machine for "local"."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == "local":
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Listen on loopback, on Linux too.
    ray = require("ray", "ray")
    require("ray.data", "ray")
    if ray.is_initialized():
        yield ray
        return
    settings = {"include_dashboard": False} if address == "local" else {}
    # Even with the dashboard and usage reports off, this server would ask the clouds' metadata
    # addresses where it runs. Ray Data does not need it.
    with patch("ray._private.node.Node.start_api_server"), redirect_stdout(sys.stderr):
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **settings)
        except (ConnectionError, ValueError) as error:
            raise InputError(
                f"Found no Ray cluster at {address!r}. Give its head's HOST:PORT, or local."
            ) from error
    try:
        yield ray
    finally:
        ray.shutdown()


def stream_locally(
    model: Classifier, items: Sequence[Item], *, as_examples: bool
) -> Iterator[Embedded]:
    """Inputs that are only to be scored may take shortcuts that examples may not."""
    return model.embedder.stream(items) if as_examples else model.scorer.features(items)


class Cluster:
    """Ray at `address`, whose workers each call `load(model, **options)`.

    The address is "auto", "local" or HOST:PORT. Workers run on the CPU unless `device` is given,
    and take `cache` and `precision` from the classifier that they serve.
    """

    def __init__(self, address: str, model: str | os.PathLike[str], **options: Any) -> None:
        if not isinstance(model, str | os.PathLike):
            raise InputError("Each worker loads the model itself. Save it, and pass its folder.")
        # Workers start in other folders, and know no `file_encoding`.
        path, classes = Path(model).expanduser(), options.get("classes")
        self.address, self.model = address, path.absolute() if path.exists() else model
        self.options: dict[str, Any] = options | {
            "device": options.get("device") or "cpu",
            "classes": None if classes is None else read_names(classes),
        }

    def load(self, **running: Any) -> Classifier:
        """Open the model as a worker does."""
        return opening.load(self.model, **self.options | running)

    def features(self, inputs: Any) -> Features:
        """Stand in for `inputs` in a method such as `predict`, which the workers then serve."""
        return Features(
            lambda embedder: self.stream(
                embedder, read_items(inputs, embedder.reader.modality, on_ray=True)
            )
        )

    def stream(
        self, embedder: Embedder, items: Sequence[AnyItem], *, as_examples: bool = False
    ) -> Iterator[Embedded]:
        """Yield features in order. A worker with another backbone stops the job."""
        if not items:
            return
        size, gpus = TASK[embedder.reader.modality], int(self.options["device"].startswith("cuda"))
        runs = [items[start : start + size] for start in range(0, len(items), size)]
        load = partial(self.load, cache=embedder.cache, precision=embedder.precision)
        with connected(self.address) as ray, progress.task("Embedding", len(items)) as advance:
            context = ray.data.DataContext.get_current()
            context.execution_options.preserve_order = True
            context.enable_progress_bars = context.print_on_execution_start = False
            logging.getLogger("ray.data").setLevel(logging.ERROR)
            # Ray sends Python objects between its processes as pickles. None is kept.
            rows = [{"items": ray.cloudpickle.dumps(list(map(_anchored, run)))} for run in runs]
            resource = "GPU" if gpus else "CPU"
            at_hand = int(ray.available_resources().get(resource, 0))
            results = ray.data.from_items(rows, override_num_blocks=len(rows)).map(
                _Worker,
                fn_constructor_args=(load, embedder.fingerprint, as_examples),
                compute=ray.data.ActorPoolStrategy(
                    min_size=1, max_size=len(rows), initial_size=max(min(at_hand, len(rows)), 1)
                ),
                num_cpus=1,
                num_gpus=gpus,
            )
            try:
                batches = results.iter_batches(batch_size=1, batch_format="pyarrow")
                for index, batch in enumerate(batches):
                    chunk = ray.cloudpickle.loads(batch["result"][0].as_py())
                    if isinstance(chunk, ClassgraftError):
                        raise chunk
                    advance(chunk.span)
                    yield chunk.moved(index * size)
            except ray.exceptions.RayError as error:
                reason = str(error).strip().splitlines()[-1]
                raise ModelError(
                    f"A worker of the cluster failed: {reason} Check that every node has "
                    "classgraft, the model, and memory for a copy of it on each core."
                ) from error


def _anchored(item: AnyItem) -> AnyItem:
    """Workers start in other folders."""
    if isinstance(item, Item) and isinstance(item.value, Path):
        return replace(item, value=item.value.absolute())
    return item


class _Worker:
    def __init__(self, load: Callable[[], Classifier], fingerprint: str, as_examples: bool) -> None:
        self._load, self._fingerprint, self._as_examples = load, fingerprint, as_examples
        self._model: Classifier | None = None

    def __call__(self, row: dict[str, Any]) -> dict[str, bytes]:
        from ray import cloudpickle

        try:
            result: object = self._embed(cloudpickle.loads(row["items"]))
        except ClassgraftError as error:
            result = ModelError(f"On a worker of the cluster: {error}")
        return {"result": cloudpickle.dumps(result)}

    def _embed(self, items: list[AnyItem]) -> Embedded:
        self._model = self._model or self._load()
        if self._model.embedder.fingerprint != self._fingerprint:
            raise ModelError("the model has another backbone there. Give every node the same one.")
        with TemporaryDirectory() as scratch:
            local, failures = {}, {}
            for position, item in enumerate(items):
                try:
                    target = Path(scratch, str(position))
                    local[position] = item.fetch(target) if isinstance(item, RemoteItem) else item
                except InputError as error:
                    failures[position] = item.name, str(error)
            chunk = Embedded.join(
                stream_locally(self._model, list(local.values()), as_examples=self._as_examples)
            )
        positions = np.array(list(local), int)[chunk.positions]
        unread = sorted(local.keys() - set(positions.tolist()))
        failures.update(zip(unread, chunk.failures, strict=True))
        in_order = [failures[position] for position in sorted(failures)]
        return replace(chunk, positions=positions, failures=in_order, fingerprint=self._fingerprint)

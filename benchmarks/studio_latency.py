"""How long a mark takes in a large folder: python -m benchmarks.studio_latency DATA

A real server ranks noisy copies of real features, 2,048 wide. The time runs from sending the mark
to having the whole answer, and includes writing the mark to disk.
"""

import argparse
import json
import os
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from threading import Thread
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np

import classgraft as cg
from benchmarks.tasks import Rows, Task, load_task
from classgraft.readers.inputs import Item
from classgraft.studio import server
from classgraft.studio.actions import Studio
from classgraft.studio.collection import Collection
from classgraft.studio.draft import Draft
from classgraft.studio.session import Session

TASK = "imagenet+cub/resnet50/names_siglip2"
CHUNK = 2000
MARKS = 20
HEADS = ("imagenet", "trained", "fit")


def thousand_classes(data: Path) -> cg.Classifier:
    """The ImageNet task hides 100 of the head's rows. Synthesized ones take their place."""
    task = load_task(data, TASK.replace("+cub", ""))
    model = cg.from_head(task.weights, task.bias, list(task.known), knowledge=task.known)
    model = model.add(task.new)
    return cg.from_head(model.weights, model.bias, model.classes, knowledge=task.known | task.new)


def head(kind: str, data: Path) -> tuple[cg.Classifier, Task]:
    """`trained` holds its training data as examples, and `fit` was made from them."""
    if kind == "imagenet":
        return thousand_classes(data), load_task(data, TASK)
    task = load_task(data, TASK.replace("imagenet+", ""))
    examples = task.train.features, task.names(task.train)
    if kind == "fit":
        return cg.fit(*examples, knowledge=task.known), task
    model = cg.from_head(task.weights, task.bias, list(task.known), knowledge=task.known)
    return model.refine(*examples), task


def copies(rows: Rows, count: int) -> Iterator[cg.Embedded]:
    random = np.random.default_rng(0)
    for start in range(0, count, CHUNK):
        positions = np.arange(start, min(start + CHUNK, count))
        features = rows.features[positions % len(rows)]
        features *= 0.8 + 0.4 * random.random(features.shape, np.float32)
        keys = [random.bytes(16).hex() for _ in positions]
        yield cg.Embedded(features, keys, keys, [], positions, "")


def ask(address: str, action: str, **fields: Any) -> dict[str, Any]:
    headers = {"Content-Type": "application/json"}
    request = Request(f"{address}api/{action}", json.dumps(fields).encode(), headers)
    with build_opener(ProxyHandler({})).open(request) as response:
        return json.load(response)


def seconds_per_mark(studio: Studio, labels: list[str]) -> list[float]:
    """Answer the studio's own questions truthfully. Each input is named for its number.

    Every added class gets one mark before the timing starts.
    """
    with server.listen(0) as listener:
        web, address = server.server(studio, listener), server.address(listener)
        thread = Thread(target=web.run, args=[[listener]], daemon=True)
        thread.start()
        added, seconds = studio.session.work.model.added, []
        for name in [*added, *[added[-1]] * MARKS]:
            card = ask(address, "view", focus={"name": name})["current"]["offered"][0]
            right = labels[int(card["label"]) % len(labels)] == name
            start = time.perf_counter()
            ask(address, "mark", name=name, key=card["key"], right=right)
            seconds.append(time.perf_counter() - start)
        web.should_exit = True
        thread.join()
    return seconds[-MARKS:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--images", type=int, default=200_000)
    parser.add_argument("--added", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--heads", nargs="+", choices=HEADS, default=HEADS)
    options = parser.parse_args()
    warnings.simplefilter("ignore", cg.ClassgraftWarning)

    print("| Head | Known classes | Examples | Added classes | Median, s | Slowest, s |")
    print("|---" * 6 + "|")
    items = [Item(str(number), Path(str(number))) for number in range(options.images)]
    for kind in options.heads:
        base, task = head(kind, options.data)
        collection = Collection(base, Path(), items)
        for chunk in copies(task.test, options.images):
            collection.gallery.extend(chunk)
        for count in options.added:
            model = base.add(dict(list(task.new.items())[:count]))
            with tempfile.TemporaryDirectory() as folder:
                os.environ["CLASSGRAFT_DRAFTS"] = folder
                with closing(Draft(TASK, Path(folder))) as draft:
                    session = Session(model, Path(folder) / "model", draft, draft)
                    seconds = seconds_per_mark(Studio(session, collection), task.names(task.test))
            sizes = f"{kind} | {len(base.classes):,} | {len(base.state.marks):,} | {count}"
            print(f"| {sizes} | {np.median(seconds):.2f} | {max(seconds):.2f} |", flush=True)


if __name__ == "__main__":
    main()

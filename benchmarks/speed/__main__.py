"""Time classgraft beside its peers, and print the results as Markdown."""

import argparse
import os
import platform
import re
import tempfile
from importlib import import_module, metadata
from pathlib import Path

from benchmarks.speed.measuring import Bench

SECTIONS = {
    "everyday": "everyday",
    "edits": "everyday",
    "detector": "everyday",
    "lasso": "solving",
    "resnet": "backbones",
    "dinov2": "backbones",
    "siglip": "backbones",
    "minilm": "backbones",
    "agreement": "backbones",
    "rerun": "scaling",
    "heads": "scaling",
    "search": "scaling",
    "evaluate": "scaling",
    "negatives": "scaling",
    "paper-add": "solving",
    "refine": "scaling",
    "startup": "starting",
    "first-add": "starting",
}
PACKAGES = ["torch", "timm", "transformers", "openvino", "onnxruntime", "scikit-learn", "pillow"]


def machine() -> str:
    from classgraft.features.openvino import graphs
    from classgraft.features.runner import cores

    listing = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", listing.read_text() if listing.exists() else "")
    bfloat16 = "with" if graphs.available() and graphs.has_bfloat16() else "without"
    versions = ", ".join(f"{package} {metadata.version(package)}" for package in PACKAGES)
    processor = name[1] if name else platform.processor()
    return f"{processor}, {cores()} cores, {bfloat16} bfloat16. {versions}."


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of benchmark data")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of inputs")
    parser.add_argument("--runs", type=int, default=3, help="how many runs give each median")
    parser.add_argument("--yolox", type=Path, help="yolox_nano.onnx, for the detector section")
    parser.add_argument("--release", type=Path, help="an earlier checkout, for the refine section")
    arguments = parser.parse_args()
    if arguments.release and not (arguments.release / "src" / "classgraft").is_dir():
        parser.error(f"{arguments.release} is no checkout of classgraft.")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CLASSGRAFT_CACHE"] = str(Path(scratch, "cache"))
        data = arguments.data.resolve()
        bench = Bench(
            data, Path(scratch), arguments.scale, arguments.runs, arguments.yolox, arguments.release
        )
        print(machine(), flush=True)
        for section in arguments.only:
            module = import_module(f"benchmarks.speed.{SECTIONS[section]}")
            getattr(module, section.replace("-", "_"))(bench)


if __name__ == "__main__":
    main()

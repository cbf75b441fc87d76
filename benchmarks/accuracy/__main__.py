"""Print in full, as Markdown, the tables that docs/accuracy.md condenses."""

import argparse
import warnings
from pathlib import Path

import classgraft as cg
from benchmarks.accuracy import classes, fine_tuned, floors, heads, peers, pools
from benchmarks.accuracy.bench import Bench

PARTS = {
    "fine-tuned": fine_tuned.beside_peers,
    "any-head": heads.any_head,
    "floors": floors.every_row,
    "more-examples": floors.more_examples,
    "peers": peers.beside_ours,
    "one-class": classes.one_at_a_time,
    "own-data": floors.head_with_own_data,
    "descriptions": floors.descriptions,
    "shared-space": classes.shared_space,
    "reliability": classes.reliability,
    "fine-tuned-reliability": fine_tuned.reliability,
    "background": pools.background,
    "mixed-pool": fine_tuned.mixed_pool,
    "teacher": pools.teacher,
    "absent-classes": pools.absent_classes,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("data", type=Path, help="the data folder")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="parts to run")
    parser.add_argument(
        "--dev",
        type=int,
        choices=range(4),
        metavar="FOLD",
        help="hold out this quarter of the known classes, and never touch the real new ones",
    )
    parser.add_argument("--heads", type=Path, default=Path("build/heads"), help="cache for --dev")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", cg.ClassgraftWarning)
    bench = Bench(arguments.data, arguments.dev, arguments.heads)
    for name in arguments.only:
        print(f"## {name}\n", flush=True)
        PARTS[name](bench)


if __name__ == "__main__":
    main()

"""Print the paper's tables as Markdown, and draw its figures, from our data."""

import argparse
import warnings
from pathlib import Path

import classgraft as cg
from benchmarks.paper import claims, few_shot, retrieval, zero_shot

PARTS = {
    "table-1": zero_shot.table_1,
    "figures-2-3": zero_shot.figures_2_and_3,
    "figure-4": few_shot.figure_4,
    "section-4.3": few_shot.section_4_3,
    "table-2": retrieval.table_2,
    "alpha": claims.one_alpha_suits_all,
    "negative": claims.negative_weights_are_essential,
    "extendable": claims.it_is_extendable,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.paper", description=__doc__)
    parser.add_argument("data", type=Path, help="the data folder")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="parts to run")
    parser.add_argument("--figures", type=Path, default=Path("docs/figures"), help="chart folder")
    arguments = parser.parse_args()
    arguments.figures.mkdir(parents=True, exist_ok=True)
    warnings.filterwarnings("ignore", "Low reliability|.* resembles ", cg.ClassgraftWarning)
    for name in arguments.only:
        print(f"## {name}\n", flush=True)
        PARTS[name](arguments.data, arguments.figures)


if __name__ == "__main__":
    main()

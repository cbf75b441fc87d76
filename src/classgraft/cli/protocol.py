"""The protocol command."""

from pathlib import Path

import click

from classgraft.cli import options, printing

POSITIVE = click.FloatRange(0, min_open=True)


@click.command()
@click.argument("folder", type=Path)
@click.option("--features", type=Path, metavar="FILE", help="Read this in place of res101.mat.")
@click.option(
    "--method",
    type=click.Choice(["paper", "auto"]),
    default="paper",
    help="paper, the default here, or classgraft's own method.",
)
@click.option(
    "--shots",
    type=click.IntRange(0),
    multiple=True,
    metavar="N",
    help="Examples per new class. Repeat it for several. The default is 0 to 4.",
)
@click.option("--draws", type=click.IntRange(1), default=3, metavar="N", help="The default is 3.")
@click.option("--alpha", type=POSITIVE, metavar="X", help="The Lasso's penalty; 1e-5 by default.")
@click.option(
    "--lr", type=POSITIVE, metavar="X", help="The rate. The default suits the features' scale."
)
@options.as_json
def protocol(
    folder: Path,
    features: Path | None,
    method: str,
    shots: tuple[int, ...],
    draws: int,
    alpha: float | None,
    lr: float | None,
) -> None:
    """Run the paper's experiment on a standard zero-shot benchmark.

    FOLDER holds res101.mat and att_splits.mat, in the format of Xian et al. 2018.

    \b
    Example:
      classgraft protocol xlsa17/data/CUB --shots 0 --shots 4
    """
    from classgraft.protocol import builtin, read_benchmark, run
    from classgraft.protocol.experiment import SHOTS

    chosen = builtin(method, alpha=alpha, lr=lr)
    benchmark = read_benchmark(folder, features)
    results = run(benchmark, chosen, shots=shots or SHOTS, draws=draws)
    n_known, n_new = benchmark.n_known, len(benchmark.classes) - benchmark.n_known
    if printing.wants_json():
        counts = {"known_classes": n_known, "new_classes": n_new}
        printing.print_json({"method": method, **counts, "results": [r.to_dict() for r in results]})
        return

    printing.say(f"{n_known} known and {n_new} new classes, method {method}.\n")
    figures = list(results[0].draws)
    rows = ([result.shots, *map(result.summary, figures)] for result in results)
    printing.table(["shots", *figures], rows)
    printing.say(
        "\nAccuracy in percent, averaged over classes, ± its standard deviation over draws.\n"
        "new_only is the paper's figure: there, new classes compete only with each other."
    )

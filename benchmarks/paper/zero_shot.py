"""Section 4.1: bird species from attributes, descriptions and names."""

from pathlib import Path

import classgraft as cg
from benchmarks.paper import baselines, charts
from benchmarks.paper.models import evaluated, run, synthesized
from benchmarks.paper.tables import print_table
from benchmarks.tasks import load_task

#: Each kind of knowledge, with the accuracy in the paper's table 1.
PUBLISHED = {"attributes": 54.0, "descriptions_siglip2": 45.9, "names_siglip2": 44.0}
PUBLISHED_ALE = 54.9
#: The class whose mix the paper's text gives.
PUBLISHED_MIX = "Loggerhead Shrike"


def table_1(data: Path, _: Path) -> None:
    task = load_task(data, "cub/resnet50/attributes")
    base = cg.fit(task.train.features, task.names(task.train), method="paper")
    (ale,) = run(task, baselines.ale, 0)
    rows = [["ALE, attributes", PUBLISHED_ALE, ale.mean(), "", ale.mean("new"), ale.mean("known")]]
    for kind, published in PUBLISHED.items():
        task = load_task(data, f"cub/resnet50/{kind}")
        refitted = evaluated(base.add(task.known | task.new, method="paper"), task)
        found = evaluated(synthesized(task), task)
        label = f"Synthesized, {kind.removesuffix('_siglip2')}"
        rows.append([label, published, found.new_only, refitted.new_only, found.new, found.known])
    print_table(["Method", "Published", "Ours", "Ours, after `fit`", "`new`", "`known`"], rows)


def figures_2_and_3(data: Path, folder: Path) -> None:
    task = load_task(data, "cub/resnet50/attributes")
    model = synthesized(task)
    per_class = evaluated(model, task).per_class
    accuracies = {name: per_class[name].alone for name in task.new}
    charts.accuracy_by_class(folder / "paper-accuracy-by-class.svg", accuracies)
    ranked = sorted(accuracies, key=accuracies.__getitem__)
    shown = {
        PUBLISHED_MIX: "the paper's example",
        ranked[-1]: "the most accurate",
        ranked[0]: "the least accurate",
    }
    mixes = {(name, note): model.explain(name).terms for name, note in shown.items()}
    charts.mixes(folder / "paper-bird-mixes.svg", mixes)
    print_table(
        ["Class", "Accuracy", "Terms", "Mix"],
        (
            [name, accuracies[name], len(terms), model.explain(name).formula]
            for (name, _), terms in mixes.items()
        ),
    )

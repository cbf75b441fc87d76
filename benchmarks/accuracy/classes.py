"""Figures about single classes, and about spaces that text and inputs share."""

import numpy as np
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

import classgraft as cg
from benchmarks.accuracy.bench import Bench, base, logits, refined, scored
from benchmarks.paper.tables import print_table
from benchmarks.tasks import DRAWS, Task, accuracy, few_shot
from classgraft.core.accuracy import class_accuracies, log_odds
from classgraft.core.head import unit

#: SigLIP 2's own logit scale.
SIGLIP_SCALE = 112.0


def one_at_a_time(bench: Bench) -> None:
    table = []
    for backbone, start in ("resnet50", "head"), ("resnet50-adam", "head"), ("resnet50", "fit"):
        task = bench.task(f"cub/{backbone}/names_siglip2")
        row = [task.name, start]
        for shots in 0, 1, 4:
            shares = [_alone(task, start, task.n_known + c, shots) for c in range(10)]
            row.append("{:.1f} / {:.2f}".format(*100 * np.mean(shares, axis=0)))
        table.append(row)
    print_table(["Found / taken", "Start", "0 examples", "1", "4"], table)


def _alone(task: Task, start: str, label: int, shots: int) -> np.ndarray:
    """The shares of its own inputs and of known ones that a class wins when it is added alone."""
    model, shares = base(task, start).add({task.classes[label]: task.knowledge[label]}), []
    for draw in range(DRAWS):
        examples, rest = (r[r.labels == label] for r in few_shot(task.test_new, shots, draw))
        taught = refined(model, task, examples)
        answers = (taught.scores(r.features).argmax(axis=1) for r in (rest, task.test_known))
        shares.append([np.mean(answer == task.n_known) for answer in answers])
    return np.mean(shares, axis=0)


def shared_space(bench: Bench) -> None:
    table = []
    for name in "cub/siglip2", "grocery/siglip2", "aircraft/siglip2", "banking77/minilm":
        task = bench.task(f"{name}/names_{name.split('/')[1]}")
        matches = task.test_new.features @ unit(task.knowledge[task.n_known :]).T
        own = accuracy(task.n_known + matches.argmax(axis=1), task.test_new.labels)
        models = (base(task, start).add(task.new) for start in ("fit", "head"))
        table.append([task.name, own, *(scored(m, task, task.test)["new_only"] for m in models)])
    print_table(["new_only", "Zero-shot", "fit", "head"], table)

    task = bench.task("aircraft/siglip2/names_siglip2")
    rows, aucs = task.train + task.test, []
    knowledge = dict(zip(task.classes, task.knowledge, strict=True))
    thirds = np.argsort(np.argsort(rows.labels, kind="stable")) % 3
    for label in range(len(task.classes)):
        for third in range(3):
            train = rows[(rows.labels != label) & (thirds != third)]
            test = rows[(rows.labels == label) | (thirds == third)]
            model = cg.fit(train.features, task.names(train), shared_space=True).add(knowledge)
            own_logits = SIGLIP_SCALE * unit(test.features) @ unit(task.knowledge).T
            both = own_logits, logits(model, task, test)
            aucs.append([roc_auc_score(test.labels == label, log_odds(s, label)) for s in both])
    row = ["aircraft", *np.mean(aucs, axis=0)]
    print_table(["Leave-one-class-out AUC", "Zero-shot", "fit"], [row], digits=3)


def reliability(bench: Bench) -> None:
    table = []
    for name in (
        "cub/resnet50/attributes",
        "cub/resnet50/names_siglip2",
        "cub/resnet50/descriptions_siglip2",
        "cub/siglip2/names_siglip2",
        "cub/dinov2s/attributes",
        "grocery/resnet50/names_siglip2",
        "grocery/siglip2/names_siglip2",
    ):
        task = bench.task(name)
        model = base(task, "fit").add(task.new)
        answers = logits(model, task, task.test_new)[:, task.n_known :].argmax(axis=1)
        right = class_accuracies(answers, task.test_new.labels - task.n_known, len(task.new))
        promised = [model.explain(new).reliability for new in task.new]
        table.append([name, spearmanr(promised, right).statistic])
    table.append(["Mean", np.mean([row[1] for row in table])])
    print_table(["Task", "Rank correlation with new_only"], table, digits=2)

"""SetFit as a peer. It trains a new model on every class, so it needs the old data."""

import tempfile
import time
from collections.abc import Callable, Sequence

import numpy as np
from datasets import Dataset
from setfit import SetFitModel, Trainer, TrainingArguments

import classgraft as cg
from benchmarks import tuned
from benchmarks.accuracy.bench import averaged
from benchmarks.owners.models import Owned
from benchmarks.paper.tables import print_table

#: SetFit's default pairs every two texts, which here is over 10,000 steps. Its guide caps them.
STEPS = 300


def beside_setfit(owned: Owned, groups: Sequence, ours: Callable) -> None:
    base, table = cg.load(owned.folder), []
    for shots in 1, 4:
        theirs = (
            _setfit(owned, base, case) for case in tuned.cases(owned.task(base), shots, 1, groups)
        )
        for title, results in ("classgraft", ours(owned, groups, shots, True)), ("SetFit", theirs):
            found = averaged(results)
            table.append([title, shots, tuned.cell(found), found["seconds"]])
    print_table(
        ["With old data", "Examples", "harmonic (mean loss, worst class)", "Seconds"], table
    )


def _setfit(owned: Owned, base: cg.Classifier, case: tuned.Case) -> dict[str, float]:
    rows, started = case.old + case.examples, time.perf_counter()
    model = SetFitModel.from_pretrained(owned.recipe.backbone)
    texts = Dataset.from_dict({"text": owned.inputs[rows.lines].tolist(), "label": rows.labels})
    with tempfile.TemporaryDirectory() as folder:
        settings = TrainingArguments(folder, max_steps=STEPS, save_strategy="no", report_to="none")
        Trainer(model, settings, train_dataset=texts).train()
    seconds = time.perf_counter() - started
    after = np.asarray(model.predict(owned.inputs[case.test.lines].tolist()))
    before = base.scores(case.test.features).argmax(axis=1)
    return tuned.harm(before, after, case.test.labels, len(base.classes)) | {"seconds": seconds}

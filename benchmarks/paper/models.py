"""Tasks as classifiers and as benchmarks of the protocol."""

from typing import Any

import classgraft as cg
from benchmarks.tasks import Task
from classgraft import protocol
from classgraft.core.head import Array


def synthesized(task: Task, **settings: Any) -> cg.Classifier:
    """The task's stored head, with its new classes added by the paper's method."""
    base = cg.from_head(task.weights, task.bias, list(task.known), knowledge=task.known)
    return base.add(task.new, method="paper", **settings)


def evaluated(model: cg.Classifier, task: Task) -> Any:
    test = task.test
    return model.evaluate(test.features, task.names(test))


def fine_tuned(task: Task, lr: float | None = None) -> protocol.Method:
    """The paper's whole method on the task's stored head."""
    start = synthesized(task)

    def method(trial: protocol.Trial) -> Array:
        if not len(trial.examples):
            return start.scores(trial.test)
        features, labels = trial.examples.features, task.names(trial.examples)
        model = start.refine(features, labels, method="paper", lr=lr, seed=trial.seed)
        return model.scores(trial.test)

    return method


def run(task: Task, method: protocol.Method, *shots: int) -> list[protocol.Result]:
    parts = (task.train, task.test_known, task.test_new)
    examples = (protocol.Examples(rows.features, rows.labels) for rows in parts)
    benchmark = protocol.Benchmark(tuple(task.classes), task.n_known, task.knowledge, *examples)
    return protocol.run(benchmark, method, shots=shots)

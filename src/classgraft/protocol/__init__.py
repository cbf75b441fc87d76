"""The paper's protocol, for our methods and for yours on the same draws.

A method is a function from a `Trial` to scores for `trial.test`, higher for a likelier class:
(inputs, classes), or (inputs, new classes) where it only tells the new classes apart.
"""

from classgraft.core.evidence import Examples
from classgraft.protocol.experiment import Method, Result, Trial, builtin, run
from classgraft.protocol.xlsa import Benchmark, read_benchmark

__all__ = ["Benchmark", "Examples", "Method", "Result", "Trial", "builtin", "read_benchmark", "run"]

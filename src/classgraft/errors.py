"""Everything that classgraft raises or warns of."""

import importlib
import warnings
from types import ModuleType
from typing import Any


class ClassgraftError(Exception):
    """A mistake that the user can mend. The message gives the cause and the next step."""


class InputError(ClassgraftError, ValueError):
    """An argument, table, image or text that cannot be used."""


class UnreadableInputsError(InputError):
    """Some inputs could not be read. From `predict`, `predictions` holds all the others."""

    def __init__(self, failures: list[tuple[str, str]]) -> None:
        more = f" {len(failures) - 1:,} more inputs cannot be read." if failures[1:] else ""
        super().__init__(failures[0][1] + more)
        self.failures = failures
        self.predictions: list[Any] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.failures,)


class ModelError(ClassgraftError):
    """A model that cannot be found, opened or extended."""


class SaveError(ClassgraftError):
    """An output that cannot be written. What was there before is intact."""


class EndpointError(ClassgraftError):
    """A language model endpoint that gave no usable answer."""


class MissingExtraError(ClassgraftError, ImportError):
    """An optional part that is not installed."""


class ClassgraftWarning(UserWarning):
    """Something the user should know about a call that succeeded."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional module, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        if not isinstance(error, ModuleNotFoundError):  # Such as OpenCV without its libGL.
            raise MissingExtraError(f"{module} is installed, but fails to load: {error}") from error
        raise MissingExtraError(
            f'This needs {module}. In your classgraft checkout, run: pip install ".[{extra}]"'
        ) from error


def notify(message: str) -> None:
    warnings.warn(message, ClassgraftWarning, stacklevel=3)

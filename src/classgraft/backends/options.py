"""What a user can say about a model as it is opened."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from classgraft.errors import InputError


@dataclass(frozen=True)
class Options:
    classes: Sequence[str] | None = None
    device: str | None = None
    arch: str | None = None
    image_size: int | None = None
    crop: float | None = None
    preprocess: Any = None
    multi_label: bool = False
    #: The head's layers in a saved model, which were proved before it was saved.
    layers: dict[str, Any] | None = None

    def refuse(self, kind: str, *names: str) -> None:
        """Raise for an option that `kind` would otherwise ignore."""
        for name in names:
            if getattr(self, name) not in (None, False):
                raise InputError(f"The option {name} does not apply to {kind}. Leave it out.")

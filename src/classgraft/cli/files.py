"""Which of a command's arguments are files, and that it writes over none of them."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from classgraft import Classifier


def inputs(classifier: "Classifier", arguments: Sequence[str]) -> list[str | Path]:
    from classgraft.bulk.remote import Address, is_address
    from classgraft.readers.inputs import from_arguments

    given = from_arguments(arguments, classifier.modality)
    return [Address(value) if is_address(str(value)) else value for value in given]


def check_output(name: str) -> None:
    """Refuse the parameter `name` before any work, if it names a file that any other does."""
    from classgraft import outputs

    context = click.get_current_context()
    given = context.meta | context.params
    if output := given.pop(name):
        values = (
            v for value in given.values() for v in (value if type(value) is tuple else [value])
        )
        paths = (str(value) for value in values if isinstance(value, str | Path))
        outputs.check_output(output, ("/dev/stdin" if path == "-" else path for path in paths))

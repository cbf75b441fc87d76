"""Fills the templates, which know the results by their attributes alone."""

import re
from functools import cache
from typing import TYPE_CHECKING, Any

from classgraft.readers.folders import IMAGE_SUFFIXES, TEXT_SUFFIXES

if TYPE_CHECKING:
    from jinja2 import Environment

_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES | TEXT_SUFFIXES))
_PATH = re.compile(rf"[/~]|[a-z]:[\\/]|\\\\|.*(?:{_SUFFIX})$", re.IGNORECASE)


def render(template: str, **values: Any) -> str:
    """Return HTML that needs no other file. Every value is escaped."""
    html = _templates().get_template(template).render(values)
    # A file name that is not valid Unicode could not be written.
    return html.encode(errors="replace").decode()


@cache
def _templates() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "without_folders": lambda name, files: (
            re.split(r"[\\/]", name)[-1] if name in files or _PATH.match(name) else name
        ),
        "signed": lambda value: f"{value:+.2f}".replace("-", "−"),
        "figure": lambda value: f"{value:.1f}",
        "counted": lambda count, one, many=None: (
            f"{count:,} {one if count == 1 else many or one + 's'}"
        ),
    }
    return environment

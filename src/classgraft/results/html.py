"""Fills the templates, which know the results by their attributes alone."""

from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jinja2 import Environment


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
        "signed": lambda value, digits=2: f"{value:+.{digits}f}".replace("-", "−"),
        "figure": lambda value: f"{value:.1f}",
        "grouped": lambda count: f"{count:,}",
        "counted": lambda count, one, many=None: (
            f"{count:,} {one if count == 1 else many or one + 's'}"
        ),
    }
    return environment

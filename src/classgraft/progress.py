"""Long work reports here, and a front end that wants to show it listens."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TypeAlias

Advance: TypeAlias = Callable[[int], None]
Display: TypeAlias = Callable[[str, int], AbstractContextManager[Advance]]

_display: ContextVar[Display | None] = ContextVar("display", default=None)


def task(title: str, total: int) -> AbstractContextManager[Advance]:
    """Open a piece of work. The context gives a function that takes the count just finished."""
    display = _display.get()
    return display(title, total) if display else nullcontext(lambda count: None)


@contextmanager
def shown_by(display: Display) -> Iterator[None]:
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)

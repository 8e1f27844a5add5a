"""Progress of long steps. The library reports it; whoever listens shows it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

Advance = Callable[[int], None]
Listener = Callable[[str, int | None], AbstractContextManager[Advance]]


@contextmanager
def _silent(description: str, total: int | None) -> Iterator[Advance]:
    yield lambda steps: None


_listener: Listener = _silent


def listen(listener: Listener | None) -> None:
    global _listener
    _listener = listener or _silent


def task(description: str, total: int | None) -> AbstractContextManager[Advance]:
    """Open a step of `total` units: `with task("fitting", 3) as advance: advance(1)`.

    A total of None is for work that interrupts other steps now and then; a log names it once.
    """
    return _listener(description, total)

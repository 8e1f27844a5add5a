"""Logs and progress on stderr: bars on a terminal, a few plain lines in a batch log."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from reweightkit import progress

log = logging.getLogger("reweightkit")
_QUIET_SECONDS = 30


@contextmanager
def watch(*, quiet: bool, verbose: bool) -> Iterator[None]:
    handler = logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.ERROR if quiet else logging.DEBUG if verbose else logging.INFO)
    progress.listen(None if quiet else _bar if sys.stderr.isatty() else _lines)
    try:
        yield
    finally:
        progress.listen(None)
        log.removeHandler(handler)


@contextmanager
def _bar(description: str, total: int) -> Iterator[progress.Advance]:
    from rich.console import Console
    from rich.progress import Progress

    start = time.monotonic()
    with Progress(console=Console(stderr=True), transient=True) as bars:
        task = bars.add_task(description, total=total)
        yield lambda steps: bars.advance(task, steps)
    log.debug("%s: done in %.2f s", description, time.monotonic() - start)


@contextmanager
def _lines(description: str, total: int) -> Iterator[progress.Advance]:
    """A line at the start, then at most one for each tenth of a long step."""
    start = shown_at = time.monotonic()
    done = shown = 0

    def advance(steps: int) -> None:
        nonlocal done, shown, shown_at
        done += steps
        if done - shown >= total / 10 > 0 and time.monotonic() - shown_at > _QUIET_SECONDS:
            log.info("%s: %d%%", description, 100 * done // total)
            shown, shown_at = done, time.monotonic()

    log.info("%s", description)
    yield advance
    log.debug("%s: done in %.2f s", description, time.monotonic() - start)

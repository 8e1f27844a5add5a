"""Logs and progress on stderr: bars on a terminal, a few plain lines in a batch log."""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from reweightkit import progress

log = logging.getLogger("reweightkit")
_QUIET_SECONDS = 30


@contextmanager
def watch(*, quiet: bool, verbose: bool) -> Iterator[None]:
    """Show the library's log and progress. Warnings show also when `quiet`."""
    handler = _ToStderr()
    log.addHandler(handler)
    log.setLevel(logging.WARNING if quiet else logging.DEBUG if verbose else logging.INFO)
    progress.listen(None if quiet else _Bars().task if sys.stderr.isatty() else _Lines().task)
    try:
        yield
    finally:
        progress.listen(None)
        log.removeHandler(handler)


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # sys.stderr is looked up each time, since the bars replace it to keep lines above them.
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        sys.stderr.write(f"{prefix}{record.getMessage()}\n")


class _Bars:
    """A bar for each open step, of whichever thread."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import Progress

        self._bars = Progress(console=Console(stderr=True), transient=True)
        self._lock = threading.Lock()

    @contextmanager
    def task(self, description: str, total: int | None) -> Iterator[progress.Advance]:
        from rich.markup import escape

        start = time.monotonic()
        with self._lock:
            task = self._bars.add_task(escape(description), total=total)
            self._bars.start()
        try:
            yield lambda steps: self._bars.advance(task, steps)
        finally:
            with self._lock:
                self._bars.remove_task(task)
                if not self._bars.task_ids:
                    self._bars.stop()
        log.debug("%s: done in %.2f s", description, time.monotonic() - start)


class _Lines:
    """A line at the start, then at most one for each tenth of a long step."""

    def __init__(self) -> None:
        self._named: set[str] = set()

    @contextmanager
    def task(self, description: str, total: int | None) -> Iterator[progress.Advance]:
        start = shown_at = time.monotonic()
        done = shown = 0

        def advance(steps: int) -> None:
            nonlocal done, shown, shown_at
            done += steps
            if (
                total
                and done - shown >= total / 10
                and time.monotonic() - shown_at > _QUIET_SECONDS
            ):
                log.info("%s: %d%%", description, 100 * done // total)
                shown, shown_at = done, time.monotonic()

        if total is not None or description not in self._named:
            log.info("%s", description)
        self._named.add(description)
        yield advance
        log.debug("%s: done in %.2f s", description, time.monotonic() - start)

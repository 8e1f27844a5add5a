"""Standard streams that cannot fail a job by being closed, unread or unable to show a letter."""

import codecs
import io
import os
import sys
from typing import Any


class _Forgiving(io.FileIO):
    """Drops what it cannot write for a `harmless` reason."""

    harmless: type[OSError]

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except self.harmless:
            return len(data)


def _in_ascii(error: Any) -> tuple[str, int]:
    text = error.object[error.start : error.end].replace("±", "+-")
    return text.encode("ascii", "backslashreplace").decode(), error.end


def protect() -> None:
    """Replace stdout and stderr. A report that does not fit on the disk still fails."""
    # Else the next file that we open would be descriptor 2, and get the libraries' messages.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    codecs.register_error("in_ascii", _in_ascii)
    for descriptor, name, harmless in ((1, "stdout", BrokenPipeError), (2, "stderr", OSError)):
        raw = _Forgiving(descriptor, "w", closefd=False)
        raw.harmless = harmless
        encoding = getattr(getattr(sys, name), "encoding", None)
        stream = io.TextIOWrapper(io.BufferedWriter(raw), encoding, "in_ascii")
        stream.reconfigure(line_buffering=True)
        setattr(sys, name, stream)

"""Opening a ROOT file, local or remote, and refusing one that is not whole."""

import os
import queue
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import uproot
from uproot.source.chunk import Chunk, Source
from uproot.source.futures import TrivialFuture

from reweightkit.errors import InputError, ReweightkitError
from reweightkit.storage import remote
from reweightkit.storage.paths import reading


class _LocalFile:
    """Positioned reads, which threads can share; mapped pages would count as our memory."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._opening = threading.Lock()
        with reading(path):
            self._file = open(path, "rb", buffering=0)  # noqa: SIM115
            self._status = os.fstat(self._file.fileno())
        self.size = self._status.st_size

    def read_ranges(self, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        if any(start < 0 or stop < start for start, stop in ranges):
            raise ValueError("it points outside itself")
        with reading(self._path):
            with self._opening:
                if self._file.closed:
                    self._reopen()
            descriptor = self._file.fileno()
            return [os.pread(descriptor, min(b - a, self.size), a) for a, b in ranges]

    def _reopen(self) -> None:
        again = _LocalFile(self._path)
        if (again.size, again._status.st_mtime_ns) != (self.size, self._status.st_mtime_ns):
            again.close()
            raise InputError(f"{self._path} changed while it was in use")
        self._file = again._file

    def close(self) -> None:
        self._file.close()


class _Source(Source):  # type: ignore[misc]
    """Reads in the caller's thread, so that a failure is raised where the data was asked for."""

    def __init__(self, file_path: str, *, file: Any, **options: Any) -> None:
        super().__init__()
        self._file_path, self._num_bytes = file_path, file.size
        self.file = file

    def chunk(self, start: int, stop: int) -> Any:
        return self.chunks([(start, stop)], queue.Queue())[0]

    def chunks(self, ranges: list[tuple[int, int]], notifications: queue.Queue[Any]) -> list[Any]:
        contents = self.file.read_ranges([(int(start), int(stop)) for start, stop in ranges])
        chunks = [
            Chunk(self, start, stop, TrivialFuture(content))
            for (start, stop), content in zip(ranges, contents, strict=True)
        ]
        for chunk in chunks:
            notifications.put(chunk)
        return chunks

    def __enter__(self) -> "_Source":
        return self

    def __exit__(self, *exception: object) -> None:
        self.file.close()

    @property
    def closed(self) -> bool:
        return False  # the next read opens it again


@contextmanager
def decoding(what: str) -> Iterator[None]:
    """Blame the file for whatever uproot or a codec raises: on bad bytes, that can be anything."""
    try:
        yield
    except ReweightkitError:
        raise
    except Exception as error:
        cause = next(iter(str(error).strip().splitlines()), "") or type(error).__name__
        raise InputError(f"cannot read {what}, which may be damaged: {cause[:200]}") from None


def open_root(location: str) -> Any:
    """The file's top directory. Closing it frees the handle, which the next read takes again."""
    name = remote.redact(location)
    file = remote.RemoteFile(location) if remote.is_remote(location) else _LocalFile(location)
    try:
        if file.read_ranges([(0, 4)]) != [b"root"]:
            raise InputError(f"{name} is {'not a ROOT file' if file.size else 'empty (0 bytes)'}")
        with decoding(name):
            opened = uproot.ReadOnlyFile(
                name, handler=_Source, file=file, array_cache=None, object_cache=None
            )
            if file.size < opened.fEND:
                raise InputError(f"{name} is truncated: {file.size} of {opened.fEND} bytes")
            if opened.fSeekFree == 0:
                raise InputError(f"{name} was never closed by its writer, and may lack entries")
            return opened.root_directory
    except BaseException:
        file.close()
        raise

"""uproot on a root:// file, with the retries and errors of `remote`."""

import queue
from typing import Any

import uproot
from uproot.source.chunk import Chunk, Source

from reweightkit.io.remote import RemoteFile, redact


def open_remote(url: str, **options: Any) -> Any:
    """`uproot.open` for a URL. uproot sees it redacted, so its messages cannot leak a token."""
    return uproot.open({redact(url): None}, handler=_RemoteSource, url=url, **options)


class _RemoteSource(Source):  # type: ignore[misc]
    """Reads in the caller's thread, so that a failure is raised where the data was asked for."""

    def __init__(self, file_path: str, *, url: str, **options: Any) -> None:
        super().__init__()
        self._file = RemoteFile(url)
        self._file_path, self._num_bytes, self._closed = file_path, self._file.size, False

    def chunk(self, start: int, stop: int) -> Any:
        return self._chunk(start, stop, self._file.read(int(start), int(stop)))

    def chunks(self, ranges: list[tuple[int, int]], notifications: queue.Queue[Any]) -> list[Any]:
        contents = self._file.read_ranges([(int(start), int(stop)) for start, stop in ranges])
        chunks = [self._chunk(*span, data) for span, data in zip(ranges, contents, strict=True)]
        for chunk in chunks:
            notifications.put(chunk)
        return chunks

    def _chunk(self, start: int, stop: int, data: bytes) -> Any:
        return Chunk(self, start, stop, uproot.source.futures.TrivialFuture(data))

    def __enter__(self) -> "_RemoteSource":
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()
        self._closed = True

    @property
    def closed(self) -> bool:
        return self._closed

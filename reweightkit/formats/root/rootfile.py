"""Opening a ROOT file, local or remote, and refusing one that is not whole."""

import queue
from typing import Any

import uproot
from uproot.source.chunk import Chunk, Source
from uproot.source.futures import TrivialFuture
from xxhash import xxh3_64_intdigest

from reweightkit.errors import InputError
from reweightkit.formats.files import File, decoding
from reweightkit.formats.provenance import KEY, Provenance


class _Source(Source):  # type: ignore[misc]
    """Reads in the caller's thread, so that a failure is raised where the data was asked for."""

    def __init__(self, file_path: str, *, file: Any, **options: Any) -> None:
        super().__init__()
        self._file_path, self._num_bytes = file_path, file.size
        self.file = file
        self.checksummed: set[int] = set()  # where an RNTuple's pages begin; uproot checks none

    def chunk(self, start: int, stop: int) -> Any:
        return self.chunks([(start, stop)], queue.Queue())[0]

    def chunks(self, ranges: list[tuple[int, int]], notifications: queue.Queue[Any]) -> list[Any]:
        wanted = [
            (int(start), int(stop) + 8 * (start in self.checksummed)) for start, stop in ranges
        ]
        contents = [
            _verified(content) if start in self.checksummed else content
            for (start, _), content in zip(wanted, self.file.read_ranges(wanted), strict=True)
        ]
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


def _verified(page: bytes) -> memoryview:
    """A page, without the checksum that follows it."""
    content = memoryview(page)[:-8]
    if xxh3_64_intdigest(content) != int.from_bytes(page[-8:], "little"):
        raise ValueError("a page does not match its checksum")
    return content


def open_root(file: File | str) -> Any:
    """The file's top directory. Closing it frees the handle, which the next read takes again."""
    file = File(file) if isinstance(file, str) else file
    name = file.label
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


def records_in(directory: Any) -> list[Provenance]:
    """One in a file that we wrote; `hadd` keeps each merged file's as a cycle."""
    label = directory.file_path
    with decoding(label):
        keys = directory.keys(recursive=False, filter_name=KEY, filter_classname="TObjString")
        keys.sort(key=lambda key: int(key.rpartition(";")[2]))
        return [Provenance.parse(str(directory[key]), label) for key in keys]

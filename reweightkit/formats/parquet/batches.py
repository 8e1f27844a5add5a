"""Streaming a Parquet file. A row group may hold gigabytes, so it is never read whole."""

import io
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow.parquet as pq

from reweightkit.formats.files import File

_BUFFER_BYTES = 2**20
BATCH_VALUES, _BATCH_ROWS = 2**21, 2**18


class _Stream(io.RawIOBase):
    """A position of its own in a file that threads share."""

    def __init__(self, file: File) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        stop = self._file.size if size < 0 else self._position + size
        (content,) = self._file.read_ranges([(self._position, stop)])
        self._position += len(content)
        return content


def open_parquet(file: File, metadata: Any = None, *, buffer_bytes: int = _BUFFER_BYTES) -> Any:
    """pyarrow's reader, for one thread. Given the file's `metadata`, it need not read that."""
    return pq.ParquetFile(
        _Stream(file),
        metadata=metadata,
        buffer_size=buffer_bytes,
        pre_buffer=False,
        page_checksum_verification=True,
    )


def batches(
    file: File, metadata: Any, leaves: Sequence[int], first_group: int = 0, extra_values: int = 0
) -> Iterator[Any]:
    """The rows of some leaf columns, in batches of about BATCH_VALUES numbers at most.

    `extra_values` is how many more the caller adds to each row.
    """
    buffer_bytes = min(_BUFFER_BYTES, 32 * _BUFFER_BYTES // max(1, len(leaves)))
    reader = open_parquet(file, metadata, buffer_bytes=buffer_bytes).reader
    for number in range(first_group, metadata.num_row_groups):
        group, found = metadata.row_group(number), 0
        if not group.num_rows:
            continue
        width = sum(group.column(leaf).num_values for leaf in leaves) / group.num_rows
        rows = int(max(1, min(_BATCH_ROWS, BATCH_VALUES / max(1, width + extra_values))))
        for batch in reader.iter_batches(rows, [number], list(leaves), use_threads=False):
            found += len(batch)
            if found > group.num_rows:
                break
            yield batch
        if found != group.num_rows:
            raise ValueError("a row group has the wrong number of rows")


class RowCursor:
    """Hands out the rows of some batches in any portions."""

    def __init__(self, batches: Iterator[Any]) -> None:
        self._batches, self._rest = batches, ()

    def take(self, count: int) -> Iterator[Any]:
        """The next rows, as slices of batches."""
        while count:
            batch: Any = self._rest if len(self._rest) else next(self._batches, None)
            if batch is None:
                raise ValueError("it has fewer rows than it says")
            taken, self._rest = batch[:count], batch[count:]
            count -= len(taken)
            yield taken

    def expect_end(self) -> None:
        """Let the batches finish, as their maker may have something left to check."""
        if len(self._rest) or any(map(len, self._batches)):
            raise ValueError("there are more rows than were taken")

"""Arrays in a temporary file, for what does not fit in memory."""

import math
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

import numpy as np
from numpy.typing import DTypeLike

from reweightkit.arrays import Array
from reweightkit.errors import StorageError


class Scratch:
    """A file without a name, which goes with its last array, also if the process is killed.

    It is read and written rather than mapped, since batch systems count mapped pages as memory.
    """

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._size, self._lock = 0, threading.Lock()

    def empty(self, shape: tuple[int, int], dtype: DTypeLike) -> "DiskArray":
        """Room for an array, as `numpy.empty` makes it."""
        array = DiskArray(self, self._size, shape, np.dtype(dtype))
        self._size += math.prod(shape) * array.dtype.itemsize
        return array

    @contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        """The file, for one thread at a time."""
        try:
            with self._lock:
                if self._file is None:
                    self._file = tempfile.TemporaryFile()  # noqa: SIM115
                    weakref.finalize(self, self._file.raw.close)
                yield self._file
        except OSError as error:
            raise StorageError(
                f"cannot keep {self._size / 2**30:.2g} GB of events in a temporary file "
                f"({error.strerror}); set TMPDIR to a folder with more room"
            ) from None


@dataclass(frozen=True)
class DiskArray:
    """A two-dimensional array that is read and written by `[lines, columns]`, both slices."""

    scratch: Scratch
    start: int
    shape: tuple[int, int]
    dtype: np.dtype[np.generic]

    def __getitem__(self, index: tuple[slice, slice]) -> Array:
        places, length = self._places(index)
        values = np.empty((len(places), length), self.dtype)
        with self.scratch.opened() as file:
            for place, line in zip(places, values, strict=True):
                file.seek(place)
                file.readinto(line)  # type: ignore[attr-defined]
        return values

    def __setitem__(self, index: tuple[slice, slice], values: Array) -> None:
        with self.scratch.opened() as file:
            for place, line in zip(self._places(index)[0], values, strict=True):
                file.seek(place)
                file.write(np.ascontiguousarray(line, self.dtype).data)

    def _places(self, index: tuple[slice, slice]) -> tuple[list[int], int]:
        """Where each of these lines begins in the file, and how many values they have."""
        lines, columns = (range(size)[part] for size, part in zip(self.shape, index, strict=True))
        first = (line * self.shape[1] + columns.start for line in lines)
        return [self.start + self.dtype.itemsize * place for place in first], len(columns)

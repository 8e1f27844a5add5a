"""The new rows, cut to the lengths that the file needs, whatever chunks they arrive in."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import xxhash

from reweightkit.arrays import Array
from reweightkit.formats.root.encoding import UnsafeError

Types = Mapping[str, np.dtype[Any]]
BLOCK_ROWS, BLOCK_BYTES = 32_768, 1 << 20  # the most in one basket or page


class Rows:
    def __init__(self, types: Types, chunks: Iterable[Mapping[str, Array]]) -> None:
        self.types = types
        self.count = 0
        self._hashes = {name: xxhash.xxh3_64() for name in types}
        self._chunks = (self._checked(chunk) for chunk in chunks)
        self._waiting: dict[str, Array] = {name: np.empty(0, kind) for name, kind in types.items()}
        widest = max(kind.itemsize for kind in types.values())
        self._block_rows = max(1, min(BLOCK_ROWS, BLOCK_BYTES // widest))

    def blocks(self, count: int) -> Iterator[dict[str, Array]]:
        """The next `count` rows, in blocks."""
        for start in range(0, count, self._block_rows):
            length = min(self._block_rows, count - start)
            while _length(self._waiting) < length:
                chunk = next(self._chunks, None)
                if chunk is None:
                    raise UnsafeError(f"it has more entries than the {self.count} that were read")
                self._waiting = {
                    name: np.concatenate([column, chunk[name]])
                    for name, column in self._waiting.items()
                }
            yield {name: column[:length] for name, column in self._waiting.items()}
            self._waiting = {name: column[length:] for name, column in self._waiting.items()}

    def expect_end(self) -> None:
        if _length(self._waiting) or any(_length(chunk) for chunk in self._chunks):
            raise UnsafeError("it has fewer entries than were read")

    def checksums(self) -> dict[str, int]:
        """Of each column, once the chunks that are left have been passed."""
        for _ in self._chunks:
            pass
        return {name: digest.intdigest() for name, digest in self._hashes.items()}

    def _checked(self, chunk: Mapping[str, Array]) -> dict[str, Array]:
        columns = {
            name: np.ascontiguousarray(chunk[name], k.base) for name, k in self.types.items()
        }
        length = _length(columns)
        for name, column in columns.items():
            if column.shape != (length, *self.types[name].shape):
                raise ValueError(f"column '{name}' has shape {column.shape} in {length} rows")
            self._hashes[name].update(column.reshape(-1).data)
        self.count += length
        return columns


def _length(columns: Mapping[str, Array]) -> int:
    return len(next(iter(columns.values())))

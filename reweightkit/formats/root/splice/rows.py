"""The new rows, cut to the lengths that the file needs, whatever chunks they arrive in."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from reweightkit.arrays import Array, Ints
from reweightkit.formats.root.encoding import UnsafeError
from reweightkit.formats.sink import Columns, ListOf, Types, counts_and_elements, element_type

BLOCK_ROWS, BLOCK_BYTES = 32_768, 1 << 20  # the most in one basket or page


@dataclass(frozen=True)
class Values:
    """Some rows of a column. In a list, `counts` says how many `elements` each row has."""

    elements: Array
    counts: Ints | None = None

    @classmethod
    def of(cls, column: Any, kind: np.dtype[Any] | ListOf) -> "Values":
        counts, elements = (
            counts_and_elements(column) if isinstance(kind, ListOf) else (None, column)
        )
        dtype = element_type(kind)
        if not len(elements):
            return cls(np.empty(0, dtype), counts)
        if elements.shape[1:] != dtype.shape:
            raise ValueError(f"a column of {dtype} has the shape {elements.shape}")
        return cls(np.ascontiguousarray(elements, dtype.base), counts)

    def __len__(self) -> int:
        return len(self.elements if self.counts is None else self.counts)

    def __add__(self, more: "Values") -> "Values":
        counts = None if self.counts is None else np.r_[self.counts, more.counts]
        return Values(np.concatenate([self.elements, more.elements]), counts)

    def split(self, rows: int) -> tuple["Values", "Values"]:
        """The first rows, and the rest."""
        if self.counts is None:
            return Values(self.elements[:rows]), Values(self.elements[rows:])
        head, tail = np.split(self.elements, [self.counts[:rows].sum()])
        return Values(head, self.counts[:rows]), Values(tail, self.counts[rows:])

    def rows_in_a_block(self) -> int:
        """How many of its rows fit into BLOCK_BYTES; BLOCK_ROWS if there is room for more."""
        room = BLOCK_BYTES // (self.elements.itemsize * np.prod(self.elements.shape[1:], dtype=int))
        if self.counts is None:
            return int(room)
        ends = np.cumsum(self.counts[:BLOCK_ROWS])
        return int(np.searchsorted(ends, room, "right")) if (ends[-1:] > room).any() else BLOCK_ROWS


Block = Mapping[str, Values]


class PendingRows:
    def __init__(self, types: Types, chunks: Iterable[Columns]) -> None:
        self.types = types
        self.count = 0
        self._hashes = {name: (xxhash.xxh3_64(), xxhash.xxh3_64()) for name in types}
        self._chunks = (self._checked(chunk) for chunk in chunks)
        self._waiting: Block = {
            name: Values(np.empty(0, element_type(kind)), _no_counts(kind))
            for name, kind in types.items()
        }

    def blocks(self, count: int) -> Iterator[Block]:
        """The next `count` rows, in blocks."""
        while count:
            fitting = (values.rows_in_a_block() for values in self._waiting.values())
            length = max(1, min(count, BLOCK_ROWS, *fitting))
            if _length(self._waiting) >= length:
                halves = {name: values.split(length) for name, values in self._waiting.items()}
                self._waiting = {name: rest for name, (_, rest) in halves.items()}
                count -= length
                yield {name: first for name, (first, _) in halves.items()}
            elif chunk := next(self._chunks, None):
                self._waiting = {name: self._waiting[name] + chunk[name] for name in chunk}
            else:
                raise UnsafeError(f"it has more entries than the {self.count} that were read")

    def expect_end(self) -> None:
        if _length(self._waiting) or any(_length(chunk) for chunk in self._chunks):
            raise UnsafeError("it has fewer entries than were read")

    def checksums(self) -> dict[str, list[int]]:
        """Of each column, once the chunks that are left have been passed."""
        for _ in self._chunks:
            pass
        return {name: [part.intdigest() for part in parts] for name, parts in self._hashes.items()}

    def _checked(self, chunk: Columns) -> Block:
        block = {name: Values.of(chunk[name], kind) for name, kind in self.types.items()}
        for name, values in block.items():
            if len(values) != _length(block):
                raise ValueError(f"column '{name}' has {len(values)} of {_length(block)} rows")
            for digest, part in zip(
                self._hashes[name], (values.elements, values.counts), strict=True
            ):
                digest.update(b"" if part is None else part.reshape(-1).data)
        self.count += _length(block)
        return block


def _no_counts(kind: np.dtype[Any] | ListOf) -> Ints | None:
    return np.empty(0, np.int64) if isinstance(kind, ListOf) else None


def _length(block: Block) -> int:
    return len(next(iter(block.values())))

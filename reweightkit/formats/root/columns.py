"""Reading one branch or field, a range of entries at a time."""

import re
import struct
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Any

import awkward as ak
import numpy as np
import uproot
from isal import isal_zlib

from reweightkit.arrays import Array


class Column(ABC):
    """Stored in blocks (baskets or clusters) that start at `offsets` and are read whole."""

    def __init__(self, offsets: Sequence[int]) -> None:
        self.offsets = offsets
        self._start = self._stop = 0
        self._held: Any = None

    @abstractmethod
    def _fetch(self, first: int, last: int) -> Any:
        """The entries of the blocks from `first` up to `last`."""

    @abstractmethod
    def empty(self) -> Any:
        """No entries, but their type."""

    def read(self, start: int, stop: int) -> Any:
        if stop > self.offsets[-1]:
            raise ValueError(f"it has only {self.offsets[-1]} entries")
        if self._held is None or not self._start <= start <= stop <= self._stop:
            first, last = bisect_right(self.offsets, start) - 1, bisect_left(self.offsets, stop)
            self._start, self._stop = self.offsets[first], self.offsets[last]
            self._held = self._fetch(first, last)
            if len(self._held) != self._stop - self._start:
                raise ValueError("a basket has the wrong number of entries")
        values = self._held[start - self._start : stop - self._start]
        if stop == self._stop:
            self._held = None
        return values


class Decoded(Column):
    """Any branch that uproot can interpret, or the `members` within it."""

    def __init__(self, branch: Any, members: Sequence[str]) -> None:
        super().__init__(branch.entry_offsets)
        self._branch, self._members = branch, members

    def _fetch(self, first: int, last: int) -> Any:
        start, stop = self.offsets[first], self.offsets[last]
        # uproot 5.7 fails on unsplit objects if the range ends where a basket does.
        beyond = isinstance(self._branch.interpretation, uproot.AsStridedObjects)
        values = self._branch.array(entry_start=start, entry_stop=stop + beyond, library="ak")
        return self._picked(values[: stop - start])

    def empty(self) -> Any:
        # uproot gives an empty range of objects another type than a full one.
        form = self._branch.interpretation.awkward_form(self._branch.file)
        return self._picked(ak.Array(form.length_zero_array()))

    def _picked(self, values: Any) -> Any:
        for member in self._members:
            values = values[member]
        return _simplest(values)


class Field(Column):
    """Of an RNTuple."""

    def __init__(self, field: Any, offsets: Sequence[int]) -> None:
        super().__init__(offsets)
        self._field = field

    def _fetch(self, first: int, last: int) -> Any:
        start, stop = self.offsets[first], self.offsets[last]
        values = self._field.array(entry_start=start, entry_stop=stop, library="ak")
        if re.search(r"\bchar\b", self._field.typename):  # signed, as in a TTree; not so in uproot
            values = ak.values_astype(values, np.int8)
        return _simplest(values)

    def empty(self) -> Any:
        return self._fetch(0, 0)


def _simplest(values: Any) -> Any:
    return ak.to_numpy(values) if isinstance(values.layout, ak.contents.NumpyArray) else values


class Flat(Column):
    """Plain numbers, which is nearly every branch in use: about twice as fast as `Decoded`."""

    def __init__(self, branch: Any) -> None:
        super().__init__(branch.entry_offsets)
        self._file = branch.file.source.file
        self._stored = branch.interpretation.from_dtype
        self._seeks = branch.member("fBasketSeek")
        self._sizes = branch.member("fBasketBytes")

    @staticmethod
    def suits(branch: Any) -> bool:
        return (
            type(branch.interpretation) is uproot.AsDtype
            and branch.interpretation.from_dtype.kind in "biuf"
            and branch.interpretation.from_dtype == branch.interpretation.to_dtype.newbyteorder(">")
            and branch.member("fEntryOffsetLen") == 0
            and not branch.embedded_baskets
        )

    def empty(self) -> Array:
        return np.empty(0, self._stored.newbyteorder("="))

    def _fetch(self, first: int, last: int) -> Array:
        spans = zip(self._seeks[first:last].tolist(), self._sizes[first:last].tolist(), strict=True)
        baskets = self._file.read_ranges([(seek, seek + size) for seek, size in spans])
        pieces = [np.frombuffer(_content(basket), self._stored) for basket in baskets]
        return np.concatenate(pieces, dtype=self._stored.newbyteorder("="))


def _content(basket: bytes) -> Any:
    """A basket without its key, decompressed."""
    size, key_length = struct.unpack_from(">6xi4xh", basket)
    stored = memoryview(basket)[key_length:]
    if len(stored) == size:
        return stored
    if basket.startswith(b"ZL", key_length) and size < 2**24:  # one zlib block: ISA-L is faster
        return isal_zlib.decompress(stored[9:], bufsize=size)
    chunk = uproot.source.chunk.Chunk.wrap(None, np.frombuffer(stored, np.uint8))
    return uproot.compression.decompress(chunk, uproot.Cursor(0), {}, len(stored), size).raw_data

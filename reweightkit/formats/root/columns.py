"""Reading one branch, a range of entries at a time."""

import math
import struct
from abc import abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import awkward as ak
import numpy as np
import uproot
from isal import isal_zlib

from reweightkit.arrays import Array
from reweightkit.errors import ReweightkitError
from reweightkit.formats.files import File, decoding
from reweightkit.formats.nested import simplest
from reweightkit.formats.source import Column

_PLACES = "fBasketSeek", "fBasketBytes"


class Blocks(Column):
    """Stored in blocks (baskets or clusters) that start at `offsets` and are read whole."""

    def __init__(self, label: str, offsets: Sequence[int]) -> None:
        self.label, self.offsets = label, offsets
        self._start = self._stop = 0
        self._held: Any = None

    @abstractmethod
    def _fetch(self, first: int, last: int) -> Any:
        """The entries of the blocks from `first` up to `last`; of none, for their type."""

    @abstractmethod
    def block_bytes(self) -> Sequence[float] | Array:
        """About how much memory each block takes as doubles."""

    def empty(self) -> Any:
        return self.read(0, 0)

    def read(self, start: int, stop: int) -> Any:
        with decoding(self.label):
            if start == stop:
                return self._fetch(0, 0)
            if stop > self.offsets[-1]:
                raise ValueError(f"its baskets hold only {self.offsets[-1]} entries")
            if self._held is None or not self._start <= start <= stop <= self._stop:
                first, last = bisect_right(self.offsets, start) - 1, bisect_left(self.offsets, stop)
                self._start, self._stop, self._held = self.offsets[first], self.offsets[last], None
                self._held = self._fetch(first, last)
                if len(self._held) != self._stop - self._start:
                    raise ValueError("a basket has the wrong number of entries")
        values = self._held[start - self._start : stop - self._start]
        if stop == self._stop:
            self._held = None
        return values

    def nbytes(self, start: int, stop: int) -> float:
        before, after = np.interp([start, stop], *self._bytes_before)
        return float(after - before)

    @cached_property
    def _bytes_before(self) -> tuple[Array, Array]:
        with decoding(self.label):
            sizes = np.cumsum(np.r_[0.0, self.block_bytes()])
            return np.array(self.offsets, float), sizes[: len(self.offsets)]


class Baskets(Blocks):
    """A branch of a TTree."""

    def __init__(self, label: str, branch: Any) -> None:
        super().__init__(label, branch.entry_offsets)
        self._branch = branch
        self._file: File = branch.file.source.file

    def _stored_baskets(self, first: int, last: int) -> list[bytes]:
        """Each with its key, as it is in the file."""
        seeks, sizes = (self._branch.member(name)[first:last].tolist() for name in _PLACES)
        return self._file.read_ranges([(at, at + n) for at, n in zip(seeks, sizes, strict=True)])

    def block_bytes(self) -> Array:
        embedded = [len(basket.data) for basket in self._branch.embedded_baskets]
        seeks = self._branch.member("fBasketSeek")[: len(self.offsets) - 1 - len(embedded)]
        keys = self._file.read_ranges([(seek + 6, seek + 10) for seek in seeks.tolist()])
        unpacked = np.r_[np.frombuffer(b"".join(keys), ">u4"), embedded]  # each key's fObjlen
        return np.asarray(8 / _narrowest(self._branch.interpretation) * unpacked)


def _narrowest(interpretation: Any) -> int:
    """The bytes of a number in a branch; those of a float, if it holds objects."""
    while isinstance(interpretation, uproot.AsJagged):
        interpretation = interpretation.content
    is_numbers = type(interpretation) is uproot.AsDtype
    return min(8, int(interpretation.from_dtype.base.itemsize)) if is_numbers else 4


class Decoded(Baskets):
    """Any branch that uproot can interpret, or the `members` within it."""

    def __init__(self, label: str, branch: Any, members: Sequence[str]) -> None:
        super().__init__(label, branch)
        self._members = members

    def _fetch(self, first: int, last: int) -> Any:
        branch, start, stop = self._branch, self.offsets[first], self.offsets[last]
        if start == stop:  # uproot gives an empty range of objects another type than a full one
            values = ak.Array(branch.interpretation.awkward_form(branch.file).length_zero_array())
        else:
            # uproot 5.7 fails on unsplit objects if the range ends where a basket does.
            beyond = isinstance(branch.interpretation, uproot.AsStridedObjects)
            try:
                values = branch.array(entry_start=start, entry_stop=stop + beyond, library="ak")
            except (ValueError, IndexError, uproot.DeserializationError) as error:
                if isinstance(error, ReweightkitError) or branch.classname == "TBranch":
                    raise
                for basket in range(first, last):
                    branch.basket(basket)  # if it unpacks, with its checksum, the file is sound
                raise NotImplementedError(f"this {branch.typename}, unsplit") from None
        for member in self._members:
            values = values[member]
        return simplest(values[: stop - start])


class Flat(Baskets):
    """Plain numbers or fixed arrays, as most branches are: about twice as fast as `Decoded`."""

    def __init__(self, label: str, branch: Any) -> None:
        super().__init__(label, branch)
        self._stored = branch.interpretation.from_dtype

    @staticmethod
    def suits(branch: Any) -> bool:
        return (
            _is_plain(branch.interpretation)
            and branch.member("fEntryOffsetLen") == 0
            and not branch.embedded_baskets
        )

    def block_bytes(self) -> Array:
        return 8 * math.prod(self._stored.shape) * np.diff(self.offsets)

    def _fetch(self, first: int, last: int) -> Array:
        baskets = self._stored_baskets(first, last)
        pieces = [np.frombuffer(_content(basket), self._stored) for basket in baskets]
        return np.concatenate(
            pieces or [np.empty(0, self._stored)], dtype=self._stored.base.newbyteorder("=")
        )


class CountedLists(Baskets):
    """Plain numbers with a counter, as in NanoAOD, read as directly as `Flat`."""

    @staticmethod
    def suits(branch: Any) -> bool:
        lists = branch.interpretation
        return (
            branch.classname == "TBranch"
            and type(lists) is uproot.AsJagged
            and not lists.header_bytes
            and _is_plain(lists.content)
            and branch.member("fEntryOffsetLen") > 0
            and not branch.embedded_baskets
        )

    def _fetch(self, first: int, last: int) -> Any:
        stored = self._branch.interpretation.content.from_dtype
        values, starts, elements = [np.empty(0, stored)], [], 0
        for basket in self._stored_baskets(first, last):
            # The key ends with the number of entries and the end of their values. Behind those
            # stands where each entry begins. All places count from the start of the key.
            (key_length,) = struct.unpack_from(">14xh", basket)
            entries, end = struct.unpack_from(">ii", basket, key_length - 9)
            content, border = _content(basket), end - key_length
            values.append(np.frombuffer(content, stored, border // stored.itemsize))
            places = np.frombuffer(content, ">i4", entries, border + 4) - np.int64(key_length)
            starts.append(elements + places // stored.itemsize)
            elements += len(values[-1])
        offsets = np.concatenate([*starts, [elements]])
        if offsets[0] or (offsets[1:] < offsets[:-1]).any():
            raise ValueError("the lists in a basket do not follow one another")
        content = np.concatenate(values, dtype=stored.base.newbyteorder("="))
        lists = ak.contents.ListOffsetArray(ak.index.Index64(offsets), ak.to_layout(content))
        return ak.Array(lists)


def _is_plain(reading: Any) -> bool:
    """Whether the numbers need no more than their bytes swapped."""
    return (
        type(reading) is uproot.AsDtype
        and reading.from_dtype.base.kind in "biuf"
        and reading.from_dtype.base == reading.to_dtype.base.newbyteorder(">")
    )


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

"""A new TBranch: its baskets in the file, and its record for the tree."""

import struct
from typing import Any

import numpy as np
import uproot

from reweightkit.formats.root.codec import DATA_CODEC
from reweightkit.formats.root.encoding import (
    named,
    object_array,
    pointer,
    string,
    versioned,
)
from reweightkit.formats.root.splice.container import Appender, Key
from reweightkit.formats.root.splice.rows import Values

_LEAVES = {
    np.dtype(np.float64): (b"D", uproot.models.TLeaf.Model_TLeafD_v1),
    np.dtype(np.int32): (b"I", uproot.models.TLeaf.Model_TLeafI_v1),
}
_BASKET_HEADER = struct.Struct(">HiiiiB")
_NO_IO_FEATURES = versioned(0, bytes.fromhex("1aa12f10") + b"\0")  # a class checksum, no bits set


class Branch:
    """Of one value for each entry or, with a `counter`, of as many as that branch says."""

    def __init__(
        self, name: str, kind: np.dtype[Any], tree_name: bytes, counter: "Branch | None" = None
    ) -> None:
        self._name, self._kind, self.counter = name.encode(), kind, counter
        self.longest: int | None = None  # of the lists that it counts; ROOT sizes its buffers by it
        self._letter, self.leaf_model = _LEAVES[kind.base]
        self._key = Key(b"TBasket", self._name, tree_name)
        self._baskets: list[Key] = []
        self._starts = [0]

    @property
    def sizes(self) -> tuple[int, int]:
        """Bytes before and after compression."""
        unpacked = sum(basket.length + basket.unpacked for basket in self._baskets)
        return unpacked, sum(basket.stored for basket in self._baskets)

    def write_basket(self, out: Appender, values: Values) -> None:
        data = values.elements.astype(self._kind.base.newbyteorder(">")).tobytes()
        start = len(bytes(self._key)) + _BASKET_HEADER.size
        end, size = start + len(data), self._kind.itemsize
        if values.counts is not None:  # the entries' places follow them, with one to spare
            places = start + size * (np.cumsum(values.counts) - values.counts)
            size = len(values) + 1
            data += np.r_[size, places, 0].astype(">i4").tobytes()
        header = _BASKET_HEADER.pack(3, start + len(data), size, len(values), end, 0)
        self._baskets.append(out.append(self._key, data, DATA_CODEC, header))
        self._starts.append(self._starts[-1] + len(values))

    def record(self, version: int, counter_leaf: int) -> tuple[bytes, int]:
        """The streamed TBranch of class version 12 or 13, and where its leaf starts in it.

        `counter_leaf` is the reference to its counter's leaf, or 0.
        """
        title = self._name + (b"[%s]" % self.counter._name if self.counter else b"")
        title += b"".join(b"[%d]" % length for length in self._kind.shape)
        width, is_counter = self._kind.base.itemsize, self.longest is not None
        # fLen, fLenType, fOffset, fIsRange, fIsUnsigned, fLeafCount; then fMinimum and fMaximum
        length = self._kind.itemsize // width
        shape = struct.pack(">iii??I", length, width, 0, is_counter, False, counter_leaf)
        limits = np.array([0, self.longest or 0], self._kind.base.newbyteorder(">")).tobytes()
        leaf = versioned(1, versioned(2, named(self._name, title) + shape) + limits)
        leaf = pointer(b"TLeaf" + self._letter, leaf)

        offsets = 1000 if self.counter else 0  # ROOT's default
        entries, slots = self._starts[-1], max(10, len(self._baskets) + 1)
        head = [
            named(self._name, title + b"/" + self._letter),
            versioned(2, struct.pack(">hh", 0, 1001)),  # TAttFill
            # fCompress, fBasketSize, fEntryOffsetLen, fWriteBasket, fEntryNumber
            struct.pack(">iiiiq", DATA_CODEC.code, 32000, offsets, len(self._baskets), entries),
            _NO_IO_FEATURES if version == 13 else b"",
            # fOffset, fMaxBaskets, fSplitLevel, fEntries, fFirstEntry, fTotBytes, fZipBytes
            struct.pack(">iIiqqqq", 0, slots, 0, entries, 0, *self.sizes),
            object_array([]),  # fBranches
            object_array([leaf]),
        ]
        tail = [
            object_array([]),  # fBaskets: none is kept in memory
            _table("i", [basket.stored for basket in self._baskets], slots),
            _table("q", self._starts, slots),
            _table("q", [basket.position for basket in self._baskets], slots),
            string(b""),  # fFileName
        ]
        record = pointer(b"TBranch", versioned(version, b"".join(head + tail)))
        return record, len(record) - sum(map(len, tail)) - len(leaf)


def _table(code: str, values: list[int], slots: int) -> bytes:
    return struct.pack(f">?{slots}{code}", True, *values, *[0] * (slots - len(values)))

"""Splices new branches into the record of a TTree. It is laid out as

name, attributes, counters | fBranches | fLeaves | aliases, index, friends, UserInfo, fBranchRef
"""

import struct
from dataclasses import replace
from typing import Any, cast

import numpy as np
import uproot

from reweightkit.arrays import Ints
from reweightkit.formats.root.encoding import (
    COUNTED,
    MAP_OFFSET,
    METADATA_CODEC,
    ByteReader,
    UnsafeError,
    increase,
)
from reweightkit.formats.root.splice.branches import Branch
from reweightkit.formats.root.splice.container import (
    LARGE,
    WIDE,
    WIDENING,
    Appender,
    Container,
    Key,
)
from reweightkit.formats.root.splice.references import References
from reweightkit.formats.root.splice.rows import PendingRows, Values
from reweightkit.formats.sink import counters_of, element_type

_LINE_BYTES, _FILL_BYTES = 8, 6  # TAttLine and TAttFill, without their byte counts


class TreeRecord:
    """Where things are in the record of a TTree."""

    def __init__(self, container: Container) -> None:
        self._key, self._record = container.key, container.content
        if len(bytes(self._key)) != self._key.length:
            raise UnsafeError("its key has an unknown layout")
        if self._key.class_name != b"TTree":
            self._key, self._record = _as_plain_tree(self._key, self._record)
        self._branch_version = 12 if ("TBranch", 12) in container.classes else 13
        self.models: list[Any] = []  # of the classes that were added

        reader = ByteReader(self._record)
        version, end = reader.enter()
        if version not in (19, 20):
            raise UnsafeError(f"it is a TTree of class version {version}; 19 and 20 are known")
        self._read_head(reader, version)
        self._branches = _Array(reader)
        self._leaves = _Array(reader)
        if self._leaves.end - self._leaves.first != 4 * self._leaves.count:
            raise UnsafeError("it has leaves that belong to no branch")
        self._moving = self._read_tail(reader)
        reader.expect(end)

    def _read_head(self, reader: ByteReader, version: int) -> None:
        reader.skip_object()  # TNamed
        self._attributes = reader.position
        if reader.peek() & COUNTED:
            reader.skip_object()
            reader.skip_object()
        else:
            reader.take(_LINE_BYTES + _FILL_BYTES)  # see _widen
        reader.skip_object()  # TAttMarker
        self._counters = reader.position
        self._entries, *_, cluster_ranges = reader.numbers(">5qd4iI")
        reader.take(6 * 8 + 2 * (1 + 8 * cluster_ranges))
        if version == 20:
            reader.skip_object()  # fIOFeatures

    def _read_tail(self, reader: ByteReader) -> list[int]:
        references = References(self._record, self._key.length, reader.position)
        references.follow(reader)  # fAliases
        reader.take(8 * reader.number())  # fIndexValues
        reader.take(4 * reader.number())  # fIndex
        for _ in ("fTreeIndex", "fFriends", "fUserInfo", "fBranchRef"):
            references.follow(reader)
        return references.moving

    def extend(self, out: Appender, rows: PendingRows) -> Key:
        """Write the baskets and the new record, and return its key."""
        branches, counters = {}, counters_of(rows.types)
        for name, kind in rows.types.items():
            if name in counters and counters[name] not in branches:
                branches[counters[name]] = Branch(counters[name], np.dtype("i4"), self._key.name)
                branches[counters[name]].longest = 0
            counter = branches.get(counters.get(name, ""))
            branches[name] = Branch(name, element_type(kind), self._key.name, counter)
        for block in rows.blocks(self._entries):
            lengths = {counters[name]: cast(Ints, block[name].counts) for name in counters}
            for name, branch in branches.items():
                branch.write_basket(out, Values(lengths[name]) if name in lengths else block[name])
                if name in lengths:
                    branch.longest = int(lengths[name].max(initial=branch.longest or 0))
        self.models = [branch.leaf_model for branch in branches.values()]
        if self._branch_version == 13:
            self.models.append(uproot.models.TBranch.Model_TBranch_v13)

        key, record = self._key, self._spliced(list(branches.values()))
        if out.end > LARGE and not key.wide:
            key, record = replace(key, version=key.version + WIDE), self._widen(record)
        return out.append(key, bytes(record), METADATA_CODEC)

    def _spliced(self, branches: list[Branch]) -> bytearray:
        record = bytearray(self._record)
        new_branches = new_leaves = b""
        leaves: dict[Branch | None, int] = {None: 0}  # the reference to each one's leaf
        for branch in branches:
            streamed, leaf = branch.record(self._branch_version, leaves[branch.counter])
            leaf += self._branches.end + len(new_branches)
            leaves[branch] = self._key.length + leaf + MAP_OFFSET
            new_leaves += struct.pack(">I", leaves[branch])
            new_branches += streamed
            increase(record, self._counters + 8, branch.sizes[0], ">q")  # fTotBytes
            increase(record, self._counters + 16, branch.sizes[1], ">q")  # fZipBytes
        for place in [0, *self._moving]:
            increase(record, place, len(new_branches) + len(new_leaves))
        self._leaves.extend(record, new_leaves, len(branches))  # the later one first
        self._branches.extend(record, new_branches, len(branches))
        return record

    def _widen(self, record: bytearray) -> bytearray:
        """Make room for a key with 64-bit positions, without moving any branch.

        References count from the start of the key. Byte counts are optional, so dropping those
        of TAttLine and TAttFill gives back the eight bytes that the key gains.
        """
        line = self._attributes
        fill = line + 4 + _LINE_BYTES
        counts = ByteReader(self._record, line).peek(), ByteReader(self._record, fill).peek()
        if counts != (COUNTED | _LINE_BYTES, COUNTED | _FILL_BYTES):
            raise UnsafeError("its drawing attributes have an unknown layout")
        increase(record, 0, -WIDENING)
        return record[:line] + record[line + 4 : fill] + record[fill + 4 :]


def _as_plain_tree(key: Key, record: bytes) -> tuple[Key, bytes]:
    """The TTree inside a TNtuple, every branch of which RDataFrame would take for a float.

    No branch may move, so the key grows by all that is dropped before them: it gets 64-bit
    positions, and spaces after its title.
    """
    reader = ByteReader(record)
    reader.enter()
    start = reader.position
    reader.skip_object()
    length = key.length + start
    key = replace(key, class_name=b"TTree", version=key.version % WIDE + WIDE, length=length)
    key = replace(key, title=key.title + b" " * (length - len(bytes(key))))
    if len(bytes(key)) != length:
        raise UnsafeError("its title is too long")
    return key, record[start : reader.position]


class _Array:
    """A TObjArray in the record. The reader is left behind it."""

    def __init__(self, reader: ByteReader) -> None:
        self._start = reader.position
        self.end = reader.enter_collection()
        self._count_at = reader.position
        self.count, _ = reader.numbers(">ii")
        self.first = reader.position
        reader.take(self.end - self.first)

    def extend(self, record: bytearray, items: bytes, count: int) -> None:
        increase(record, self._start, len(items))
        increase(record, self._count_at, count)
        record[self.end : self.end] = items

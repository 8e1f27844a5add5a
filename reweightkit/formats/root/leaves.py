"""Leaves that uproot misreads or refuses: leaf lists, packed floats, and lists without offsets."""

import math
import re
from collections.abc import Callable
from typing import Any, cast

import awkward as ak
import numpy as np
import uproot

from reweightkit.arrays import Array, Ints
from reweightkit.formats.root.columns import Baskets
from reweightkit.formats.root.metadata import omits_offsets
from reweightkit.formats.root.packing import packing_of
from reweightkit.formats.source import Column

_NUMBERS = {"O": "b1", "B": "i1", "S": "i2", "I": "i4", "G": "i8", "L": "i8", "F": "f4", "D": "f8"}


class Leaf(Baskets):
    """One leaf of a branch, whose entries hold the leaves one after another."""

    def __init__(
        self, label: str, branch: Any, leaf: Any, column_of: Callable[[Any], Column]
    ) -> None:
        """`column_of` gives the column of a leaf in another branch, which may count a list here."""
        super().__init__(label, branch)
        self._leaves, self._leaf = list(branch.member("fLeaves")), leaf
        self._column_of = column_of
        if omits_offsets(branch) and not (
            len(self._leaves) == 1
            and leaf.member("fLeafCount") is not None
            and not self._has_flag(leaf)
            and (packing_of(branch, leaf) or _number_type(branch))
        ):
            raise NotImplementedError("anything but a counted list, with kGenerateOffsetMap")
        self._counters: dict[int, Column] = {}

    @staticmethod
    def suits(branch: Any) -> bool:
        leaves = branch.member("fLeaves")
        if branch.branches or not leaves:
            return False
        return len(leaves) > 1 or bool(packing_of(branch, leaves[0])) or omits_offsets(branch)

    def _fetch(self, first: int, last: int) -> Any:
        leaf, length = self._leaf, max(1, self._leaf.member("fLen"))
        pieces = [self._decode(basket) for basket in range(first, last)]
        pieces = pieces or [(self._unpack(leaf, np.empty(0, np.uint8)), np.empty(0, np.int64))]
        values, counts = (np.concatenate(part) for part in zip(*pieces, strict=True))
        title = leaf.member("fTitle") if leaf.classname != "TLeafElement" else self._branch.name
        shape = [int(size) for size in re.findall(r"\[(\d+)\]", title)]
        values = values.reshape(-1, *(shape if math.prod(shape) == length else [length]))
        is_list = leaf.member("fLeafCount") is not None
        return ak.unflatten(values, counts // length) if is_list else values

    def _decode(self, number: int) -> tuple[Array, Ints]:
        """The leaf's values in a basket, and how many each entry has."""
        basket = self._branch.basket(number)
        data, borders, entries = basket.data, basket.byte_offsets, basket.num_entries
        if omits_offsets(self._branch):
            counts = self._counts(self._leaf, number, {})
            values = self._unpack(self._leaf, data)
            if len(values) != counts.sum():
                raise ValueError("its lists do not have the lengths that their counter gives")
            return values, counts
        if borders is None:
            borders = np.arange(entries + 1) * (len(data) // max(entries, 1))
        position, ends = borders[:-1].astype(np.int64), borders[1:]
        wanted = {id(self._leaf), *(id(leaf.member("fLeafCount")) for leaf in self._leaves)}
        found: dict[int, tuple[Array, Ints]] = {}
        for leaf in self._leaves:
            if leaf.classname == "TLeafC":
                position = _past_text(data, position, ends)
                continue
            size = self._stored(leaf).itemsize
            if len(self._leaves) > 1:
                counts = self._counts(leaf, number, found)
            else:
                position += self._has_flag(leaf)
                counts = (ends - position) // size
            sizes = counts * size
            if ((sizes < 0) | (position + sizes > ends)).any():
                raise ValueError("an entry is shorter than its leaves")
            if id(leaf) in wanted:
                skipped = np.repeat(position + sizes - sizes.cumsum(), sizes)
                places = skipped + np.arange(len(skipped))
                found[id(leaf)] = self._unpack(leaf, data[places]), counts
            position = position + sizes
        if (position != ends).any():
            raise ValueError("an entry is longer than its leaves")
        return found[id(self._leaf)]

    def _counts(self, leaf: Any, basket: int, found: dict[int, tuple[Array, Ints]]) -> Ints:
        """How many numbers each entry of a basket has. `found` holds the leaves before this one."""
        counter, (start, stop) = leaf.member("fLeafCount"), self.offsets[basket : basket + 2]
        if counter is None:
            lengths = np.ones(stop - start)
        elif id(counter) in found:
            lengths = found[id(counter)][0]
        else:
            if id(counter) not in self._counters:
                self._counters[id(counter)] = self._column_of(counter)
            lengths = self._counters[id(counter)].read(start, stop)
        return cast(Ints, lengths.astype(np.int64) * max(1, leaf.member("fLen")))

    def _has_flag(self, leaf: Any) -> bool:
        """A member `T *x; //[n]` starts with a byte that says whether the pointer is set."""
        is_pointer = leaf.all_members.get("fType", 0) > uproot.const.kOffsetP
        if is_pointer and self._branch.member("fType"):
            raise NotImplementedError("packed lists within a collection")
        return bool(is_pointer)

    def _stored(self, leaf: Any) -> np.dtype[Any]:
        if packing := packing_of(self._branch, leaf):
            return packing.stored
        if leaf.classname == "TLeafElement":
            return np.dtype(_number_type(self._branch) or ">i4")  # or else it is a counter
        code = _NUMBERS[leaf.classname.removeprefix("TLeaf")]
        return np.dtype(">" + (code.replace("i", "u") if leaf.member("fIsUnsigned") else code))

    def _unpack(self, leaf: Any, data: Array) -> Array:
        stored, packing = data.view(self._stored(leaf)), packing_of(self._branch, leaf)
        return packing.unpack(stored) if packing else stored.astype(stored.dtype.newbyteorder("="))


def _number_type(branch: Any) -> Any:
    """The type of the elements, if the branch is a list of plain numbers with nothing between."""
    lists = branch.interpretation
    if not isinstance(lists, uproot.AsJagged) or lists.header_bytes:
        return None
    return lists.content.from_dtype.base if type(lists.content) is uproot.AsDtype else None


def _past_text(data: Array, position: Ints, ends: Array) -> Ints:
    """A text starts with its length: one byte or, if that is 255, four more."""
    padded = np.r_[data, np.zeros(5, np.uint8)]
    long = 4 + padded[position[:, None] + np.arange(1, 5)].view(">u4")[:, 0].astype(np.int64)
    past = position + 1 + np.where(padded[position] < 255, padded[position], long)
    return cast(Ints, np.where(position < ends, past, position))  # an empty last one takes nothing

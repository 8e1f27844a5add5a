"""Sorting with ties, and quantiles for signed weights."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from reweightkit.arrays import Floats, Ints, Mask
from reweightkit.jit import jit

_MAGNITUDE = 0x7FFFFFFFFFFFFFFF
_INFINITY = 0x7FF0000000000000


class Ranking(NamedTuple):
    order: Ints  # as from a stable argsort; NaN is one value, above all others
    last: Mask  # whether each place in that order is the last of its value


@jit()
def _pack(bits: Ints, index_mask: int) -> Ints:
    """Integers that sort as the doubles do, with the index in place of the lowest bits."""
    keys = np.empty(len(bits), np.int64)
    for i in range(len(bits)):
        magnitude = bits[i] & _MAGNITUDE
        key = -magnitude if bits[i] < 0 else magnitude
        key = _MAGNITUDE if magnitude > _INFINITY else key
        keys[i] = (key & ~index_mask) | i
    return keys


@jit()
def _unpack(keys: Ints, index_mask: int) -> Mask:
    """Leave the indices alone in `keys`, and mark those whose value was like a neighbour's."""
    close = np.zeros(len(keys), np.bool_)
    for i in range(len(keys) - 1):
        if keys[i] | index_mask == keys[i + 1] | index_mask:
            close[i] = close[i + 1] = True
    for i in range(len(keys)):
        keys[i] &= index_mask
    return close


def rank(values: Floats) -> Ranking:
    """Order the values; sorting packed integers is several times faster than `argsort`."""
    values = np.ascontiguousarray(values, np.float64)
    index_mask = (1 << len(values).bit_length()) - 1
    order = _pack(values.view(np.int64), index_mask)
    order.sort()
    close = np.flatnonzero(_unpack(order, index_mask))
    exact = values[order[close]]
    if (exact[1:] < exact[:-1]).any():  # the bits that were dropped decide
        mended = np.argsort(exact, kind="stable")
        order[close], exact = order[close[mended]], exact[mended]
    last = np.ones(len(values), np.bool_)
    last[close[:-1]] = exact[1:] != exact[:-1]
    last[close[:-1][np.isnan(exact[:-1])]] = False
    return Ranking(order, last)


def quantiles(values: Floats, weight: Floats, levels: ArrayLike) -> Floats:
    """The smallest values at which the running weight first reaches each share of its total."""
    order, last = rank(values)
    running = np.cumsum(weight[order])[last]
    reached = np.maximum.accumulate(running / running[-1])
    return np.asarray(values[order[last][np.searchsorted(reached, levels)]], np.float64)

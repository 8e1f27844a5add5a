"""Indexing and reducing each event's lists, on their flat data and offsets."""

import numpy as np

from reweightkit.arrays import Ints
from reweightkit.expr.operators import whole
from reweightkit.expr.values import Refusal, Value, aligned, either, flattened, with_gaps


def subscript(value: Value, indices: list[Value | None]) -> Value:
    """`x[i][j]`. An index of None keeps its level of lists; one that is a list gives a list."""
    if len(indices) > len(value.offsets):
        if value.offsets:
            raise Refusal(f"{len(indices)} indices are too many for these lists; drop the last")
        raise Refusal("only a list can be indexed, and this is one number per event; drop the [ ]")
    level = 0
    for index in indices:
        if index is None:
            level += 1
        else:
            value = _pick(value, level, whole(index, "an index"))
            level = max(level, len(index.offsets))
    return value


def _pick(value: Value, level: int, index: Value) -> Value:
    """One element of each list at `level`: missing (or an empty list) where there is none."""
    outer, bounds, inner = value.offsets[:level], value.offsets[level], value.offsets[level + 1 :]
    (start, stop, index), outer = aligned(
        Value(bounds[:-1], outer), Value(bounds[1:], outer), index
    )
    position = start.data + index.data.astype(np.int64)
    absent = (position < start.data) | (position >= stop.data)
    if index.gaps is not None:
        absent |= index.gaps
    if inner:
        first = inner[0].take(position, mode="clip")
        counts = np.where(absent, 0, inner[0].take(position + 1, mode="clip") - first)
        return _gather(value, outer, first, counts, inner[1:])
    if not value.data.size:
        return with_gaps(np.zeros(len(position), value.data.dtype), outer, absent)
    gaps = None if value.gaps is None else value.gaps.take(position, mode="clip")
    return with_gaps(value.data.take(position, mode="clip"), outer, either(absent, gaps))


def _gather(
    value: Value, outer: tuple[Ints, ...], first: Ints, counts: Ints, inner: tuple[Ints, ...]
) -> Value:
    """Pack the lists that begin at `first`, with all that they hold."""
    bounds = np.concatenate([[0], np.cumsum(counts)])
    chosen = np.repeat(first - bounds[:-1], counts) + np.arange(bounds[-1])
    if inner:
        first, counts = inner[0][chosen], np.diff(inner[0])[chosen]
        return _gather(value, (*outer, bounds), first, counts, inner[1:])
    gaps = None if value.gaps is None else value.gaps[chosen]
    return Value(value.data[chosen], (*outer, bounds), gaps)


def length(value: Value) -> Value:
    """The number of elements in each event, through all levels."""
    if value.offsets:
        return Value(np.diff(flattened(value.offsets)))
    return Value(1 if value.missing is None else np.where(value.missing, 0, 1))


def total(value: Value) -> Value:
    """Each event's elements added from first to last, as a C++ loop would."""
    if not value.offsets:
        return value
    counts = length(value).data
    events = np.repeat(np.arange(len(counts)), counts)
    return Value(np.bincount(events, value.floats, len(counts)).astype(np.float64, copy=False))


def extreme(function: np.ufunc, value: Value) -> Value:
    """Each event's smallest or largest element; as in ROOT, 0 where it has none."""
    if not value.offsets:
        return value
    bounds = flattened(value.offsets)
    filled = np.flatnonzero(bounds[1:] > bounds[:-1])
    result = np.zeros(len(bounds) - 1)
    result[filled] = function.reduceat(value.floats, bounds[filled])
    return Value(result)


def extreme_if(function: np.ufunc, *values: Value) -> Value:
    """The same among the elements that pass a cut."""
    (value, cut), offsets = aligned(*values)
    numbers, passed = np.broadcast_arrays(value.floats, cut.true)
    if not offsets:
        return Value(np.where(passed, numbers, 0.0))
    bounds = np.concatenate([[0], np.cumsum(passed)])[flattened(offsets)]
    return extreme(function, Value(numbers[passed], (bounds,)))

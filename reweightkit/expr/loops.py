"""Compiled reductions of each event's list, which skip NaN. Only jobs with lists import them."""

import numpy as np

from reweightkit.arrays import Array, Floats, Ints
from reweightkit.jit import jit


@jit()
def sums(numbers: Array, bounds: Ints, out: Floats) -> None:
    size = len(numbers)
    for event in range(len(out)):
        start, stop, total = bounds[event], min(bounds[event + 1], size), 0.0
        # Most lists are short. A fixed number of steps spares a mispredicted branch per event.
        for step in range(4 if size else 0):
            number = numbers[min(np.uint64(start + step), np.uint64(size - 1))]
            total += number if (start + step < stop) & (number == number) else 0.0
        for i in range(np.uint64(start + 4), np.uint64(max(stop, 0))):
            total += numbers[i] if numbers[i] == numbers[i] else 0.0
        out[event] = total


@jit()
def extremes(numbers: Array, bounds: Ints, sign: float, out: Floats) -> None:
    """The largest element for a sign of 1 and the smallest for -1; 0 where there is none."""
    size = np.uint64(len(numbers))
    for event in range(len(out)):
        best, found = -np.inf, False
        for i in range(np.uint64(bounds[event]), min(np.uint64(bounds[event + 1]), size)):
            number = sign * numbers[i]
            best = number if number > best else best
            found |= number == number
        out[event] = sign * best if found else 0.0

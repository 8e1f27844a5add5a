"""Ends of ranges for a variable that is stored in coarse steps.

A rounded value stands for half a step on either side. A window with its ends elsewhere holds the
events of another width than its own, which can outweigh a small signal.
"""

from collections.abc import Sequence

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.splot.formulas import Interval

FIRST_ROWS = 50_000  # of a sample, which show the steps


def between_values(windows: Sequence[Interval], x: Floats) -> list[Interval]:
    """The same events' windows, with each end midway between two of the values that `x` shows.

    A value on an end that two windows share stays with the first.
    """
    values, counts = np.unique(x, return_counts=True)
    inside = (values >= np.min(windows)) & (values <= np.max(windows))
    if not 1 < inside.sum() < counts[inside].sum() / 3:
        return list(windows)
    step, ends = np.median(np.diff(values[inside])), dict[float, float]()
    for low, high in windows:
        for end, i in ((low, values.searchsorted(low)), (high, values.searchsorted(high, "right"))):
            are_neighbours = 0 < i < len(values) and values[i] - values[i - 1] < 1.5 * step
            ends.setdefault(end, float(values[i - 1] + values[i]) / 2 if are_neighbours else end)
    moved = [(ends[low], ends[high]) for low, high in windows]
    return moved if all(low < high for low, high in moved) else list(windows)

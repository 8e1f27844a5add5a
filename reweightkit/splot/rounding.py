"""Ends of ranges for a variable that is stored in coarse steps.

A rounded value stands for half a step on either side. A window with its ends elsewhere holds the
events of another width than its own, which can outweigh a small signal.
"""

from collections.abc import Sequence

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.splot.formulas import Interval


def between_values(windows: Sequence[Interval], values: Floats) -> list[Interval]:
    """The same events' windows, with each end midway between two of these rising values.

    A value on an end that two windows share stays with the first.
    """
    inside = (values >= np.min(windows)) & (values <= np.max(windows))
    if inside.sum() < 2:
        return list(windows)
    step, ends = np.median(np.diff(values[inside])), dict[float, float]()
    for low, high in windows:
        for end, i in ((low, values.searchsorted(low)), (high, values.searchsorted(high, "right"))):
            are_neighbours = 0 < i < len(values) and values[i] - values[i - 1] < 1.5 * step
            ends.setdefault(end, float(values[i - 1] + values[i]) / 2 if are_neighbours else end)
    moved = [(ends[low], ends[high]) for low, high in windows]
    return moved if all(low < high for low, high in moved) else list(windows)

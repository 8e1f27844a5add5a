"""Bins of the control variables."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reweightkit.arrays import Array, Floats
from reweightkit.stats.ranks import quantiles

_LOOKED_AT = 200_000


def points(values: Floats, weight: Floats, levels: Floats) -> Floats:
    """The distinct finite quantiles of the events that have weight, whatever its sign."""
    rows = np.flatnonzero((weight != 0) & np.isfinite(values))
    rows = rows[:: 1 + len(rows) // _LOOKED_AT]
    if not len(rows):
        return np.zeros(1)
    return np.unique(quantiles(values[rows], np.abs(weight[rows]), levels))


@dataclass(frozen=True)
class Cells:
    """Each event's bin in a grid. The outer bins are open."""

    index: Array
    count: int

    @classmethod
    def between(cls, control: Floats, edges: Sequence[Floats]) -> "Cells":
        index, count = np.zeros(control.shape[1], np.uint16), 1
        for values, inner in zip(control, edges, strict=True):
            index *= len(inner) + 1
            np.add(index, np.searchsorted(inner, values), out=index, casting="unsafe")
            count *= len(inner) + 1
        return cls(index, count)

    @classmethod
    def of_equal_weight(cls, control: Floats, weight: Floats, count: float) -> "Cells":
        """About `count` cells in all, and at least two along each of (controls, events)."""
        bins = max(2, round(count ** (1 / len(control))))
        return cls.between(control, [points(c, weight, np.arange(1, bins) / bins) for c in control])

    def __getitem__(self, rows: Array) -> "Cells":
        return Cells(self.index[rows], self.count)

    def sums(self, weight: Floats) -> Floats:
        return np.bincount(self.index, weight, self.count).astype(np.float64)

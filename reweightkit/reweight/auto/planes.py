"""Histograms of the residuals in the planes of two features, and their projections."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reweightkit.arrays import Array, Bytes, Floats, Ints
from reweightkit.jit import jit
from reweightkit.reweight.auto.coordinates import Scale
from reweightkit.reweight.auto.kernels import F
from reweightkit.reweight.auto.sides import Residuals, Sides
from reweightkit.threads import parallel_sum

CELLS = 32  # along each side of a plane
SPAN = 3.2  # a projection reaches so far from the centre
MOST_FEATURES = 12  # whose pairs are looked at
_REACH = 0.93  # of tanh(rank / 2), in which the cells are even


class FeatureCells(NamedTuple):
    """One feature's cells."""

    cell: Bytes  # of each code
    counts: Array  # of events, by code

    @classmethod
    def of(cls, rank: Scale) -> "FeatureCells":
        share = (np.tanh(rank.table / 2) / _REACH + 1) / 2
        return cls((share * CELLS).clip(0, CELLS - 1).astype(np.uint8), rank.counts)

    def means(self, table: Floats) -> Floats:
        """The mean in each cell of a function of the code."""
        sums = np.bincount(self.cell, self.counts * table, CELLS)
        return np.asarray(sums / np.bincount(self.cell, self.counts, CELLS).clip(1))


def rank_at(border: int) -> float:
    """The rank coordinate at which a cell begins."""
    return float(2 * np.arctanh((2 * border / CELLS - 1) * _REACH))


def fill_planes(
    sides: Sides,
    residuals: Sequence[Residuals],
    grids: dict[int, FeatureCells],
    pairs: Sequence[tuple[int, int]],
) -> Array:
    """The gradient and its variance by row, for pairs of features: (pairs, cells, cells, 2)."""
    if not pairs:
        return np.zeros((0, CELLS, CELLS, 2), F)
    features, places = np.unique(pairs, return_inverse=True)

    def of_range(task: tuple[int, slice]) -> Array:
        (k, rows), planes = task, np.zeros((len(pairs), CELLS, CELLS, 2), F)
        codes, residual, root = sides.both[k].sample.codes, *(a[rows] for a in residuals[k])
        cells = np.array([grids[f].cell.take(codes[f, rows]) for f in features])
        _fill(cells, residual, (residual**2 + root**2) / 2, places.reshape(-1, 2), planes)
        return planes

    return parallel_sum(of_range, sides.ranges())


def project(planes: Array, plane: Ints, along_a: Floats, along_b: Floats, bins: int) -> Array:
    """Histograms of a + b from -SPAN to SPAN: (gradient then variance, directions, bins).

    Each direction has a plane, and values of a and b for the cells along its two sides.
    """
    out = np.zeros((2, len(plane), bins), F)
    _project(planes, plane, (along_a + SPAN) * (bins / 2 / SPAN), along_b * (bins / 2 / SPAN), out)
    return out


@jit()
def _fill(cells: Bytes, gradient: Array, variance: Array, pairs: Ints, planes: Array) -> None:
    for p in range(len(pairs)):
        a, b = pairs[p, 0], pairs[p, 1]
        for i in range(len(gradient)):
            planes[p, cells[a, i], cells[b, i], 0] += gradient[i]
            planes[p, cells[a, i], cells[b, i], 1] += variance[i]


@jit()
def _project(planes: Array, plane: Ints, along_a: Floats, along_b: Floats, out: Array) -> None:
    last = out.shape[2] - 1.0
    for d in range(len(plane)):
        for a in range(CELLS):
            for b in range(CELLS):
                k = np.uint32(min(max(along_a[d, a] + along_b[d, b], 0.0), last))
                out[0, d, k] += planes[plane[d], a, b, 0]
                out[1, d, k] += planes[plane[d], a, b, 1]

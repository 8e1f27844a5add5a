"""MIGRAD on the cells, which are kept fine enough for the peaks."""

from collections.abc import Sequence

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.splot.likelihood import MassLikelihood

_CELLS_PER_WIDTH = {1: 4.0, 2: 1.5}  # by the number of variables


def _migrad(
    likelihood: MassLikelihood, values: Floats, which: list[int], lowest: Floats, tolerance: float
) -> Floats:
    from iminuit import Minuit

    values = values.copy()
    values[which] = np.maximum(values[which], lowest[which])
    scale, origin = likelihood.errors(values, which)[which], values[which]
    low, high = (lowest[which] - origin) / scale, (likelihood.high[which] - origin) / scale

    def at(offsets: Floats) -> Floats:
        moved = values.copy()
        moved[which] = origin + scale * offsets
        return moved

    margin = np.minimum(0.3, (high - low) / 4)  # MIGRAD cannot leave a bound that it starts on
    minuit = Minuit(
        lambda offsets: likelihood(at(offsets)), np.clip(0, low + margin, high - margin)
    )
    minuit.errordef, minuit.tol, minuit.strategy = Minuit.LIKELIHOOD, tolerance, 0
    minuit.limits, minuit.errors = np.c_[low, high], 1.0
    minuit.migrad(iterate=3)
    return min(at(np.array(minuit.values)), values, key=likelihood)


def _resolve_peaks(likelihood: MassLikelihood, values: Floats) -> tuple[bool, Floats]:
    """Divide the cells under narrow peaks; say if there were any, and give the lower bounds.

    No width may fall below that of a cell, where it could settle on the cell's centroid.
    """
    layout, low, divided = likelihood.layout, likelihood.low.copy(), False
    if likelihood.is_exact:
        return divided, low
    resolved, fineness = layout.resolve(values), _CELLS_PER_WIDTH[len(layout.ranges)]
    for axis in range(len(layout.ranges)):
        for leaf in layout.peaks(axis):
            widest = max(layout.with_role(leaf, "width"), key=resolved.__getitem__)
            position, width = resolved[leaf.slots[0]], resolved[widest]
            if likelihood.cell_size(axis, position) > width / fineness:
                cuts = position + width * np.arange(-4, 4, 0.5 / fineness)
                divided |= likelihood.divide_cells(axis, cuts)
            low[widest] = max(low[widest], min(likelihood.cell_size(axis, position), width / 2))
    return divided, low


def minimise(
    likelihood: MassLikelihood, values: Floats, which: Sequence[int], tolerance: float = 0.01
) -> Floats:
    """Move the chosen parameters to the nearest minimum."""
    for attempt in range(5 if which else 0):
        divided, low = _resolve_peaks(likelihood, values)
        if attempt and not divided:
            break
        values = _migrad(likelihood, values, list(which), low, tolerance)
    return values

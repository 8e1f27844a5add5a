"""Features that two samples hold at different resolutions, which no weight can change."""

import numpy as np

from reweightkit.arrays import Floats, Ints

SINGLE_PRECISION = 1e-6  # with room for a few operations
_GLANCE = 100_000  # rows of each sample
_ROWS_A_TOOTH, _FEWEST_TEETH = 5, 10


def unify_precision(original: Floats, target: Floats) -> None:
    """Bring each feature of both samples to the coarser one's values, in place.

    A test would tell a rounded value from an exact one, and 0.1 as a float from 0.1 as a double.
    """
    for rows in zip(original, target, strict=True):
        glances = [row[:: 1 + len(row) // _GLANCE] for row in rows]
        glance = np.concatenate(glances)
        values, counts = np.unique(glance[np.isfinite(glance)], return_counts=True)
        if counts.max(initial=0) < 3:
            continue
        _join_twins(rows, values[counts >= 3], counts[counts >= 3] / len(glance))
        combs = comb(*glances), comb(*glances[::-1])
        if grids := [teeth for teeth in combs if teeth is not None and _is_grid(teeth)]:
            for row in rows:
                _round_to(row, min(grids, key=len))


def _join_twins(rows: tuple[Floats, Floats], values: Floats, shares: Floats) -> None:
    steps = np.diff(values / 2, prepend=-np.inf, append=np.inf)  # halves cannot overflow
    is_twin = steps[1:-1] < SINGLE_PRECISION * np.abs(values[1:] / 2)
    is_twin &= steps[1:-1] < np.minimum(steps[:-2], steps[2:]) / 100  # and not a fine grid
    # A continuous feature has a few such pairs by chance, of next to no events.
    if shares[1:][is_twin].sum() > 1e-4:
        lower, upper = values[:-1][is_twin], values[1:][is_twin]
        for row in rows:
            index = upper.searchsorted(row).clip(max=len(upper) - 1)
            np.copyto(row, lower[index], where=row == upper[index])


def comb(own: Floats, other: Floats) -> Floats | None:
    """A sample's distinct values, if it repeats them while the other sample lies between them."""
    teeth, counts = np.unique(own[np.abs(own) < 1e300], return_counts=True)
    if len(teeth) < _FEWEST_TEETH:
        return None
    lonely = counts[np.argsort(counts)[:-2]]  # without two sentinels
    if lonely[lonely >= _ROWS_A_TOOTH].sum() <= lonely.sum() / 2:
        return None
    between = other[(other >= teeth[0]) & (other <= teeth[-1])]
    return teeth if np.isin(between, teeth).sum() < len(between) / 2 else None


def _is_grid(teeth: Floats) -> bool:
    """Whether a comb comes from rounding, and not from groups of rows with a value of their own."""
    steps = np.diff(teeth)
    return bool(np.isclose(steps[1:], steps[:-1], rtol=0.1, atol=0).mean() > 0.5)


def _round_to(values: Floats, grid: Floats) -> None:
    """Values in a hole of the grid, or beyond it, stay."""
    steps = np.diff(grid, prepend=-np.inf, append=np.inf)
    reach, index = np.minimum(steps[:-1], steps[1:]), nearest(values, grid)
    np.copyto(values, grid[index], where=np.abs(values - grid[index]) < reach[index])


def nearest(values: Floats, teeth: Floats) -> Ints:
    return np.searchsorted((teeth[:-1] + teeth[1:]) / 2, values, side="right")

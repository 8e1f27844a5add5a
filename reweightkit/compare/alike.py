"""What counts as the same in two samples: the rows of one event, and a value in two precisions."""

from dataclasses import replace

import numpy as np

from reweightkit.arrays import Floats, Ints, Keys
from reweightkit.compare.samples import Side
from reweightkit.stats.keys import hash_columns

_GLANCE = 20_000  # rows of each sample, among which what is common shows
SINGLE_PRECISION = 1e-6  # with room for a few operations


def by_events(original: Side, target: Side) -> tuple[Side, Side]:
    """The samples with a key for every row, and with the rows of each event joined.

    Where a sample has no keys, identical rows are copies of one event. Rows that are common, as
    with discrete features, are alike by chance, and so are those that the other sample has too.
    """
    sides = original, target
    keys = [hash_columns(s.x if s.key is None else [s.key], len(s)) for s in sides]
    glance = np.concatenate([key[:: 1 + len(key) // _GLANCE] for key in keys])
    values, counts = np.unique(glance, return_counts=True)
    for index, (side, key) in enumerate(zip(sides, keys, strict=True)):
        common = counts >= max(6, len(glance) // (2000 if side.key is None else 20))
        rows = np.flatnonzero(np.isin(key, values[common]))
        key[rows] = hash_columns([rows, np.full(len(rows), index)], len(rows))
    first, second = (
        replace(side, key=key, event=_number(key, other if side.key is None else other[:0]))
        for side, key, other in zip(sides, keys, keys[::-1], strict=True)
    )
    return first, second


def _number(key: Keys, by_chance: Keys) -> Ints | None:
    """Number the events; None if each is one row."""
    if np.diff(np.sort(key)).all():
        return None
    values, event = np.unique(key, return_inverse=True)
    alone = np.isin(values, by_chance)[event]
    return np.where(alone, len(values) + np.cumsum(alone), event)


def unify_precision(original: Floats, target: Floats) -> None:
    """Give each value of a discrete feature one spelling, in place.

    0.1 is not the same number as a float and as a double, and a test would see the two apart.
    """
    for rows in zip(original, target, strict=True):
        glance = np.concatenate([row[:: 1 + len(row) // (5 * _GLANCE)] for row in rows])
        values, counts = np.unique(glance[np.isfinite(glance)], return_counts=True)
        values = values[counts >= 3]
        steps = np.diff(values / 2, prepend=-np.inf, append=np.inf)  # halves cannot overflow
        is_twin = steps[1:-1] < SINGLE_PRECISION * np.abs(values[1:] / 2)
        is_twin &= steps[1:-1] < np.minimum(steps[:-2], steps[2:]) / 100  # and not a fine grid
        # A continuous feature has a few such pairs by chance, of next to no events.
        if counts[counts >= 3][1:][is_twin].sum() > 1e-4 * len(glance):
            lower, upper = values[:-1][is_twin], values[1:][is_twin]
            for row in rows:
                nearest = upper.searchsorted(row).clip(max=len(upper) - 1)
                np.copyto(row, lower[nearest], where=row == upper[nearest])

"""Which rows of a sample are one event."""

from dataclasses import replace

import numpy as np

from reweightkit.arrays import Ints, Keys
from reweightkit.compare.samples import Side
from reweightkit.stats.keys import all_distinct, hash_columns

_GLANCE = 20_000  # rows of each sample, among which what is common shows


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
    if all_distinct(key):
        return None
    values, event = np.unique(key, return_inverse=True)
    alone = np.isin(values, by_chance)[event]
    return np.where(alone, len(values) + np.cumsum(alone), event)

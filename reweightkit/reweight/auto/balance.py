"""Evening out weights that follow the features, as those of p_T slices or prescaled triggers do.

A likelihood counts a region by its weight, and so would overlook a tail of many light events.
One function of the features that divides both samples' weights leaves their ratio as it is.
"""

from dataclasses import dataclass, replace

import numpy as np

from reweightkit.arrays import Bytes, Floats
from reweightkit.reweight.auto.coordinates import CODES
from reweightkit.reweight.method import Pair
from reweightkit.threads import blocks
from reweightkit.trees.binning import Binned

_SAMPLE = 50_000
_MOST_GROUPS, _GROUP_EVENTS = 128, 30
_MOST_TABLES = 4
_UNEVEN = 0.25  # the variance of ln |w| that a feature must explain


@dataclass(frozen=True)
class _Typical:
    """The logarithm of a typical event's share of its sample: a sum of tables by code."""

    mean: float
    tables: list[tuple[int, Floats]]

    @classmethod
    def of(cls, sample: Binned) -> "_Typical":
        stride = 1 + np.count_nonzero(sample.weight) // _SAMPLE
        rows = stride * np.flatnonzero(sample.weight[::stride])
        if not len(rows):
            return cls(0.0, [])
        residual = np.log(np.abs(sample.weight[rows])) - np.log(sample.weight.sum())
        residual -= (mean := float(residual.mean()))
        tables: list[tuple[int, Floats]] = []
        while residual.var() > _UNEVEN and len(tables) < _MOST_TABLES:
            fits = [_fit_table(codes[rows], residual) for codes in sample.codes]
            feature = int(np.argmax([explained for explained, _ in fits]))
            explained, table = fits[feature]
            if explained < _UNEVEN:
                break
            tables.append((feature, table))
            residual -= table[sample.codes[feature, rows]]
        return cls(mean, tables)

    def __call__(self, codes: Bytes) -> Floats:
        start = np.full(codes.shape[1], self.mean)
        return sum((table[codes[feature]] for feature, table in self.tables), start)


def _fit_table(codes: Bytes, values: Floats) -> tuple[float, Floats]:
    """The variance that means in groups of codes explain beyond chance, and those means.

    A code without events takes the group of its neighbours.
    """
    counts, sums = np.bincount(codes, minlength=CODES), np.bincount(codes, values, CODES)
    size = max(len(codes) // _MOST_GROUPS, _GROUP_EVENTS)
    place = np.minimum(np.cumsum(counts) - counts // 2, max(len(codes) - size, 0)) // size
    occupied = np.unique(place[counts > 0])
    group = np.searchsorted(occupied, place).clip(max=len(occupied) - 1)
    events = np.bincount(group, counts)
    means = np.bincount(group, sums) / events
    explained = (events * means**2).sum() - 2 * len(means) * values.var()
    return float(explained / len(codes)), means[group]


def balanced(pair: Pair) -> Pair:
    """Both samples over the sum of their typical weights, which is as noisy as a region is."""
    original, target = _Typical.of(pair.original), _Typical.of(pair.target)
    if not original.tables and not target.tables:
        return pair

    def evened(sample: Binned) -> Binned:
        weight = sample.weight / sample.weight.sum()
        for rows in blocks(len(sample)):
            codes = sample.codes[:, rows]
            weight[rows] *= np.exp(-np.logaddexp(original(codes), target(codes)))
        return Binned(sample.codes, weight)

    even = replace(pair, original=evened(pair.original), target=evened(pair.target))
    totals = np.array([even.original.weight.sum(), even.target.weight.sum()])
    return even if ((totals > 0) & (totals < np.inf)).all() else pair

"""Evening out weights that follow the features, as those of p_T slices or prescaled triggers do.

A likelihood counts a region by its weight, and so would overlook a tail of many light events.
One function of the features that divides both samples' weights leaves their ratio as it is.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from reweightkit.arrays import Bytes, Floats
from reweightkit.threads import blocks
from reweightkit.trees.binning import Binned
from reweightkit.trees.kernels import CODES

Evener = Callable[..., Sequence[Binned] | None]  # as `evened`

_SAMPLE = 50_000
_MOST_GROUPS, _GROUP_EVENTS = 128, 30
_MOST_TABLES = 4
_UNEVEN = 0.25  # the variance of ln |w| that a feature must explain
# A few heavy events, as when one migrates from a lower slice, would drown all others. So ranges of
# codes that hold them count for less. Few and wide ones, lest the choice favour a fluctuation.
_RANGE, _HEAVY, _OUTLIER, _WORTHWHILE = 8, 2.0, 100.0, 2.0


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


def evened(*samples: Binned) -> Sequence[Binned] | None:
    """The samples over the sum of their typical weights, which is as noisy as a region is.

    None if they are even as they are.
    """
    typical = [_Typical.of(sample) for sample in samples]
    is_uneven = any(one.tables for one in typical)
    if not is_uneven and not any(map(_has_outliers, samples, typical)):
        return None

    def divided(sample: Binned) -> Binned:
        weight = sample.weight / sample.weight.sum()
        for rows in blocks(len(sample)):
            codes = sample.codes[:, rows]
            weight[rows] *= np.exp(-reduce(np.logaddexp, (one(codes) for one in typical)))
        return Binned(sample.codes, weight)

    even = [divided(sample) for sample in samples]
    for _ in range(_MOST_TABLES):
        gain, feature, factors = max(_damping(even, f) for f in range(len(even[0].codes)))
        if gain < _WORTHWHILE:
            break
        is_uneven = True
        for sample in even:
            sample.weight[:] *= np.array(factors)[sample.codes[feature] // _RANGE]
    return even if is_uneven and all(0 < one.weight.sum() < np.inf for one in even) else None


def _has_outliers(sample: Binned, typical: _Typical) -> bool:
    largest = max(sample.weight.max(), -sample.weight.min()) / sample.weight.sum()
    return bool(np.log(largest) - typical.mean > np.log(_OUTLIER))


def _damping(samples: Sequence[Binned], feature: int) -> tuple[float, int, list[float]]:
    """Factors for the ranges of a feature that hold events far heavier than the typical 1.

    First comes what they would gain in effective events, as a ratio.
    """
    absolute, squares = sums = np.zeros((2, len(samples), CODES // _RANGE))
    for side, sample in enumerate(samples):
        for rows in blocks(len(sample)):
            ranges, size = sample.codes[feature, rows] // _RANGE, np.abs(sample.weight[rows])
            sums[:, side] += [np.bincount(ranges, size**k, CODES // _RANGE) for k in (1, 2)]
    heaviness = squares.sum(axis=0) / absolute.sum(axis=0).clip(1e-300)
    factors = 1 / np.maximum(heaviness / _HEAVY, 1)

    def variance(factors: Floats) -> float:
        return float(((squares * factors**2).sum(1) / (absolute * factors).sum(1) ** 2).sum())

    return variance(np.ones(len(factors))) / variance(factors), feature, factors.tolist()

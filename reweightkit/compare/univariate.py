"""Two-sample tests of one feature, with p-values that hold for signed weights and for ties."""

import math
from dataclasses import dataclass, replace

import numpy as np
from pydantic import Field

from reweightkit.arrays import Array, Floats, Ints
from reweightkit.compare.nulls import COARSE, Bridge, normal_tail
from reweightkit.compare.projection import CELLS, Projection, Weighting, refreshed
from reweightkit.jit import jit
from reweightkit.record import Record
from reweightkit.stats.ranks import Ranking

_MOST_BINS = 20
_EVENTS_A_BIN = 40  # effective events of the smaller sample, on average
_FEWEST_IN_A_BIN = 10


class Outcome(Record):
    statistic: float
    p: float


class ChiSquared(Outcome):
    degrees_of_freedom: int


class FeatureTests(Record):
    ks: Outcome  # the largest distance between the distribution functions
    cvm: Outcome  # Cramer-von Mises' T
    mann_whitney: Outcome  # U / (n m): the chance that an original value is the larger
    chi2: ChiSquared
    p_observed: float = 0.0  # the least of the four in the pooled folds, without what they cancel
    noise: float = Field(0.0, exclude=True)  # sqrt(1/n + 1/m) of the effective sizes

    def p_values(self) -> list[float]:
        return [self.ks.p, self.cvm.p, self.mann_whitney.p, self.chi2.p]


@jit()
def _tabulate(cell: Array, share: Floats) -> Floats:
    sums = np.zeros((CELLS, 3))
    for i in range(len(cell)):
        sums[cell[i], 0] += share[i]
        sums[cell[i], 1] += abs(share[i])
        sums[cell[i], 2] += share[i] ** 2
    return sums


@dataclass(frozen=True)
class _Cells:
    """Sums over each cell's events; those of weights have a row for each side."""

    share: Floats
    absolute: Floats
    squares: Floats
    pooled: Floats
    measure: Floats  # like `pooled`, but of absolute weights
    grain: Floats
    curves: Floats

    @classmethod
    def of(cls, weighting: Weighting, projection: Projection) -> "_Cells":
        cells = np.split(projection.cell, [len(weighting.original)])
        sums = np.array([_tabulate(*side) for side in zip(cells, weighting.shares, strict=True)])
        share, absolute, squares = sums.transpose(2, 0, 1)
        for i, side in enumerate((weighting.original, weighting.target)):
            if side.event is not None:  # candidates may be alike in their place, or their spread
                place = cells[i] - CELLS / 2
                effects = (side.design_effect(v, weighting.shares[i]) for v in (place, abs(place)))
                squares[i] *= max(effects)
        pooled = (weighting.pooling[:, None] * share).sum(axis=0)
        measure = (weighting.scale[:, None] * absolute).sum(axis=0)
        return cls(share, absolute, squares, pooled, measure, projection.grain, projection.curves)

    def merged(self, count: int, smallest: float = 0.0) -> "_Cells":
        """At most `count` cells of about equal measure, which is above `smallest` in each."""
        below = np.cumsum(self.measure)
        group = np.minimum((count * (below - self.measure / 2)).astype(np.int64), count - 1)
        ends, done = [], 0.0
        for end in np.flatnonzero(np.diff(group)):
            if min(below[end] - done, below[-1] - below[end]) > smallest:
                ends.append(end)
                done = below[end]
        last: Ints = np.array([*ends, len(group) - 1])
        sums = self.share, self.absolute, self.squares, self.pooled, self.measure, self.grain
        a, b, c, d, e, f = (np.add.reduceat(s, np.r_[0, last[:-1] + 1], axis=-1) for s in sums)
        return _Cells(a, b, c, d, e, f, self.curves[:, last])


def feature_tests(weighting: Weighting, ranking: Ranking) -> FeatureTests:
    projection = weighting.project(ranking)
    fine = _Cells.of(weighting, projection)
    tests = observed = _tests(weighting, projection, fine)
    if weighting.folds > 1:
        as_seen = projection.curves[[0, 0]]
        observed = _tests(
            weighting, replace(projection, curves=as_seen), replace(fine, curves=as_seen)
        )
    noise = math.sqrt(fine.squares.sum())
    return tests.model_copy(update={"p_observed": min(observed.p_values()), "noise": noise})


def _tests(weighting: Weighting, projection: Projection, fine: _Cells) -> FeatureTests:
    coarse = fine.merged(COARSE)
    if len(coarse.measure) == 1:  # one value throughout
        return FeatureTests(
            ks=Outcome(statistic=0, p=1),
            cvm=Outcome(statistic=0, p=1),
            mann_whitney=Outcome(statistic=0.5, p=1),
            chi2=ChiSquared(statistic=0, p=1, degrees_of_freedom=0),
        )
    null = Bridge(coarse.pooled, coarse.squares.sum(axis=0))

    ks = projection.fresh_ks()
    grain = np.minimum(coarse.grain / coarse.measure**2, 1)
    squares = refreshed(projection.squares, (fine.measure * fine.curves**2).sum(axis=1))
    middles = fine.curves - np.diff(fine.curves, prepend=0) / 2
    area = refreshed(abs(projection.above - 0.5), np.abs((fine.pooled * middles).sum(axis=1)))
    return FeatureTests(
        ks=Outcome(statistic=ks, p=null.largest_p(ks, grain)),
        cvm=Outcome(
            statistic=squares / weighting.variances.sum(), p=null.squares_p(squares, coarse.measure)
        ),
        mann_whitney=Outcome(
            statistic=0.5 + np.copysign(area, projection.above - 0.5),
            p=min(2 * normal_tail(area / null.area_error()), 1),
        ),
        chi2=_chi_squared(fine, size=1 / fine.squares.sum(axis=1).max()),
    )


def _chi_squared(fine: _Cells, size: float) -> ChiSquared:
    """Pearson's test of homogeneity, carried over to weights."""
    from scipy.special import chdtrc

    count = int(np.clip(size / _EVENTS_A_BIN, 2, _MOST_BINS))
    bins = fine.merged(count, smallest=_FEWEST_IN_A_BIN / size)
    freedom = len(bins.measure) - 1
    if not freedom:
        return ChiSquared(statistic=0, p=1, degrees_of_freedom=0)
    # A side's variance is what it would be with the pooled share in the bin: its typical weight
    # there, times the absolute weight that it would then have.
    typical = bins.squares.sum(axis=1, keepdims=True) / bins.absolute.sum(axis=1, keepdims=True)
    typical = (bins.squares + typical**2) / (bins.absolute + typical)
    absolute = bins.absolute - bins.share + np.maximum(bins.pooled, 0)
    variance = (typical * absolute).sum(axis=0)
    # Normalising took a multiple of the pooled shares out of the differences, so that is free.
    pulls = np.diff(bins.curves, prepend=0) / np.sqrt(variance)
    free = bins.pooled / np.sqrt(variance)
    values = np.square(pulls).sum(axis=1) - (pulls * free).sum(axis=1) ** 2 / np.square(free).sum()
    statistic = max(float(values[1:].mean()), 0.0)
    return ChiSquared(statistic=statistic, p=chdtrc(freedom, statistic), degrees_of_freedom=freedom)

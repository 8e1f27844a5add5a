"""Two-sample tests of one feature, with p-values that hold for signed weights and for ties."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic import Field

from reweightkit.arrays import Array, Floats, Ints
from reweightkit.compare.nulls import COARSE, Bridge, normal_tail
from reweightkit.compare.projection import CELLS, Projection, Weighting, refreshed
from reweightkit.compare.ranges import RangeTest, range_test
from reweightkit.jit import jit
from reweightkit.record import Record
from reweightkit.stats.ranks import Ranking
from reweightkit.stats.variance import covariance_by_event

_MOST_BINS = 20
_EVENTS_A_BIN = 40  # effective events of the smaller sample, on average
_FEWEST_IN_A_BIN = 10
_ROUNDING = 1e-12  # the share of the rows' variance that stays where the samples are the same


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
    noise: float = Field(0.0, exclude=True)  # twice the largest error of D: sqrt(1/n + 1/m)
    worst: RangeTest | None = Field(None, exclude=True)  # the report has it as a cut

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
    covariance: Any  # of the sides' difference, sparse until merged; None if each row is an event

    @classmethod
    def of(cls, weighting: Weighting, projection: Projection) -> "_Cells":
        cells = np.split(projection.cell, [len(weighting.original)])
        sums = np.array([_tabulate(*side) for side in zip(cells, weighting.shares, strict=True)])
        share, absolute, squares = sums.transpose(2, 0, 1)
        covariance = None
        if weighting.events:
            event = np.concatenate(weighting.events)
            covariance = covariance_by_event(weighting.difference, projection.cell, event, CELLS)
        pooled = (weighting.pooling[:, None] * share).sum(axis=0)
        measure = (weighting.scale[:, None] * absolute).sum(axis=0)
        grain, curves = projection.grain, projection.curves
        return cls(share, absolute, squares, pooled, measure, grain, curves, covariance)

    def noise(self) -> Floats:
        """The covariance of the sides' difference."""
        by_rows = np.diag(self.squares.sum(axis=0))
        return by_rows if self.covariance is None else self.covariance + _ROUNDING * by_rows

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
        first, covariance = np.r_[0, last[:-1] + 1], self.covariance
        sums = self.share, self.absolute, self.squares, self.pooled, self.measure, self.grain
        a, b, c, d, e, f = (np.add.reduceat(s, first, axis=-1) for s in sums)
        if covariance is not None:
            members = np.repeat(np.eye(len(first)), last + 1 - first, axis=0)
            covariance = members.T @ (covariance @ members)
        return _Cells(a, b, c, d, e, f, self.curves[:, last], covariance)


def feature_tests(
    weighting: Weighting, feature: int, ranking: Ranking, tolerance: float
) -> FeatureTests:
    """All tests of the feature with this `ranking`; `tolerance` is that of a range's ratio."""
    projection = weighting.project(ranking)
    fine = _Cells.of(weighting, projection)
    tests = observed = _tests(weighting, projection, fine)
    if weighting.folds > 1:
        as_seen = projection.curves[[0, 0]]
        observed = _tests(
            weighting, replace(projection, curves=as_seen), replace(fine, curves=as_seen)
        )
    sums = np.array([fine.share, fine.absolute, fine.squares])
    worst = range_test(weighting, feature, projection.cell, sums, tolerance)
    return tests.model_copy(update={"p_observed": min(observed.p_values()), "worst": worst})


def _tests(weighting: Weighting, projection: Projection, fine: _Cells) -> FeatureTests:
    coarse = fine.merged(COARSE)
    if len(coarse.measure) == 1:  # one value throughout
        return FeatureTests(
            ks=Outcome(statistic=0, p=1),
            cvm=Outcome(statistic=0, p=1),
            mann_whitney=Outcome(statistic=0.5, p=1),
            chi2=ChiSquared(statistic=0, p=1, degrees_of_freedom=0),
        )
    null = Bridge(coarse.pooled, coarse.noise())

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
        noise=2 * math.sqrt(null.covariance.diagonal().max()),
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
    scale = np.sqrt(variance / bins.squares.sum(axis=0))
    # Normalising took a multiple of the pooled shares out of the differences.
    normalise = (np.eye(freedom + 1) - bins.pooled[:, None])[:-1] * scale
    differences = np.diff(bins.curves, prepend=0)[:, :-1].T
    values = (
        differences * np.linalg.solve(normalise @ bins.noise() @ normalise.T, differences)
    ).sum(axis=0)
    statistic = max(float(values[1:].mean()), 0.0)
    return ChiSquared(statistic=statistic, p=chdtrc(freedom, statistic), degrees_of_freedom=freedom)

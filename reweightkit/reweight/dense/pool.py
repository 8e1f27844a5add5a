"""The original and the target as one sample with labels, in the form that the dense fits take."""

from collections.abc import Sequence
from math import log
from typing import NamedTuple

import numpy as np

from reweightkit.arrays import Array, Bytes, Floats, Ints, Keys
from reweightkit.jit import jit
from reweightkit.reweight.auto.coordinates import Scale
from reweightkit.reweight.method import Pair
from reweightkit.stats.keys import uniform
from reweightkit.stats.variance import variance_by_event

F = np.float32

_MOST_ROWS = 2_000_000  # of each sample; beyond, the networks' size limits them, not the events
_MOST_CODES = 100_000_000  # of each sample
_LEAST_ROWS = 2000  # of both
_LOPSIDED = 16  # a sample with more times the other's effective events adds next to nothing
_HELD_OUT = 1 / 8
_PROBED = 50_000  # rows from which the design effect is taken
_LEAST_DESIGN_EFFECT = 0.02


class Pool(NamedTuple):
    """Rows in the order of their identity: any range is a fair part, and keeps events together.

    The weights are on the scale on which the likelihood's variance equals its curvature, so that
    priors and evidence mean what they do for unweighted, independent events.
    """

    codes: Bytes  # (features, rows)
    weight: Array
    is_target: Array  # 0 or 1
    log_odds: float  # the part of the logit that comes from the samples' sizes
    walls: tuple[float, float]  # as in `Pair`
    feature: Ints  # of each coordinate
    tables: Array  # each coordinate's value for each code

    def part(self, rows: slice | Array) -> "Pool":
        """Some of the rows, with the same coordinates."""
        codes, weight, is_target = (np.ascontiguousarray(a[..., rows]) for a in self[:3])
        return self._replace(codes=codes, weight=weight, is_target=is_target)

    def with_only(self, chosen: Sequence[int]) -> "Pool":
        """The same rows, with some of the coordinates."""
        return self._replace(feature=self.feature.take(chosen), tables=self.tables.take(chosen, 0))

    def coordinates_of(self, features: Sequence[int]) -> list[int]:
        """The numbers of all coordinates that belong to these features."""
        return np.flatnonzero(np.isin(self.feature, features)).tolist()

    def coordinates(self, rows: slice, chosen: Sequence[int]) -> Array:
        """The values of some coordinates: (chosen, rows)."""
        return np.array([self.tables[c].take(self.codes[self.feature[c], rows]) for c in chosen])

    def derivatives(self, rows: slice, log_ratio: Array) -> tuple[Array, Array]:
        """Each row's slope and curvature of the logistic loss, by its log ratio.

        Curvatures use |weight|, so as to stay positive.
        """
        f, weight = log_ratio.astype(F), self.weight[rows]
        slope = np.empty_like(f)
        fill_slopes(f, weight, self.is_target[rows], self.log_odds, self.walls, slope)
        net_share = max(weight.sum(), 0) / max(np.abs(weight).sum(), 1e-30)
        t = np.tanh((f + self.log_odds) / 2)
        return slope, net_share * np.abs(weight) * (1 - t * t) / 4


@jit(inline="always")
def tanh(t: F) -> F:
    """Lambert's continued fraction, good to four digits and vectorised."""
    t = min(max(t, F(-4.9)), F(4.9))
    y = t * t
    above = F(135135) + y * (F(17325) + y * (F(378) + y))
    return t * above / (F(135135) + y * (F(62370) + y * (F(3150) + y * F(28))))


@jit(fastmath=True)
def fill_slopes(
    f: Array,
    weight: Array,
    is_target: Array,
    log_odds: float,
    walls: tuple[float, float],
    out: Array,
) -> None:
    """The derivative of the weighted logistic loss by each row's log ratio `f`.

    Where a sample's net weight is negative, the loss falls without end. So a row of negative
    weight meets a parabolic wall once the ratio is extreme against its class.
    """
    high, low = F(walls[0]), F(walls[1])
    for i in range(len(out)):
        error = F(0.5) + F(0.5) * tanh(F(0.5) * (f[i] + F(log_odds))) - is_target[i]
        excess = min(f[i] + low, F(0)) if is_target[i] else max(f[i] - high, F(0))
        out[i] = weight[i] * error - F(0.5) * min(weight[i], F(0)) * excess


def pooled(pair: Pair, scales: Sequence[Scale], seed: int) -> tuple[Pool, Pool] | None:
    """The rows to train on, and those held out. None if there are too few, net of their signs."""
    samples = pair.original, pair.target
    sizes = [_effective_size(sample.weight) for sample in samples]
    most = min(_MOST_ROWS, _MOST_CODES / len(pair.binning.edges))
    kept = [
        uniform(keys, seed, 4) < min(most / len(keys), _LOPSIDED * min(sizes) / size)
        for keys, size in zip(pair.identity, sizes, strict=True)
    ]
    weights = [sample.weight[rows] for sample, rows in zip(samples, kept, strict=True)]
    if not all(weight.sum() > 0 for weight in weights):
        return None
    sizes = [_effective_size(weight) for weight in weights]
    whole = Pool(
        codes=np.hstack([s.codes.compress(k, axis=1) for s, k in zip(samples, kept, strict=True)]),
        weight=np.hstack([w / w.sum() * n for w, n in zip(weights, sizes, strict=True)], dtype=F),
        is_target=np.repeat(np.array([0, 1], F), [len(weight) for weight in weights]),
        log_odds=log(sizes[1] / sizes[0]),
        walls=pair.walls,
        feature=np.array([scale.coordinate.feature for scale in scales]),
        tables=np.array([scale.table for scale in scales], F),
    )
    identity = np.hstack([keys[rows] for keys, rows in zip(pair.identity, kept, strict=True)])
    order = np.argsort(identity, kind="stable")
    whole.weight[:] /= _design_effect(whole.part(order[:_PROBED]), identity[order[:_PROBED]])
    is_held_out = uniform(identity[order], seed, 5) < _HELD_OUT
    parts = whole.part(order[~is_held_out]), whole.part(order[is_held_out])
    totals = [part.weight[part.is_target == label].sum() for part in parts for label in (0, 1)]
    return parts if min(totals) > 0 and len(order) >= _LEAST_ROWS else None


def _effective_size(weight: Floats) -> float:
    return float(1 / np.square(weight / weight.sum()).sum())


def _design_effect(pool: Pool, identity: Keys) -> float:
    """The factor on the variance: above 1 for several rows an event, below for shared events."""
    event = np.unique(identity, return_inverse=True)[1]
    if event[-1] == len(event) - 1:
        return 1.0
    slope = pool.derivatives(slice(None), np.zeros(len(event)))[0]
    influence = slope * pool.coordinates(slice(None), range(len(pool.tables)))
    by_event, by_row = (variance_by_event([influence], e).sum() for e in ([event], None))
    return max(float(by_event / by_row), _LEAST_DESIGN_EFFECT) if by_row else 1.0

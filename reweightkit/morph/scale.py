"""The scale on which a variable is morphed: one without bounds, where a tie is an interval."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from reweightkit.arrays import Floats, Mask
from reweightkit.record import FloatArray, Record
from reweightkit.stats.ranks import quantiles
from reweightkit.stats.weighted import effective_size

FAR = 40.0  # the score that stands for infinity, where a tie lies at a bound
_GROSS = 0.03  # a share of events by which shapes differ, once their places and widths are alike
_PROBES = np.linspace(-1.5, 1.5, 61)  # where they are compared, in central 80% ranges
_FEWEST_FOR_OWN = 300  # effective events, for a sample's own scale
_OF_TARGET = 0.02  # its share in a scale of normal scores
_LOG_STEP = 1 / 50  # in a logarithm's table; the corrected density ripples by half as much
_NEAREST = 1e-3  # such a table nears a bound this much more closely than any event did


@dataclass(frozen=True)
class Support:
    """The values that a variable can take."""

    low: float = -math.inf
    high: float = math.inf
    step: float = 0.0  # 1 for integers
    masses: list[float] = field(default_factory=list)  # values that many events share
    sentinels: list[float] = field(default_factory=list)  # which stand for no measurement

    def measures(self, values: Floats) -> Mask:
        """Which of these are within the bounds, and no sentinels."""
        is_within = (values >= max(self.low, -1e300)) & (values <= min(self.high, 1e300))
        return is_within & ~np.isin(values, self.sentinels)

    def measured(self, values: Floats) -> Floats:
        """The values that it `measures`."""
        return values[self.measures(values)]


class Scale(Record):
    """A rising broken line from a variable's `values` to its `scores`.

    It ends at a bound, and otherwise runs straight on. A point mass occurs twice among the values,
    and a multiple of `step` stands for all that rounds to it: so each has an interval of scores.
    """

    values: FloatArray
    scores: FloatArray
    is_bounded: tuple[bool, bool] = (False, False)
    step: float = Field(0, ge=0)
    origin: float = 0  # of the steps
    sentinels: list[float] = []

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if self.values.ndim != 1 or len(self.values) < 2 or self.scores.shape != self.values.shape:
            raise ValueError("a scale needs two values or more, and a score for each")
        if (np.diff(self.values) < 0).any() or (np.diff(self.scores) < 0).any():
            raise ValueError("the values and scores of a scale must rise")
        return self

    @property
    def has_ties(self) -> bool:
        """Whether any value stands for an interval of scores: a step, or a point mass."""
        return bool(self.step or not np.diff(self.values).all())

    def interval(self, values: Floats) -> tuple[Floats, Floats]:
        """The lowest and highest score of each value; NaN for one that is to stay as it is."""
        is_kept = ~(np.abs(values) < 1e300) | np.isin(values, self.sentinels)
        is_kept |= self.is_bounded[0] & (values < self.values[0])
        is_kept |= self.is_bounded[1] & (values > self.values[-1])
        values = np.where(is_kept, np.nan, values)
        high = _along(values + self.step / 2, self.values, self.scores)
        if not self.has_ties:
            return high, high
        return -_along(self.step / 2 - values, -self.values[::-1], -self.scores[::-1]), high

    def value(self, scores: Floats) -> Floats:
        """The variable's value at each score."""
        low, high = np.where(self.is_bounded, self.scores[[0, -1]] * (1 - 1e-9), [-np.inf, np.inf])
        values = _along(scores.clip(low, high), self.scores, self.values)
        if not self.step:
            return values
        steps = np.rint((values - self.origin) / self.step)
        # Three tenths are 3 / 10, which 3 * 0.1 is not.
        return self.origin + (steps / (1 / self.step) if self.step < 1 else steps * self.step)

    @classmethod
    def of(cls, original: Floats, target: Floats, support: Support) -> "Scale":
        """The scale for these values of both samples; the scores have a spread of about 1."""
        original, target = support.measured(original), support.measured(target)
        values = np.r_[original, target]
        is_bounded = support.low > -math.inf, support.high < math.inf
        if not len(values) or values.min() == values.max():  # bounds that leave nothing to move
            points, scores = np.repeat([*values, 0.0][0], 2), np.array([-FAR, FAR])
            is_bounded = True, True
        elif support.step or support.masses:
            # Ties are broken as the original's scores lie, so it is those that must be Gaussian.
            some = np.sort(target)[:: 1 + int(len(target) / (1 + _OF_TARGET * len(original)))]
            mostly_original = np.r_[original, some, values.min(), values.max()]
            points, scores = _normal_scores(mostly_original, support)
        else:
            points, scores = _unbounded(values, support)
        return cls._of_table(points, scores, is_bounded, values, support)

    @classmethod
    def of_one(cls, values: Floats, weight: Floats, support: Support) -> "Scale":
        """The scale on which one sample's weighted values are Gaussian."""
        is_measured = support.measures(values)
        values, weight = values[is_measured], weight[is_measured]
        if values.min() == values.max():
            return cls.of(values, values, support)
        points, scores = _normal_scores(values, support, weight, more_points=20)
        is_bounded = support.low > -math.inf, support.high < math.inf
        return cls._of_table(points, scores, is_bounded, values, support)

    @classmethod
    def _of_table(
        cls,
        points: Floats,
        scores: Floats,
        is_bounded: tuple[bool, bool],
        values: Floats,
        support: Support,
    ) -> "Scale":
        origin = math.remainder(values[0], support.step) if support.step and len(values) else 0
        return cls(
            values=points,
            scores=scores,
            is_bounded=is_bounded,
            step=support.step,
            origin=origin if abs(origin) > support.step / 1000 else 0,
            sentinels=support.sentinels,
        )


def differ_grossly(
    scale: Scale, support: Support, samples: Sequence[tuple[Floats, Floats]]
) -> bool:
    """Whether two samples' (values, weights) are too unlike for smooth modes on a shared scale."""
    shapes, masses, places, noise = [], [], [], 0.0
    for values, weight in samples:
        is_measured = support.measures(values)
        values, weight = values[is_measured], weight[is_measured]
        if not weight.sum() > 0 or effective_size(weight) < _FEWEST_FOR_OWN:
            return False
        share, scores = weight / weight.sum(), scale.interval(values)[1]
        low, middle, high = quantiles(values if scale.has_ties else scores, share, [0.1, 0.5, 0.9])
        places.append((middle, high - low))
        masses.append([share[values == mass].sum() for mass in support.masses])
        shapes.append([share[scores <= middle + z * (high - low)].sum() for z in _PROBES])
        noise += 1 / effective_size(weight)
    chance = _GROSS + 2 * math.sqrt(noise)
    if support.masses:
        least, most = np.sort(masses, axis=0)
        # A fit on a shared scale runs away within a tie that is wider in the target.
        is_unlike = (most > 5 * least) | np.less(masses[0], masses[1])
        return bool((is_unlike & (most - least > chance)).any())
    (first, second), (narrow, wide) = (sorted(both) for both in zip(*places, strict=True))
    if wide > 5 * max(narrow, support.step) or second - first > 2 * max(wide, support.step):
        return True
    return not support.step and bool(np.abs(np.subtract(shapes[0], shapes[1])).max() > chance)


def _along(x: Floats, xs: Floats, ys: Floats) -> Floats:
    """A broken line that runs on beyond its ends; at a jump, the upper value."""
    y = np.interp(x, xs, ys)
    for end, inner, beyond in ((0, 1, x < xs[0]), (-1, -2, x > xs[-1])):
        if beyond.any() and xs[end] != xs[inner]:
            y[beyond] += (x[beyond] - xs[end]) * ((ys[end] - ys[inner]) / (xs[end] - xs[inner]))
    return np.asarray(y)


def _unbounded(values: Floats, support: Support) -> tuple[Floats, Floats]:
    """The variable itself, the logarithm of its distance from a bound, or its logit between two."""
    low, high = support.low, support.high
    if (low, high) == (-math.inf, math.inf):
        points = scores = np.quantile(values, [0, 1])
    else:
        inner = values[(values > low) & (values < high)]
        above, below = (d if np.isfinite(d).all() else 1 for d in (inner - low, high - inner))
        reached = np.log(above / below)
        first, last = reached.min() + math.log(_NEAREST), reached.max() - math.log(_NEAREST)
        start, stop = np.quantile(reached, [0.001, 0.999]) + np.array([-0.5, 0.5])
        scores = np.r_[
            _evenly(first, start, 10 * _LOG_STEP)[:-1],
            _evenly(start, stop, _LOG_STEP)[:-1],
            _evenly(stop, last, 10 * _LOG_STEP),
        ]
        if high == math.inf:
            points = low + np.exp(scores)
        elif low == -math.inf:
            points = high - np.exp(-scores)
        else:
            points = low + (high - low) / (1 + np.exp(-scores))
        points[[0, -1]] = np.where(np.isfinite([low, high]), [low, high], points[[0, -1]])
        points, distinct = np.unique(points.clip(low, high), return_index=True)
        scores = scores[distinct]
    left, centre, right = np.interp(np.quantile(values, [0.1, 0.5, 0.9]), points, scores)
    return points, (scores - centre) / ((right - left) / 2.5 or scores[-1] - scores[0])


def _evenly(first: float, last: float, step: float) -> Floats:
    return np.linspace(first, last, min(2 + int((last - first) / step), 1000))


def _normal_scores(
    values: Floats, support: Support, weight: Floats | None = None, more_points: int = 0
) -> tuple[Floats, Floats]:
    """The scale on which these values, with their ties spread out, are Gaussian.

    Up to `more_points` mark the edges of gaps and of narrow peaks. A shared scale must not have
    those, or it would squeeze the other sample's events that lie in a gap.
    """
    distinct, index = np.unique(values, return_inverse=True)
    running = np.cumsum(np.bincount(index, weight))
    upto = np.maximum.accumulate(running / running[-1]).clip(0, 1)  # negative weights make it fall
    levels = [NormalDist().cdf(z) for z in np.arange(-3.5, 3.6, 0.25)]
    chosen = np.unique([0, *upto.searchsorted(levels), len(distinct) - 1])
    chosen = np.union1d(chosen, np.flatnonzero(np.isin(distinct, support.masses)))
    for _ in range(more_points):
        errors = np.abs(np.interp(distinct, distinct[chosen], upto[chosen]) - upto)
        if errors.max() < 0.003 + 0.5 / math.sqrt(len(values)):
            break
        chosen = np.union1d(chosen, errors.argmax())
    x, below, upto = distinct[chosen], np.r_[0, upto][chosen], upto[chosen]
    if support.step:  # the edges between values
        points, shares = np.r_[x[0] - support.step / 2, x + support.step / 2], np.r_[0, upto]
    else:
        is_mass = np.isin(x, support.masses)
        is_kept = np.c_[is_mass, np.ones(len(x), bool)].ravel()
        points = np.repeat(x, 2)[is_kept]
        shares = np.c_[below, np.where(is_mass, upto, (below + upto) / 2)].ravel()[is_kept]
    least = 0.25 / len(values)
    scores = np.array([NormalDist().inv_cdf(share) for share in shares.clip(least, 1 - least)])

    # The table goes on to a bound, and a tie at a bound takes all scores beyond it.
    low, high = support.low - support.step / 2, support.high + support.step / 2
    if low > -math.inf:
        start = int(points[0] < low + support.step / 2 or points[0] == points[1] == low)
        points, scores = np.r_[low, points[start:]], np.r_[-FAR, scores[start:]]
    if high < math.inf:
        stop = len(points) - (points[-1] > high - support.step / 2 or points[-2] == high)
        points, scores = np.r_[points[:stop], high], np.r_[scores[:stop], FAR]
    return points, scores

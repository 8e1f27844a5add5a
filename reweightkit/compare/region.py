"""The box in feature space in which two samples differ most significantly."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from reweightkit.arrays import Array, Bytes, Floats, Ints, Mask
from reweightkit.record import Record
from reweightkit.trees.binning import MISSING, Binning

_GROUP = 32  # codes that count as one while pairs of features are searched
_MOST_CONDITIONS = 3
# A further bound must raise chi-squared by this factor and this much, or the cut stays simpler.
_WORTH_FACTOR, _WORTH = 1.05, 8.0

Box = dict[int, tuple[int, int]]  # the first code and the one past the last, by feature
_EVERYTHING = (0, MISSING + 1)


class Condition(Record):
    """low <= feature < high, where None is no bound; or that the feature is `missing`."""

    feature: int
    low: float | None = None
    high: float | None = None
    missing: bool = False

    def holds(self, x: Floats) -> Mask:
        values = x[self.feature]
        passes = np.isnan(values) == self.missing
        if self.low is not None:
            passes &= values >= self.low
        if self.high is not None:
            passes &= values < self.high
        return np.asarray(passes)


def find_region(
    binning: Binning, codes: Bytes, difference: Floats, features: Sequence[int]
) -> list[Condition]:
    """Bound a few of `features`. `difference` is each event's share, negated for one sample."""
    search = _Search(codes, difference)
    # Pairs first: where only a correlation differs, no single bound gains anything.
    starts = [search.best_rectangle(*pair) for pair in combinations(features, 2)]
    box = max(starts, key=lambda start: start[0])[1] if starts else {}
    for _ in range(2):
        for feature in [*box, *(f for f in features if f not in box)]:
            others = {f: bounds for f, bounds in box.items() if f != feature}
            if len(others) < _MOST_CONDITIONS:
                bounds = search.best_interval(feature, others)
                box = others if bounds == _EVERYTHING else box | {feature: bounds}
    return [_condition(binning, feature, *bounds) for feature, bounds in box.items()]


class _Search:
    def __init__(self, codes: Bytes, difference: Floats) -> None:
        self._codes = codes
        self._sums = difference, np.square(difference)
        self._variance = float(self._sums[1].sum())

    def _tables(self, index: Array, size: int, rows: Ints | slice = slice(None)) -> Floats:
        return np.array([np.bincount(index[rows], sums[rows], size) for sums in self._sums])

    def _chi_squared(self, sums: Floats) -> Floats:
        """Of the inside against the outside. The floor keeps a handful of events from winning."""
        variance = sums[1] * (1 - sums[1] / self._variance)
        return np.asarray(sums[0] ** 2 / (np.abs(variance) + 1e-3 * self._variance))

    def best_rectangle(self, first: int, second: int) -> tuple[float, Box]:
        size = (MISSING + 1) // _GROUP
        index = self._codes[first] // _GROUP * size + self._codes[second] // _GROUP
        below = np.zeros((2, size + 1, size + 1))
        below[:, 1:, 1:] = self._tables(index, size**2).reshape(2, size, size).cumsum(1).cumsum(2)
        low, high = np.triu_indices(size + 1, 1)
        strips = below[:, high] - below[:, low]
        values = self._chi_squared(strips[:, :, high] - strips[:, :, low])
        best = np.unravel_index(values.argmax(), values.shape)
        bounds = [(int(low[i]) * _GROUP, int(high[i]) * _GROUP) for i in best]
        return float(values.max()), dict(zip((first, second), bounds, strict=True))

    def best_interval(self, feature: int, within: Box) -> tuple[int, int]:
        inside = np.ones(self._codes.shape[1], np.bool_)
        for other, (start, stop) in within.items():
            inside &= (self._codes[other] >= start) & (self._codes[other] <= stop - 1)
        table = self._tables(self._codes[feature], MISSING + 1, np.flatnonzero(inside))
        below = np.c_[[0, 0], table.cumsum(axis=1)]
        low, high = np.triu_indices(MISSING + 1, 1)  # of numbers; then NaN alone, and no bound
        low, high = np.r_[0, MISSING, low], np.r_[MISSING + 1, MISSING + 1, high]
        bounds = np.r_[0, 0.5, np.maximum(1 * (low[2:] > 0) + (high[2:] < MISSING), 1)]
        values = self._chi_squared(below[:, high] - below[:, low])
        best = (values / _WORTH_FACTOR**bounds - _WORTH * bounds).argmax()
        return int(low[best]), int(high[best])


def _condition(binning: Binning, feature: int, start: int, stop: int) -> Condition:
    if start == MISSING:
        return Condition(feature=feature, missing=True)
    centres, edges = binning.centres[feature], binning.edges[feature]

    def bound(code: int) -> float | None:
        """The edge below a code, in the fewest digits that keep the bins' centres apart."""
        if not 0 < code < len(centres):
            return None
        rounded = (float(f"{edges[code - 1]:.{digits}g}") for digits in range(1, 18))
        fitting = (value for value in rounded if centres[code - 1] < value <= centres[code])
        return next(fitting, float(edges[code - 1]))

    return Condition(feature=feature, low=bound(start), high=bound(stop))

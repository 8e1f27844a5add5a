"""One feature of two weighted samples: exact distances, and curves on fine cells."""

from dataclasses import dataclass

import numpy as np

from reweightkit.arrays import Array, Bytes, Floats, Ints, Mask
from reweightkit.compare.samples import Side, held_out
from reweightkit.errors import InputError
from reweightkit.jit import jit
from reweightkit.stats.ranks import Ranking, rank

CELLS = 1024


def ranking(original: Side, target: Side, feature: int) -> Ranking:
    """The order of a feature over the original's events followed by the target's."""
    return rank(np.concatenate([original.x[feature], target.x[feature]]))


def shares(original: Floats, target: Floats) -> tuple[Floats, Floats]:
    """Each event's part of its sample's total weight."""
    totals = original.sum(), target.sum()
    if not min(totals) > 0:
        raise InputError("a sample whose total weight is not positive cannot be compared")
    return original / totals[0], target / totals[1]


@jit()
def _largest(order: Ints, last: Mask, difference: Floats) -> float:
    largest = running = 0.0
    for i in range(len(order)):
        running += difference[np.uint64(order[i])]  # unsigned, to spare the test for a sign
        if last[i]:
            largest = max(largest, abs(running))
    return largest


@jit()
def _sweep(
    order: Ints, last: Mask, difference: Floats, split: int, scale: Floats, cell: Array
) -> tuple[float, float, float, Floats]:
    """Walk up the distinct values for the exact distances, and note each event's cell."""
    largest = squares = area = running = before = measured = measure = of_target = 0.0
    # Scattered memory is reached in loops of its own, where many accesses are in flight at once.
    steps, cells = np.empty(len(order)), np.empty(len(order), np.uint16)
    for i in range(len(order)):
        steps[i] = difference[np.uint64(order[i])]
    grain = np.zeros(CELLS)
    for i in range(len(order)):
        side = np.uint64(order[i] >= split)
        running += steps[i]
        of_target += steps[i] * side
        measure += abs(steps[i]) * scale[side]
        if last[i]:
            largest = max(largest, abs(running))
            squares += measure * running**2
            area += of_target * (before + running)
            cells[i] = min(int(CELLS * (measured + measure / 2)), CELLS - 1)
            grain[cells[i]] += measure**2
            measured += measure
            before, measure, of_target = running, 0.0, 0.0
    here = cells[-1]
    for i in range(len(order) - 1, -1, -1):
        here = cells[i] if last[i] else here
        cell[np.uint64(order[i])] = here
    return largest, squares, 0.5 + area / 2, grain


@jit()
def _by_fold(cell: Array, fold: Bytes, weight: Floats, folds: int) -> Floats:
    sums = np.zeros((folds, CELLS))
    for i in range(len(cell)):
        sums[min(fold[i], folds - 1), cell[i]] += weight[i]
    return sums


@dataclass(frozen=True)
class Projection:
    """The difference D = F_original - F_target of the distribution functions.

    Its cells hold equal parts of the pooled sample, but never divide equal values.
    """

    ks: float  # max |D|
    squares: float  # the mean of D^2 over the pooled sample
    above: float  # P(original > target), with ties as half
    grain: Floats  # for each cell, the sum of its distinct values' squared parts of the pool
    cell: Array  # of each event
    curves: Floats  # D at each cell's end: as it is, then as fresh events would give it

    def fresh_ks(self) -> float:
        return min(refreshed(self.ks, np.abs(self.curves).max(axis=1)), max(self.ks, 1))


def refreshed(exact: float, on_curves: Floats) -> float:
    """An exact statistic, moved by as much as the folds' noise moves its version on cells."""
    return exact + float((on_curves[1:] - on_curves[0]).mean())


class Weighting:
    """Two samples with their final weights, ready to be projected on any feature.

    `factors` has a row for each fold's model, and every event takes that of its own fold. That
    model has learnt a part `a` of the other folds' fluctuations, so in the pooled folds these
    cancel: D has the variance (1 - a)^2 s^2, where fresh samples of the same size would give
    (1 + a^2) s^2. A single fold has too much, being small. The missing 2 a s^2 is measured within
    the folds and put back, and a statistic is the mean of its values on the curves that result.
    """

    def __init__(
        self,
        original: Side,
        target: Side,
        factors: Floats | None = None,
        events: list[Ints] | None = None,
    ) -> None:
        """`events` are the `event_numbers`, which only the tests' variances need."""
        self.original, self.target, self.events = original, target, events
        self.weight = self.averaged = original.weight
        self.folds = 1 if factors is None else len(factors)
        if factors is not None:
            if factors.shape[1:] != original.weight.shape:
                raise ValueError("expected a row of factors for each fold's model")
            self.weight = original.weight * held_out(factors, original.fold)
            self.averaged = original.weight * factors.mean(axis=0)
        self.shares = shares(self.weight, target.weight)
        self.difference = np.concatenate([self.shares[0], -self.shares[1]])
        self.variances = np.array([np.square(side).sum() for side in self.shares])
        # The pooled sample counts each side by its effective size, and each event by |weight|.
        self.pooling = self.variances[::-1] / self.variances.sum()
        self.scale = self.pooling / [np.abs(side).sum() for side in self.shares]

    def pooled_ks(self, ranking: Ranking) -> float:
        return _largest(*ranking, self.difference)

    def project(self, ranking: Ranking) -> Projection:
        cell, split = np.empty(len(self.difference), np.uint16), len(self.original)
        exact = _sweep(*ranking, self.difference, split, self.scale, cell)
        original, own = self._running(cell[:split], self.original, self.weight)
        target, of_target = self._running(cell[split:], self.target, self.target.weight)
        noise = np.zeros((1, CELLS))
        if self.folds > 1:
            _, averaged = self._running(cell[:split], self.original, self.averaged)
            noise = _cancelled(by_models=own - averaged, by_events=averaged - of_target)
        return Projection(*exact, cell, original - target + np.vstack([np.zeros(CELLS), noise]))

    def _running(self, cell: Array, side: Side, weight: Floats) -> tuple[Floats, Floats]:
        """The distribution function, and how each fold's departs from it, to first order."""
        parts = np.cumsum(_by_fold(cell, side.fold, weight, self.folds), axis=1)
        parts /= parts[:, -1].sum()
        whole = parts.sum(axis=0)
        return whole, self.folds * (parts - parts[:, -1:] * whole)


def _cancelled(by_models: Floats, by_events: Floats) -> Floats:
    """A curve for each fold with the variance 2 a s^2, from the two ways in which folds differ.

    Their events make them differ with the variance (folds - 1) s^2, and their models follow with
    the slope a / (folds - 1). The shape is the models': a smooth one has learnt no fine ripple.
    """
    most = np.square(by_events).sum() / (len(by_events) - 1)
    covariance = np.clip((by_models * by_events).sum(), 0, most)
    size = np.square(by_models).sum()
    return np.asarray(by_models * np.sqrt(2 * covariance / size) if size else by_models)

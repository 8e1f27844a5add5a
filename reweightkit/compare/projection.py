"""One feature of two weighted samples: exact distances, and a table of fine cells."""

from dataclasses import dataclass

import numpy as np

from reweightkit.arrays import Array, Bytes, Floats, Ints, Mask
from reweightkit.compare.samples import Side, held_out
from reweightkit.errors import InputError
from reweightkit.jit import jit
from reweightkit.stats.ranks import Ranking, rank

CELLS = 1024
# The columns of a table. The first three are pairs: the original's, then the target's.
SHARE, ABSOLUTE, SQUARES, STEP_SQUARES, MEASURE = 0, 2, 4, 6, 7


def ranking(original: Side, target: Side, feature: int) -> Ranking:
    """The order of a feature over the original's events followed by the target's."""
    return rank(np.concatenate([original.x[feature], target.x[feature]]))


def shares(original: Floats, target: Floats) -> Floats:
    """Each event's part of its sample's total weight: the original's, then the target's."""
    totals = original.sum(), target.sum()
    if not min(totals) > 0:
        raise InputError("a sample whose total weight is not positive cannot be compared")
    return np.concatenate([original / totals[0], target / totals[1]])


@jit()
def _sweep(
    order: Ints, last: Mask, share: Floats, split: int, scale: Floats, table: Floats, cell: Array
) -> tuple[float, float, float]:
    """Walk up the values, with `share` in their order; fill `table`, and `cell` if it has room."""
    largest = squares = above = below_original = below_target = measured = 0.0
    original = target = original_size = target_size = original_square = target_square = 0.0
    start = 0
    for i in range(len(order)):
        of_target = share[i] * (order[i] >= split)
        of_original = share[i] - of_target
        original += of_original
        target += of_target
        original_size += abs(of_original)
        target_size += abs(of_target)
        original_square += of_original**2
        target_square += of_target**2
        if not last[i]:
            continue
        measure = scale[0] * original_size + scale[1] * target_size
        above += original * (below_target + target / 2)
        below_original += original
        below_target += target
        largest = max(largest, abs(below_original - below_target))
        squares += measure * (below_original - below_target) ** 2
        here = min(int(CELLS * (measured + measure / 2)), CELLS - 1)
        measured += measure
        table[here, SHARE] += original
        table[here, SHARE + 1] += target
        table[here, ABSOLUTE] += original_size
        table[here, ABSOLUTE + 1] += target_size
        table[here, SQUARES] += original_square
        table[here, SQUARES + 1] += target_square
        table[here, STEP_SQUARES] += (original_square + target_square) ** 2
        table[here, MEASURE] += measure
        if len(cell):
            for j in range(start, i + 1):
                cell[order[j]] = here
        original = target = original_size = target_size = original_square = target_square = 0.0
        start = i + 1
    return largest, squares, above


@jit()
def _by_fold(cell: Array, fold: Bytes, weight: Floats, folds: int) -> Floats:
    sums = np.zeros((folds, CELLS))
    for i in range(len(cell)):
        sums[fold[i], cell[i]] += weight[i]
    return sums


@dataclass(frozen=True)
class Projection:
    """The difference D = F_original - F_target of the distribution functions."""

    ks: float  # max |D|
    squares: float  # the mean of D^2 over the pooled sample
    above: float  # P(original > target), with ties as half
    table: Floats  # (CELLS, columns): cells of equal measure, which never divide equal values
    noise: Floats  # (folds, CELLS): what fresh events would add to D; see `Weighting`

    def curves(self) -> Floats:
        """D at the end of each cell; first as it is, then with each fold's noise."""
        curve = np.cumsum(self.table[:, SHARE] - self.table[:, SHARE + 1])
        return np.vstack([curve, curve + self.noise])

    def fresh_ks(self) -> float:
        return refreshed(self.ks, np.abs(self.curves()).max(axis=1))


def refreshed(exact: float, on_curves: Floats) -> float:
    """An exact statistic, moved by as much as the folds' noise moves its version on cells."""
    return exact + float((on_curves[1:] - on_curves[0]).mean())


class Weighting:
    """Two samples with their final weights, ready to be projected on any feature.

    A fold's model has learnt a part `a` of the other folds' fluctuations, so in the pooled folds
    these cancel: D has the variance (1 - a)^2 s^2, where fresh samples of the same size would
    give (1 + a^2) s^2. A single fold has too much, being small. Hence `a` is measured from the
    way in which the folds' curves differ, and each fold's own fluctuation, scaled to the missing
    variance 2 a s^2, is put back. A statistic is the mean of its values on those curves.
    """

    def __init__(self, original: Side, target: Side, correction: Floats | None = None) -> None:
        self.original, self.target = original, target
        self.weight = self.common = original.weight
        self.folds, self.has_every_model = 1, False
        if correction is not None:
            self.weight = original.weight * held_out(correction, original.fold)
            self.folds = 1 + int(max(original.fold.max(), target.fold.max()))
            self.has_every_model = correction.ndim == 2
            if self.has_every_model:
                self.common = original.weight * correction.mean(axis=0)
        self.share = shares(self.weight, target.weight)
        sides = np.split(self.share, [len(original)])
        self.variances = np.array([np.square(side).sum() for side in sides])
        # The pooled sample counts each side by its effective size, and each event by |weight|.
        self.pooling = self.variances[::-1] / self.variances.sum()
        self.scale = self.pooling / [np.abs(side).sum() for side in sides]

    def project(self, ranking: Ranking) -> Projection:
        table = np.zeros((CELLS, MEASURE + 1))
        cell = np.empty(len(self.share) if self.folds > 1 else 0, np.uint16)
        share = self.share.take(ranking.order)
        distances = _sweep(*ranking, share, len(self.original), self.scale, table, cell)
        noise = self._noise(cell) if self.folds > 1 else np.zeros((1, CELLS))
        return Projection(*distances, table, noise)

    def _noise(self, cell: Array) -> Floats:
        original_cell, target_cell = np.split(cell, [len(self.original)])
        target = self._fluctuations(target_cell, self.target.fold, self.target.weight)
        own = self._fluctuations(original_cell, self.original.fold, self.weight) - target
        # With one correction for all folds, they differ by their events alone.
        events = self._fluctuations(original_cell, self.original.fold, self.common) - target
        models, others = own - events, self.folds - 1
        size = np.square(events).sum() + 1e-300
        if self.has_every_model:
            learnt = np.clip(others * (models * events).sum() / size, 0, 1)
        else:  # the scatter of the correction itself hides the slope, but bounds it
            learnt = min(others * np.sqrt(np.square(models).sum() / size), 1)
            events = own / (1 + learnt / others)
        return np.asarray(events * np.sqrt(2 * learnt / others))

    def _fluctuations(self, cell: Array, fold: Bytes, weight: Floats) -> Floats:
        """Each fold's distribution function less that of all, to first order."""
        running = np.cumsum(_by_fold(cell, fold, weight, self.folds), axis=1) / weight.sum()
        return np.asarray(self.folds * (running - running[:, -1:] * running.sum(axis=0)))

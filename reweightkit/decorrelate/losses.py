"""Losses that know the control variables. Each wraps a loss of signal against background."""

import numpy as np

from reweightkit.arrays import Array, Floats, Ints
from reweightkit.decorrelate.cells import Cells
from reweightkit.jit import jit
from reweightkit.trees.losses import Loss

_SCORE_BINS = 128
_STIFFNESS = 0.56  # of the penalty's largest curvature; steps are stable above a half
_TILT = 1.2  # hard cuts keep few events, and would count for little


class Conditional(Loss):
    """The loss with a free offset in each cell, so that the control itself is worth nothing.

    What the trees learn is then what separates the classes at a fixed value of the control.
    """

    def __init__(self, loss: Loss, cells: Cells, offsets: Floats) -> None:
        super().__init__(loss.events)
        self._loss, self._cells = loss, cells
        self._offsets = offsets  # shared with the held-out loss, and moved by `derivatives`
        self._damping = float(np.abs(loss.events.weight).mean())

    def settle(self, score: float) -> None:
        """Find the offsets for scores that are all alike, as they are before the first tree."""
        for _ in range(6):
            self.derivatives(np.full(len(self.events), score))

    def value(self, score: Floats) -> float:
        return self._loss.value(_shifted(score, self._cells.index, self._offsets))

    def derivatives(self, score: Floats) -> tuple[Floats, Floats]:
        first, second = self._loss.derivatives(_shifted(score, self._cells.index, self._offsets))
        _profile(first, second, self._cells.index, self._offsets, self._damping)
        return first, second


@jit()
def _shifted(score: Floats, cell: Array, offsets: Floats) -> Floats:
    out = np.empty(len(score))
    for i in range(len(score)):
        out[i] = score[i] + offsets[cell[i]]
    return out


@jit()
def _profile(first: Floats, second: Floats, cell: Array, offsets: Floats, damping: float) -> None:
    """Move each offset by a Newton step, and the first derivatives with it."""
    step, curvature = np.zeros(len(offsets)), np.zeros(len(offsets))
    for i in range(len(cell)):
        step[cell[i]] -= first[i]
        curvature[cell[i]] += abs(second[i])
    for c in range(len(offsets)):
        step[c] = min(max(step[c] / (curvature[c] + damping), -1.0), 1.0)
        offsets[c] += step[c]
    for i in range(len(cell)):
        first[i] += abs(second[i]) * step[cell[i]]


class Flatness(Loss):
    """The loss plus a penalty on how far one class's scores in each cell lie from all of them.

    Rogozhnikov et al. pull an event by the difference of its rank in its cell and its rank
    overall. Here that distance is measured along the score, as the way to the overall quantile of
    the same rank. Its curvature is then known, which allows full Newton steps at any strength.
    """

    def __init__(self, loss: Loss, cells: Cells, flat: Floats, strength: float) -> None:
        super().__init__(loss.events)
        self._loss, self._strength = loss, strength
        self._rows = np.flatnonzero(flat)
        self._cells, self._weight = cells[self._rows], flat[self._rows]

    def value(self, score: Floats) -> float:
        """Without the penalty: no forest is stopped early on this loss."""
        return self._loss.value(score)

    def derivatives(self, score: Floats) -> tuple[Floats, Floats]:
        first, second = self._loss.derivatives(score)
        place, sums, width = _histogram(
            score, self._rows, self._cells.index, self._weight, self._cells.count
        )
        below = np.cumsum(sums, axis=1) - sums / 2
        totals = sums.sum(axis=1, keepdims=True)
        overall = np.maximum.accumulate(below.sum(axis=0) / totals.sum())
        rank = np.clip(below / np.where(totals > 0, totals, np.inf), 0, 1)
        bins = np.arange(_SCORE_BINS)
        distance = (bins - np.interp(rank, overall, bins)) * width
        strength = self._strength * (totals > 0) * (1 + _TILT * (rank - 0.5))
        pull, stiffness = strength * distance, strength * _STIFFNESS
        _add(first, second, self._rows, place, self._weight, pull.ravel(), stiffness.ravel())
        return first, second


@jit()
def _histogram(
    score: Floats, rows: Ints, cell: Array, weight: Floats, cells: int
) -> tuple[Array, Floats, float]:
    """Each event's place in (cells, bins of the score), the weights there, and a bin's width."""
    low, high = np.inf, -np.inf
    for i in rows:
        low, high = min(low, score[i]), max(high, score[i])
    per_unit = (_SCORE_BINS - 1) / max(high - low, 1e-12)
    place, sums = np.empty(len(rows), np.uint32), np.zeros(cells * _SCORE_BINS)
    for k in range(len(rows)):
        place[k] = cell[k] * _SCORE_BINS + int((score[rows[k]] - low) * per_unit)
        sums[place[k]] += weight[k]
    return place, sums.reshape(cells, _SCORE_BINS), 1 / per_unit


@jit()
def _add(
    first: Floats,
    second: Floats,
    rows: Ints,
    place: Array,
    weight: Floats,
    pull: Floats,
    stiffness: Floats,
) -> None:
    for k in range(len(rows)):
        first[rows[k]] += weight[k] * pull[place[k]]
        second[rows[k]] += weight[k] * stiffness[place[k]]

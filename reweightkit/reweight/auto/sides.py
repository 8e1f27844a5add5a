"""The two samples as the likelihood sees them, and what follows from rows that are one event."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import log
from typing import NamedTuple

import numpy as np

from reweightkit.arrays import Array, Floats, Ints
from reweightkit.errors import InputError
from reweightkit.reweight.auto.kernels import F, Label, logistic
from reweightkit.reweight.method import Pair
from reweightkit.stats.variance import variance_by_event
from reweightkit.threads import blocks, parallel_sum
from reweightkit.trees.binning import Binned

BLOCK_ROWS = 2048  # whose columns stay in the cache
_HESSIAN_ROWS = 20_000
_VARIANCE_ROWS = 16_000
_ONE_ROW = 0.25  # the variance that a typical row adds
_FEW_TWINS = 1.05  # a mean number of rows in a row's event that makes no difference


class Residuals(NamedTuple):
    """For each row, minus the slope of the loss in the log ratio, and its curvature's root."""

    residual: Array
    root: Array


Evaluate = Callable[[int, slice], tuple[Array, Residuals]]
"""For some rows of a side: the log ratio's derivatives, (parameters, rows), and the residuals."""


@dataclass(frozen=True)
class ScaledSide:
    """The first rows of a sample, their weights scaled to add up to their effective size.

    On that scale a weighted likelihood has the variance of an ordinary one, and each sample
    counts for as much as it knows. Rows are in random order, so the first ones are a fair part.
    """

    sample: Binned
    rows: int
    size: float
    scale: float
    net_share: float  # sum w / sum |w|

    @classmethod
    def of(cls, sample: Binned, rows: int) -> "ScaledSide | None":
        """None if those rows have no positive total."""
        weight = sample.weight[:rows]
        if not weight.any():
            return None
        unit = float(max(weight.max(), -weight.min()))
        chunks = (weight[block] / unit for block in blocks(len(weight)))
        total, absolute, squares = np.sum(
            [(w.sum(), np.abs(w).sum(), np.square(w).sum()) for w in chunks], axis=0
        ).tolist()
        if total <= 0:
            return None
        size, scale = total**2 / squares, total / squares / unit
        return cls(sample, len(weight), size, scale, total / absolute)

    @property
    def thinning(self) -> int:
        """A Hessian, which costs most and needs least precision, takes one row in so many."""
        return min(max(self.rows // _HESSIAN_ROWS, 1), 16)

    @property
    def hessian_rows(self) -> int:
        return self.rows // self.thinning


@dataclass(frozen=True)
class Sides:
    """The original (0) and the target (1)."""

    both: tuple[ScaledSide, ScaledSide]
    repeats: tuple[int, int]  # as in `Pair`, like `walls` and `events`
    walls: tuple[float, float]
    events: tuple[Ints, Ints] | None = None
    share_events: bool = False

    @classmethod
    def by_row(cls, pair: Pair) -> "Sides":
        """As if each row were an event of its own."""
        original, target = (ScaledSide.of(one, len(one)) for one in (pair.original, pair.target))
        if original is None or target is None:
            raise InputError("a sample's weights cancel: its total is not positive")
        return cls((original, target), pair.repeats, pair.walls)

    @classmethod
    def of(cls, pair: Pair) -> "Sides":
        """With the rows' events, if enough of them are shared to matter."""
        sides = cls.by_row(pair)
        if pair.events is None:
            return sides
        original, target = sides.both
        first, second = (np.bincount(e, minlength=len(pair.original)) for e in pair.events)
        shared = int(first[: len(second)] @ second[: len(first)])
        twins = first @ first / original.rows, second @ second / target.rows
        share_events = shared > (_FEW_TWINS - 1) * min(original.rows, target.rows)
        matter = share_events or max(twins) > _FEW_TWINS
        return replace(sides, events=pair.events, share_events=share_events) if matter else sides

    def at_most(self, rows: int) -> "Sides":
        """No more than so many rows of each sample. An event in both stays in both."""
        kept = [min(side.rows, rows) for side in self.both]
        if kept == [side.rows for side in self.both]:
            return self
        if self.share_events:
            kept = self._rows_of_first_events(rows)
        original, target = map(ScaledSide.of, (side.sample for side in self.both), kept)
        return replace(self, both=(original or self.both[0], target or self.both[1]))

    @property
    def information(self) -> float:
        """One over the variance of a difference between the samples, were they independent."""
        return 1 / sum(1 / side.size for side in self.both)

    @property
    def repetition(self) -> float:
        """The variance of a sum over all parts, over the sum of their variances."""
        return float(np.average(self.repeats, weights=[1 / side.size for side in self.both]))

    def ranges(self, size: int | None = None) -> list[tuple[int, slice]]:
        """The number of a side with each of its `blocks`: tasks for the threads."""
        return [(k, rows) for k, side in enumerate(self.both) for rows in blocks(side.rows, size)]

    def label(self, k: int) -> Label:
        side, log_odds = self.both[k], log(self.both[1].size / self.both[0].size)
        return Label(1.0 if k else -1.0, side.scale, side.net_share, log_odds, self.walls[k])

    def residuals(self, k: int, rows: slice, log_ratio: Array) -> tuple[float, Residuals]:
        """The loss and the residuals of some rows of a side, given their log ratio."""
        weight, out = self.both[k].sample.weight[rows], np.empty((2, len(log_ratio)), F)
        f = log_ratio.astype(F, copy=False)
        return logistic(f, weight, self.label(k), len(f), out[0], out[1]), Residuals(*out)

    def hessian_and_variance(self, evaluate: Evaluate, dispersion: float) -> tuple[Floats, Floats]:
        """The loss's Hessian, and each gradient's variance once the constant is fitted.

        The first parameter must be that constant. Several threads may call `evaluate` at once.
        """

        def of_side(k: int) -> Floats:
            side, sums = self.both[k], np.zeros(())
            for rows in blocks(side.hessian_rows, BLOCK_ROWS):
                columns, (residual, root) = evaluate(k, rows)
                squares = residual**2
                first, second = columns @ squares, columns**2 @ squares
                columns *= root
                sums = sums + np.vstack([columns @ columns.T, first, second], dtype=float)
            return side.thinning * sums

        sums = parallel_sum(of_side, range(2))
        hessian, first, second = sums[:-2], sums[-2], sums[-1]
        hessian[0, 0] += 1e-9
        mean = hessian[0] / hessian[0, 0]
        by_row = np.maximum(second - 2 * mean * first + mean**2 * first[0], 0) + _ONE_ROW
        return hessian, by_row * self.variance_ratios(evaluate, dispersion)

    def variance_ratios(self, evaluate: Evaluate, usual: float) -> Floats | float:
        """The variance of each gradient when summed by event, over that when summed by row.

        A parameter that hardly any row depends on gets the `usual` ratio.
        """
        if self.events is None:
            return 1.0
        taken = self._rows_of_first_events(_VARIANCE_ROWS // 2)
        found = [evaluate(k, slice(0, rows)) for k, rows in enumerate(taken)]
        curvature = sum(float(own.root @ own.root) for _, own in found) + 1e-30
        mean = np.sum([columns @ own.root**2 for columns, own in found], axis=0) / F(curvature)
        influences = [
            (columns - mean[:, None]) * (own.residual * F((side.rows / max(rows, 1)) ** 0.5))
            for (columns, own), side, rows in zip(found, self.both, taken, strict=True)
        ]
        events = [event[:rows] for event, rows in zip(self.events, taken, strict=True)]
        by_event, by_row = (variance_by_event(influences, e) for e in (events, None))
        return (by_event + _ONE_ROW * usual) / (by_row + _ONE_ROW)

    def _rows_of_first_events(self, most: int) -> list[int]:
        """On each side, the rows of as many events as leave neither with more than `most`."""
        assert self.events is not None
        events = [event[: side.rows] for event, side in zip(self.events, self.both, strict=True)]
        end = min((event[most] for event in events if len(event) > most), default=np.inf)
        return [int(event.searchsorted(max(end, 1))) for event in events]

"""A histogram's replicas, told from some of its rows: by their weights, or by their values."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from reweightkit.arrays import Floats, Ints
from reweightkit.report.plots.histograms import Axis, BinContents

_ROWS = 30_000  # enough to tell by how much a replica changes a bin


def some_rows(events: int) -> Ints:
    """The rows of a sample for which replicas are computed."""
    return np.arange(0, events, 1 + events // _ROWS)


@dataclass(frozen=True)
class Replicas:
    """Some of the original's rows, and each replica's correction over the nominal one."""

    rows: Ints
    ratios: Floats  # (replicas, rows)

    @classmethod
    def of(cls, events: int, ratios: Callable[[Ints], Floats | None]) -> "Replicas | None":
        """For a sample of so many events; `ratios` gives those of some rows, if there are any."""
        rows = some_rows(events)
        found = ratios(rows)
        return None if found is None or len(found) < 2 else cls(rows, found)

    def vary(self, histogram: BinContents, bins: Axis, x: Floats, weight: Floats) -> BinContents:
        """The histogram of these values and corrected weights, with its replicas."""
        index, weight = bins.index(x[self.rows]), weight[self.rows]
        varied = np.array([bins.sums(index, weight * ratio) for ratio in self.ratios])
        return _scaled(histogram, varied, bins.sums(index, weight))


@dataclass(frozen=True)
class MovedReplicas:
    """Some of the original's rows, and the values that a morph and its replicas give them."""

    rows: Ints
    nominal: Floats
    values: Floats  # (replicas, rows)

    def vary(self, histogram: BinContents, bins: Axis, x: Floats, weight: Floats) -> BinContents:
        """As `Replicas.vary`.

        Each row is shared between the two nearest bins. Otherwise the few rows that happen to
        cross an edge would add a noise of their own.
        """
        has_bin = bins.index(self.nominal) < len(bins)
        weight = weight[self.rows] * has_bin
        centres = bins.centres if bins.codes is None else bins.codes

        def shared(values: Floats) -> Floats:
            place = np.interp(np.nan_to_num(values), centres, np.arange(len(bins)))
            below, part = place.astype(np.int64), place % 1
            return bins.sums(below, weight * (1 - part)) + bins.sums(below + 1, weight * part)

        return _scaled(histogram, np.array(list(map(shared, self.values))), shared(self.nominal))


def _scaled(histogram: BinContents, varied: Floats, nominal: Floats) -> BinContents:
    factors = varied / np.where(nominal > 0, nominal, np.nan)
    return replace(histogram, replicas=histogram.values * factors)

"""The histograms behind the plots, and the choice of their bins."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from matplotlib.axes import Axes

from reweightkit.arrays import Floats, Ints, Mask
from reweightkit.report.plots import text
from reweightkit.report.plots.settings import AxisSettings, PlotSettings
from reweightkit.splot.gaps import Selection, gaps_of
from reweightkit.splot.shapes import Gaps
from reweightkit.stats.special_values import counted, distant_values, is_grid, step_of
from reweightkit.stats.weighted import effective_size

Weighted = tuple[Floats, Floats]  # values, and their weights

_LOOKED_AT = 50_000  # values of each sample that choose the bins
_MOST_CODES = 12  # so few values, unevenly spaced, each get a bin


@dataclass(frozen=True)
class Histogram:
    """Contents by bin, or any quantity with its error; NaN where a bin has none."""

    values: Floats
    errors: Floats  # statistical
    replicas: Floats | None = None  # the values under each replica: (replicas, bins)
    total: float = 1.0  # with the weight that no bin holds
    omitted: Mapping[str, float] = field(default_factory=dict)  # shares of it, by their values
    overflow: tuple[float, float] = (0, 0)  # the shares that the outer bins hold from beyond
    is_counted: bool = False  # whether the events had no weights, so that Poisson's errors apply

    @property
    def spread(self) -> Floats | None:
        """The standard deviation over the replicas."""
        return None if self.replicas is None else np.asarray(self.replicas.std(axis=0, ddof=1))

    @property
    def bars(self) -> Floats:
        """The errors downwards and upwards: for counts, Garwood's 68% interval."""
        if not self.is_counted:
            return np.array([self.errors, self.errors])
        n = np.square(self.values / np.where(self.errors > 0, self.errors, np.nan))
        # The quantiles of the gamma distribution, after Wilson and Hilferty: good to 1%.
        low, high = (
            k * (1 - 1 / (9 * k) + z / np.sqrt(9 * k)) ** 3 for k, z in ((n, -1), (n + 1, 1))
        )
        return np.array([n - low, high - n]) * self.errors / np.sqrt(n)

    def times(self, factor: Floats | float) -> Self:
        replicas = None if self.replicas is None else self.replicas * factor
        values, errors = self.values * factor, self.errors * np.abs(factor)
        return replace(self, values=values, errors=errors, replicas=replicas)


@dataclass(frozen=True)
class Bins:
    """The horizontal axis of an expression's plots."""

    expression: str
    edges: Floats
    log_x: bool = False
    overflow: bool = False
    sentinels: Sequence[float] = ()  # in no bin, as NaN is
    codes: Floats | None = None  # the few values that there are, if each has a bin
    gaps: Gaps = ()  # what a cut takes out of the range

    @classmethod
    def choose(
        cls,
        expression: str,
        settings: PlotSettings,
        *samples: Weighted,
        count: int | None = None,
        cuts: Sequence[Selection] = (),
    ) -> Self:
        """As the job says, and otherwise to suit the samples.

        `count` is about how many bins the plot would like. `cuts` are those of the last sample
        (`Query.cuts`): what they take out of the range is shown as blinded.
        """
        stated = settings.of_axis(expression)
        x, weight, sentinels = _pooled(samples)
        if count is None:
            size = min(effective_size(w) for _, w in samples)
            count = int(np.clip(math.sqrt(size) / 2.5, 10, 40))
        distinct = np.unique(x)
        is_few = 1 < len(distinct) <= min(_MOST_CODES, len(x) / 10) and not stated.bins
        if is_few and not (stated.edges or stated.range) and _are_codes(distinct):
            return cls(expression, np.arange(len(distinct) + 1) - 0.5, codes=distinct)
        edges, log_x = _edges(x, weight, distinct, stated, count)
        bins = cls(expression, edges, log_x, stated.overflow is not False, sentinels)
        return bins.blinded(cuts, samples[-1][0])

    def blinded(self, cuts: Sequence[Selection], x: Floats) -> Self:
        """With the gaps that cuts leave, of which the values `x` passed one."""
        if not any(cut for cut, _ in cuts):
            return self
        low, high = self.edges[[0, -1]]
        gaps = tuple(
            (a, b)
            for a, b in gaps_of(cuts, self.expression, (low, high))
            # A cut that only trims an outer bin blinds nothing, and `n == 2` leaves no range.
            if b > self.edges[1] and a < self.edges[-2] and not ((x > a) & (x < b)).any()
        )
        return replace(self, gaps=gaps)

    def __len__(self) -> int:
        return len(self.edges) - 1

    @property
    def centres(self) -> Floats:
        low, high = self.edges[:-1], self.edges[1:]
        return np.sqrt(low) * np.sqrt(high) if self.log_x else (low + high) / 2

    @property
    def is_integer(self) -> bool:
        """Whether each bin is one integer."""
        return bool((np.diff(self.edges) == 1).all() and self.edges[0] % 1 == 0.5)

    @property
    def is_blind(self) -> Mask:
        """The bins that reach into a gap: their contents would mislead."""
        reach = np.diff(self.edges) * (0 if self.is_integer else 0.499)
        middle = (self.edges[1:] + self.edges[:-1]) / 2
        inside = [(middle + reach > low) & (middle - reach < high) for low, high in self.gaps]
        return np.asarray(np.any([np.zeros(len(self), bool), *inside], axis=0))

    def index(self, x: Floats) -> Ints:
        """Each value's bin, or `len(self)` if it has none."""
        if self.codes is not None:
            place = self.codes.searchsorted(x).clip(max=len(self) - 1)
            return np.where(self.codes[place] == x, place, len(self))
        has_bin = np.isfinite(x) & ~np.isin(x, self.sentinels)
        if not self.overflow:
            has_bin &= (x >= self.edges[0]) & (x <= self.edges[-1])
        return np.where(has_bin, self.edges[1:-1].searchsorted(x, "right"), len(self))

    def sums(self, index: Ints, weight: Floats) -> Floats:
        """The sum of weights in each bin, for values with this `index`."""
        return np.bincount(index, weight, len(self) + 1)[:-1].astype(np.float64)

    def fill(self, x: Floats, weight: Floats, replicas: Floats | None = None) -> Histogram:
        """`replicas` are other weights for the same values: (replicas, events)."""
        index, total = self.index(x), float(weight.sum())
        unit = float(np.abs(weight).max(initial=0)) or 1.0  # so that no square overflows
        errors = unit * np.sqrt(self.sums(index, np.square(weight / unit)))
        others = None if replicas is None else np.array([self.sums(index, w) for w in replicas])

        def share(rows: Mask) -> float:
            return float(weight[rows].sum()) / total if total else 0.0

        left_out = index == len(self)
        kinds = {text.number(value, 6): x == value for value in self.sentinels}
        kinds["NaN or infinite"] = ~np.isfinite(x)
        kinds["beyond the axis"] = left_out & ~np.any(list(kinds.values()), axis=0)
        omitted = {kind: share(rows) for kind, rows in kinds.items()}
        ends = (x < self.edges[0], x > self.edges[-1]) if self.overflow else (left_out, left_out)
        overflow = share(ends[0] & ~left_out), share(ends[1] & ~left_out)
        is_counted = bool((weight == 1).all())
        values = self.sums(index, weight)
        return Histogram(values, errors, others, total, omitted, overflow, is_counted)

    def mean(self, x: Floats, value: Floats, weight: Floats) -> Histogram:
        """The weighted mean of `value` in each bin of `x`, with its error."""
        index = self.index(x)
        weight = weight / (np.abs(weight).max(initial=0) or 1)
        total = self.sums(index, weight)
        total[total <= np.sqrt(self.sums(index, weight**2))] = np.nan  # nothing to go by
        mean = self.sums(index, weight * value) / total
        residual = weight * (value - np.append(np.nan_to_num(mean), 0)[index])
        return Histogram(mean, np.sqrt(self.sums(index, residual**2)) / total)

    def per_bin(self, quantity: str, settings: PlotSettings) -> tuple[str, Floats | float]:
        """The vertical title for such contents, and the factor that makes them what it says."""
        widths, unit = np.diff(self.edges), text.label(settings.units.get(self.expression, ""))
        if self.is_integer:
            return quantity, 1.0
        if np.allclose(widths, widths[0], rtol=1e-6, atol=0):
            return f"{quantity} / {text.number(widths[0])} {unit}".strip(), 1.0
        if self.log_x and np.allclose(widths / self.edges[1:], widths[0] / self.edges[1]):
            return f"{quantity} / bin", 1.0
        return f"{quantity} / {unit or 'unit'}", 1 / widths

    def set_axis(self, settings: PlotSettings, *panels: Axes) -> None:
        """Give panels that share it this axis, and shade its gaps. The last gets the title."""
        lowest = panels[-1]
        if self.log_x:
            lowest.set_xscale("log")
        lowest.set(xlim=self.edges[[0, -1]], xlabel=text.axis_title(self.expression, settings))
        if self.codes is not None:
            lowest.set_xticks(self.centres, [text.number(code, 4) for code in self.codes])
        elif self.is_integer and not self.log_x:
            lowest.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)  # type: ignore[call-arg]
        for axes in panels:
            if self.is_integer:
                axes.tick_params(axis="x", which="minor", length=0)
            for number, gap in enumerate(self.gaps):
                is_named = axes is panels[0] and not number
                entry = text.entry("blinded", settings, "Blinded or vetoed") if is_named else None
                axes.axvspan(*gap, color="0.92", linewidth=0, zorder=0, label=entry)


def _pooled(samples: Sequence[Weighted]) -> tuple[Floats, Floats, list[float]]:
    """Some measured values, rising, with weights by which the samples count alike; sentinels."""
    xs, weights = [], []
    for x, weight in samples:
        rows = slice(None, None, 1 + len(x) // _LOOKED_AT)
        is_usable = (np.abs(x[rows]) < 1e300) & (weight[rows] != 0)
        x, weight = x[rows][is_usable], weight[rows][is_usable]
        xs.append(x)
        weights.append(weight / weight.sum() if weight.sum() > 0 else np.ones(len(x)) / len(x))
    x, weight = np.concatenate(xs), np.concatenate(weights)
    distinct, counts = counted(x)
    sentinels = distant_values(distinct, counts) if len(distinct) > _MOST_CODES else distinct[:0]
    order = np.argsort(x, kind="stable")
    order = order[~np.isin(x[order], sentinels)]
    return x[order], weight[order], sentinels.tolist()


def _are_codes(distinct: Floats) -> bool:
    """Whether few values would not fill an axis of integers: particle codes, energy points."""
    return bool((distinct % 1).any() or np.ptp(distinct) > 2 * len(distinct) + 2)


def _edges(
    x: Floats, weight: Floats, distinct: Floats, stated: AxisSettings, count: int
) -> tuple[Floats, bool]:
    """The edges for rising values, and whether the axis is logarithmic."""
    if stated.edges:
        return np.array(stated.edges), bool(stated.log_x and stated.edges[0] > 0)
    if not len(x) and not stated.range:
        return np.array([-0.5, 0.5]), False
    count = stated.bins or count
    step = 1.0 if not (distinct % 1).any() else step_of(distinct, len(x)) * is_grid(distinct)
    if stated.range:
        low, high = stated.range
        log_x = bool(stated.log_x and low > 0)
    else:
        low, high, log_x = _bulk(x, weight, stated.log_x)
        if high - low <= 1e-12 * abs(high):
            return low + (1 if abs(low) < 1e12 else abs(low)) * np.array([-0.5, 0.5]), False
    if log_x:
        edges = np.geomspace(low, high, count + 1)
        is_coarse = step > (edges[1] - edges[0]) / 10 and not stated.range
        if is_coarse:  # each edge halfway between two values
            edges = low + step * (np.unique(np.round((edges - low) / step + (edges == high))) - 0.5)
        return edges, bool(edges[0] > 0)
    if stated.range and (stated.bins or step != 1):
        return np.linspace(low, high, count + 1), False
    if step > (high - low) / count / 30 and max(-low, high) < 2**50 * step:
        # Rounded values: equally many in each bin, or the histogram would show a comb.
        low, high = (math.ceil(low), math.floor(high)) if stated.range else (low, high)
        values = max(round((high - low) / step) + 1, 1)
        each = math.ceil(values / (count if stated.bins else 1.5 * count))
        return low + step * (each * np.arange(math.ceil(values / each) + 1) - 0.5), False
    return _round_edges(low, high, x[0], x[-1], count, exact=bool(stated.bins)), False


def _bulk(x: Floats, weight: Floats, log_x: bool | None) -> tuple[float, float, bool]:
    """The range where the weight lies: a background that sWeights remove may reach further."""
    if log_x and x[-1] > 0:
        x, weight = x[x > 0], weight[x > 0]
    running = np.maximum.accumulate(np.cumsum(weight if weight.sum() > 0 else np.ones(len(x))))
    levels = np.array([0.001, 0.05, 0.5, 0.95, 0.999]) * running[-1]
    low, left, median, right, high = x[running.searchsorted(levels)]
    if log_x is None:
        log_x = x[0] >= 0 and high > 30 * low and right - median > 4.5 * (median - left) > 0
    if log_x and low > 0:
        return max(low, left / 100), high, True
    if right > left:  # a long tail would squeeze the rest into a few bins
        low, high = max(low, left - 1.5 * (right - left)), min(high, right + 1.5 * (right - left))
    return low, high, False


def _round_edges(
    low: float, high: float, least: float, most: float, count: int, exact: bool
) -> Floats:
    """Bins of a round width. Where the values end sharply, as at a cut, so does the axis."""
    width = (high - low) / count
    digits = 1 - math.floor(math.log10(width))
    starts, ends = low - least < width / 2, most - high < width / 2
    low = math.floor(round(least * 10.0**digits, 1)) / 10.0**digits if starts else low
    high = math.ceil(round(most * 10.0**digits, 1)) / 10.0**digits if ends else high
    if exact or (starts and ends):
        return np.linspace(low, high, count + 1)
    widths = np.array([1, 2, 2.5, 4, 5, 10]) * 10.0 ** (1 - digits)
    width = widths[np.abs(np.log(widths / width)).argmin()]
    origin = low if starts else high if ends else 0
    first, last = math.floor((low - origin) / width), math.ceil((high - origin) / width)
    return origin + width * np.arange(first, last + 1.0)

"""Where the target lives and the original has next to no events: no weight can mend that."""

import math
from dataclasses import dataclass

import numpy as np

from reweightkit.arrays import Floats, Ints, Mask
from reweightkit.compare.projection import ranking, shares
from reweightkit.compare.samples import Side
from reweightkit.jit import jit
from reweightkit.stats.ranks import Ranking
from reweightkit.stats.weighted import effective_size
from reweightkit.threads import parallel_map

RATIO = 30  # a range is bare where the target is this many times as dense as the original
_THIN = 5  # amid the original, chance leaves slivers bare where it is merely this much thinner
SMALLEST_SHARE = 2e-4
SIGNIFICANCE = 5.0  # in standard deviations, of the target's presence and the original's absence


@dataclass(frozen=True)
class Gap:
    """The target's values from `low` to `high`, both included; both are NaN for missing values."""

    feature: int
    low: float
    high: float
    share: float  # of the target's total weight

    def holds(self, x: Floats) -> Mask:
        values = x[self.feature]
        inside = (values >= self.low) & (values <= self.high)
        return np.asarray(np.isnan(values) if math.isnan(self.low) else inside)


def uncovered(original: Side, target: Side) -> list[Gap]:
    """The bare ranges of each feature, the largest first; none for mere fluctuations."""
    of_original, of_target = shares(original.weight, target.weight)
    # Light events cover a range as well as any; heavy ones cover it by their weight.
    present = of_original != 0
    cover = np.maximum(np.abs(of_original), present / present.sum())
    excess = np.concatenate([-RATIO * cover, of_target])
    size = effective_size(original.weight)

    def gaps(feature: int) -> list[Gap]:
        found = []
        for events in _candidates(ranking(original, target, feature), excess, target.x[feature]):
            rows = events[events >= len(original)] - len(original)
            share, seen = float(of_target[rows].sum()), effective_size(of_target[rows])
            covering = np.count_nonzero(present[events[events < len(original)]])
            low, high = target.x[feature, rows[[0, -1]]].tolist()
            inner = (original.x[feature] < low).any() and (original.x[feature] > high).any()
            if _is_significant(seen, int(covering), share * size / (_THIN if inner else 1)):
                found.append(Gap(feature, low, high, share))
        return found

    every = (gap for found in parallel_map(gaps, range(len(target.x))) for gap in found)
    return sorted(every, key=lambda gap: -gap.share)


def uncovered_share(gaps: list[Gap], target: Side) -> float:
    """The share of the target in any of the gaps, which may overlap."""
    bare = np.zeros(len(target), np.bool_)
    for gap in gaps:
        bare |= gap.holds(target.x)
    return float(target.weight[bare].sum() / target.weight.sum())


def _candidates(ranking: Ranking, excess: Floats, target_values: Floats) -> list[Ints]:
    """The events of each stretch of values with an excess; NaN adjoins no other value."""
    order, last = ranking
    excess, numbers = excess.take(order), len(order)
    if np.isnan(target_values).any():
        numbers = int(np.flatnonzero(np.r_[True, last[:-1]])[-1])
    stretches = _stretches(excess, last, 0, numbers) + _stretches(excess, last, numbers, len(order))
    return [order[start:stop] for start, stop in stretches]


@jit()
def _stretches(excess: Floats, last: Mask, first: int, end: int) -> list[tuple[int, int]]:
    """Kadane's scan: the best stretch of each climb of the running sum above zero."""
    found = []
    running = best = 0.0
    start = stop = first
    for i in range(first, end):
        running += excess[i]
        if last[i]:
            if running > best:
                best, stop = running, i + 1
            if running <= 0 or i == end - 1:
                if best >= SMALLEST_SHARE and stop - start >= SIGNIFICANCE**2:
                    found.append((start, stop))
                running, best, start = 0.0, 0.0, i + 1
    return found


def _is_significant(target: float, original: int, expected: float) -> bool:
    """Whether `target` effective events and `original` ones, of `expected`, rule out chance."""
    if target < SIGNIFICANCE**2 or original >= expected:
        return False
    rate = (target + original) / (target + expected)  # of the binomial likelihood ratio
    log_ratio = -target * math.log(rate)
    if original:
        log_ratio += original * math.log(original / (expected * rate))
    return 2 * log_ratio > (SIGNIFICANCE + 1) ** 2  # one more for the many places to look

"""Whether a set of weights can be relied on."""

import math

import numpy as np

from reweightkit.arrays import Floats, Ints
from reweightkit.compare.nulls import normal_tail
from reweightkit.record import Record
from reweightkit.stats.variance import variance_by_event
from reweightkit.stats.weighted import effective_size

HEAVIEST = 10


class Health(Record):
    events: int
    total: float
    effective_size: float
    negative_events: int
    largest: list[float]  # the weights furthest from 0, in units of the mean weight
    largest_share: float  # their part of the summed absolute weights

    @classmethod
    def of(cls, weight: Floats) -> "Health":
        size = np.abs(weight)
        count = min(HEAVIEST, len(weight))
        heaviest = weight[np.argpartition(size, -count)[-count:]]
        return cls(
            events=len(weight),
            total=weight.sum(),
            effective_size=effective_size(weight),
            negative_events=int(np.count_nonzero(weight < 0)),
            largest=sorted((heaviest / weight.mean()).tolist(), key=abs, reverse=True),
            largest_share=np.abs(heaviest).sum() / size.sum(),
        )


class YieldTest(Record):
    """The original's total weight over the target's, for samples of Poisson size."""

    ratio: float
    error: float
    p: float

    @classmethod
    def of(cls, original: Floats, target: Floats, events: list[Ints] | None) -> "YieldTest":
        """From the rows' weights, and their `event_numbers`."""
        ratio = original.sum() / target.sum()
        influences = original / original.sum(), -target / target.sum()
        relative = math.sqrt(variance_by_event(influences, events))
        p = 2 * normal_tail(abs(math.log(ratio)) / max(relative, 1e-12))
        return cls(ratio=ratio, error=ratio * relative, p=p)

"""Whether a set of weights can be relied on."""

import math

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.compare.nulls import normal_tail
from reweightkit.record import Record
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
    def of(cls, original: Floats, target: Floats) -> "YieldTest":
        """From the weight of each event."""
        ratio = original.sum() / target.sum()
        relative = math.sqrt(1 / effective_size(original) + 1 / effective_size(target))
        p = 2 * normal_tail(abs(math.log(ratio)) / relative)
        return cls(ratio=ratio, error=ratio * relative, p=p)

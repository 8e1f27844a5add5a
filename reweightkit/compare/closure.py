"""How well a correction closes: each feature's KS distance, on events that it never saw."""

from typing import NamedTuple

from reweightkit.arrays import Floats
from reweightkit.compare.projection import Weighting, ranking
from reweightkit.compare.samples import Side
from reweightkit.threads import parallel_map


class Closure(NamedTuple):
    before: float
    after: float


def closure(original: Side, target: Side, factors: Floats) -> list[Closure]:
    """The KS distances of each feature; `after` is what fresh samples of this size would give.

    `factors` is what each fold's model gives to every original event: (folds, events).
    """
    before, after = Weighting(original, target), Weighting(original, target, factors)

    def distances(feature: int) -> Closure:
        order = ranking(original, target, feature)
        return Closure(before.pooled_ks(order), after.project(order).fresh_ks())

    return parallel_map(distances, range(len(original.x)))

"""How well a correction closes: each feature's KS distance, on events that it never saw."""

from typing import NamedTuple

from reweightkit.arrays import Floats
from reweightkit.compare.projection import Weighting, ranking
from reweightkit.compare.samples import Side
from reweightkit.threads import parallel_map


class Closure(NamedTuple):
    before: float
    after: float


def closure(original: Side, target: Side, correction: Floats) -> list[Closure]:
    """The KS distances of each feature; `after` is what fresh samples of this size would give.

    `correction` is each original event's factor from the fold that never saw it. Better still
    is a row for each fold's model, (folds, events): `after` is then right also for a feature that
    the model leaves alone, where it is otherwise up to a third too large.
    """
    before, after = Weighting(original, target), Weighting(original, target, correction)

    def distances(feature: int) -> Closure:
        order = ranking(original, target, feature)
        return Closure(before.pooled_ks(order), after.project(order).fresh_ks())

    return parallel_map(distances, range(len(original.x)))

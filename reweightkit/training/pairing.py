"""The bins that suit two samples, and how much each sample knows of each feature."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.compare.resolution import comb, nearest, unify_precision
from reweightkit.reweight.method import Method
from reweightkit.stats.weighted import design_effect
from reweightkit.training.survey import Survey
from reweightkit.trees.binning import Binning

_GROUPS_A_BIN = 30


@dataclass(frozen=True)
class Pairing:
    """One category of the original and the target."""

    surveys: tuple[Survey, Survey]
    binning: Binning
    lumpy: tuple[list[int], list[int]]
    """Each sample's features that groups of rows share, as a luminosity block does its pile-up."""

    @classmethod
    def of(cls, method: Method, original: Survey, target: Survey) -> "Pairing":
        samples = [found.subsample.events().x.copy() for found in (original, target)]
        unify_precision(*samples)
        lumpy: tuple[list[int], list[int]] = [], []
        for j, rows in enumerate(zip(*samples, strict=True)):
            combs = {side: comb(rows[side], rows[1 - side]) for side in (0, 1)}
            found = {side: teeth for side, teeth in combs.items() if teeth is not None}
            for side in found:
                lumpy[side].append(j)
            if found:
                _coarsen(rows, min(found.values(), key=len))
        return cls((original, target), method.binning(*samples), lumpy)

    def design_effects(self, side: int, by_key: bool) -> Floats | None:
        """By how much rows that belong together raise the variance of each feature."""
        if not (by_key or self.lumpy[side]):
            return None
        sample, other = (self.surveys[s].subsample.events() for s in (side, 1 - side))
        codes, effects = self.binning.encode(sample.x), np.ones(len(sample.x))
        if by_key:
            event = np.unique(sample.key, return_inverse=True)[1]
            effects[:] = [design_effect(row, sample.weight, event) for row in codes]
        for j in self.lumpy[side]:
            own = np.isfinite(sample.x[j]) & ~np.isin(sample.x[j], other.x[j])  # no sentinel
            group = np.unique(sample.x[j, own], return_inverse=True)[1]
            more = design_effect(codes[j, own], sample.weight[own], group) - effects[j]
            effects[j] += max(more, 0) * self.surveys[side].events / len(sample)
        return effects


def _coarsen(rows: Sequence[Floats], teeth: Floats) -> None:
    """Leave so few values that a bin holds both samples, and many groups of rows."""
    groups = min(_GROUPS_A_BIN, len(teeth) // 10)
    kept = teeth[np.linspace(0, len(teeth) - 1, len(teeth) // groups).astype(np.int64)]
    for row in rows:
        inside = (row >= teeth[1]) & (row <= teeth[-2])  # the ends may be sentinels
        row[inside] = kept[1:-1][nearest(row[inside], kept[1:-1])]

"""The bins that suit two samples, and how much each sample knows of each feature."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.models.events import Category
from reweightkit.reweight.method import Method
from reweightkit.sample.profile.values import Profile
from reweightkit.stats.weighted import design_effect
from reweightkit.training.path import Training
from reweightkit.training.survey import Survey
from reweightkit.trees.binning import Binning


@dataclass(frozen=True)
class Pairing:
    """One category of the original and the target."""

    surveys: tuple[Survey, Survey]
    binning: Binning
    lumpy: Sequence[list[int]]
    """Each sample's features that groups of rows share, as a luminosity block does its pile-up."""

    profile: Profile

    @classmethod
    def of(cls, method: Method, training: Training, category: Category) -> "Pairing":
        original, target = training.surveys[category]
        profile = training.profile(category)
        samples = (profile.for_edges(found.subsample.events().x) for found in (original, target))
        lumpy = [profile.grouped(name) for name in training.streams]
        return cls((original, target), profile.marked(method.binning(*samples)), lumpy, profile)

    def design_effects(self, side: int, by_key: bool) -> Floats | None:
        """By how much rows that belong together raise the variance of each feature."""
        if not (by_key or self.lumpy[side]):
            return None
        sample, other = (self.surveys[s].subsample.events() for s in (side, 1 - side))
        codes, effects = self.binning.encode(sample.x), np.ones(len(sample.x))
        if by_key:
            event = np.unique(sample.identity, return_inverse=True)[1]
            effects[:] = [design_effect(row, sample.weight, event) for row in codes]
        for j in self.lumpy[side]:
            own = np.isfinite(sample.x[j]) & ~np.isin(sample.x[j], other.x[j])  # no sentinel
            group = np.unique(sample.x[j, own], return_inverse=True)[1]
            more = design_effect(codes[j, own], sample.weight[own], group) - effects[j]
            effects[j] += max(more, 0) * self.surveys[side].events / len(sample)
        return effects

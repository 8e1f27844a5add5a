"""Trees that find what features say together, once nothing is left of what each says alone.

A root's best split is then mere noise, and a greedy tree may never see an effect such as x * y.
"""

from collections.abc import Sequence
from itertools import cycle

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.trees.binning import MISSING
from reweightkit.trees.grower import Derivatives, Grower, Grown, Split
from reweightkit.trees.kernels import CURVATURE, CUT, FEATURE, SHIFT


class Scout:
    """Begins a tree with the best lower split of the last one, if that gained far more than a root.

    If the two are alike, as noise is, it begins at the median of each feature in turn.
    """

    def __init__(self, grower: Grower, importance: Floats) -> None:
        self._grower, self._features = grower, cycle(np.argsort(-importance, kind="stable"))
        self._lead = 0.0, 0, 0  # the gain, feature and cut of that split

    def grow(self, samples: Sequence[Derivatives]) -> Grown:
        grown = self._grower.grow(samples, self._first)
        self._lead = 0.0, 0, 0
        if len(grown.gains) > 1:
            best = 1 + grown.gains[1:].argmax()
            split = grown.tree.splits[best]
            self._lead = grown.gains[best], split[FEATURE], split[CUT] - split[SHIFT]
        return grown

    def _first(self, histogram: Floats, best: Split) -> Split:
        gain, feature, cut = self._lead
        if best.gain >= gain:
            return best
        if gain < 2 * best.gain:
            feature = next(self._features)
            below = histogram[:, 0, feature, :MISSING, CURVATURE].sum(axis=0).cumsum()
            cut = 1 + int(np.abs(below - below[-1] / 2).argmin())
        forced = self._grower.best_split(_parted(histogram, feature, cut))
        return forced if forced.gain else best


def _parted(histogram: Floats, feature: int, cut: int) -> Floats:
    """A histogram that offers one split alone, though NaN may go to either side."""
    parted, own = np.zeros(histogram.shape), histogram[:, 0, feature]
    parted[:, 0, :, 0] = own.sum(axis=1)[:, None]
    into = parted[:, 0, feature]
    into[:, 0], into[:, MISSING] = 0.0, own[:, MISSING]
    into[:, cut - 1] += own[:, :cut].sum(axis=1)
    into[:, cut] += own[:, cut:MISSING].sum(axis=1)
    return parted

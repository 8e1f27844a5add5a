"""Parting the events that a forest scores alike, since no quantile can fall among them.

That happens with few features, with few trees, and where the classes are well apart.
"""

import numpy as np

from reweightkit.arrays import Floats, Ints
from reweightkit.classify.classes import Classes
from reweightkit.trees.forest import Forest
from reweightkit.trees.tree import Tree, to_forest

_LOOKED_AT = 50_000
_RAMPS = 3
_HEIGHT = 0.1  # of the steepest ramp, in log odds: too little to cost any separation
_FINE = 50  # bins, from which a feature parts events well


def has_ties(score: Floats) -> bool:
    """Whether one value holds more than 0.2% of the events."""
    counts = np.unique(score[:: 1 + len(score) // _LOOKED_AT], return_counts=True)[1]
    return bool(counts.max() > max(counts.sum() / 500, 1))


def ramps(events: Classes, rows: Ints) -> Forest:
    """Low staircases over all bins of a few features, rising towards the signal in `rows`."""
    seen, edges = events[rows], events.binning.edges
    contrast = seen.signal / seen.signal.sum() - seen.background / seen.background.sum()
    steps = np.array([len(own) for own in edges])
    slopes = np.array([(contrast * codes).sum() for codes in seen.codes]) / (steps + 1)
    chosen = np.lexsort((-np.abs(slopes), steps < _FINE))[:_RAMPS]
    scale = _HEIGHT / (np.abs(slopes[chosen]).max() or 1.0)
    trees, places = zip(*(_staircase(j, steps[j]) for j in chosen), strict=True)
    values = [scale * slopes[j] * place for j, place in zip(chosen, places, strict=True)]
    return to_forest(events.binning, trees, values)


def _staircase(feature: int, steps: int) -> tuple[Tree, Floats]:
    """A tree with a leaf for each bin, and each node's place between -1/2 and 1/2."""
    spans, splits = [(0, steps + 1)], []
    for node, (low, high) in enumerate(spans):  # which grows as it goes, so breadth first
        if high - low > 1:
            middle = (low + high) // 2
            splits.append((node, feature, middle, 0, len(spans)))
            spans += [(low, middle), (middle, high)]
    return Tree(np.array(splits, np.int64).reshape(-1, 5)), np.mean(spans, 1) / (steps + 1) - 0.5

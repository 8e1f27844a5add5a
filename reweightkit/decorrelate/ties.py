"""Parting the events that a forest scores alike, since no quantile can fall among them.

That happens with few features, with few trees, and where the classes are well apart.
"""

import numpy as np

from reweightkit.arrays import Floats, Ints
from reweightkit.classify.classes import Classes
from reweightkit.trees.additive import as_trees
from reweightkit.trees.forest import Forest
from reweightkit.trees.kernels import CODES
from reweightkit.trees.tree import to_forest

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
    table = np.zeros((len(edges), CODES))
    for j in chosen:
        table[j, : steps[j] + 1] = scale * slopes[j] * np.linspace(-0.5, 0.5, steps[j] + 1)
    return to_forest(events.binning, *as_trees(events.binning, table))

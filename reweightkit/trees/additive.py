"""Sums of single cuts, held as a table with a value for each feature and code."""

import numpy as np

from reweightkit.arrays import Bytes, Floats, Ints
from reweightkit.jit import jit
from reweightkit.threads import blocks, shared_map
from reweightkit.trees.binning import Binning
from reweightkit.trees.grower import Grower
from reweightkit.trees.kernels import CODES, CURVATURE, CUT, FEATURE, GRADIENT, SHIFT
from reweightkit.trees.tree import Tree

_CUTS = 7  # in a tree of depth 3, which a forest evaluates as fast as a single cut


def boost_cuts(grower: Grower, histogram: Floats, count: int, rate: float) -> tuple[Floats, Floats]:
    """The table of `count` cuts and each feature's gain, from a root's histogram, which is used up.

    A cut changes its own feature's gradients by its step times their curvature. The other features
    are taken to be independent of it, and see only its mean.
    """
    gradient, curvature = histogram[0, 0, ..., GRADIENT], histogram[..., CURVATURE].sum(axis=(0, 1))
    table, gains = np.zeros(gradient.shape), np.zeros(len(gradient))
    for _ in range(count):
        gain, place, children = grower.best_split(histogram)
        if not gain:
            break
        f, cut, shift = place[[FEATURE, CUT, SHIFT]].tolist()
        left, right = rate * grower.newton_steps(children)
        step = np.full(CODES, right)
        step[np.arange(-shift, cut - shift)] = left
        mean = (step * curvature[f]).sum() / curvature[f].sum()
        gradient += mean * curvature
        gradient[f] += (step - mean) * curvature[f]
        table[f] += step
        gains[f] += gain
    return table, gains


def add_table(score: Floats, codes: Bytes, table: Floats) -> None:
    features = np.flatnonzero(table.any(axis=1))
    parts = blocks(len(score))
    shared_map(lambda rows: _add(score[rows], codes, rows.start, table, features), parts)


def as_trees(binning: Binning, table: Floats) -> tuple[list[Tree], list[Floats], float]:
    """Trees on one feature each, their nodes' values, and an offset, which add up to the table."""
    trees, values = [], []
    for feature, (row, edges) in enumerate(zip(table, binning.edges, strict=True)):
        steps = np.diff(np.roll(row, 1))[: len(edges) + 1]  # from NaN, which lies lowest
        places = np.flatnonzero(steps)
        count = -(-len(places) // _CUTS)
        for own in (places[k::count] for k in range(count)):
            tree, value = _staircase(feature, own + 1, np.append(0.0, np.cumsum(steps[own])))
            trees.append(tree)
            values.append(value)
    return trees, values, float(table[:, -1].sum())


def _staircase(feature: int, cuts: Ints, heights: Floats) -> tuple[Tree, Floats]:
    spans, splits = [(0, len(heights))], []
    for node, (low, high) in enumerate(spans):  # which grows as it goes, so breadth first
        if high - low > 1:
            middle = (low + high) // 2
            splits.append((node, feature, cuts[middle - 1], 1, len(spans)))
            spans += [(low, middle), (middle, high)]
    return Tree(np.array(splits, np.int64)), heights[[low for low, _ in spans]]


@jit()
def _add(score: Floats, codes: Bytes, start: int, table: Floats, features: Ints) -> None:
    for k in range(0, len(features) - 1, 2):  # two at a time spare loads and stores
        f, g = features[k], features[k + 1]
        a, b, of_a, of_b = codes[f, start:], codes[g, start:], table[f], table[g]
        for i in range(len(score)):
            score[i] += of_a[a[i]] + of_b[b[i]]
    if len(features) % 2:
        a, of_a = codes[features[-1], start:], table[features[-1]]
        for i in range(len(score)):
            score[i] += of_a[a[i]]

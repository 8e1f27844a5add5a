"""What the methods that grow a forest share: a limit on the leaves, and their replicas."""

import numpy as np

from reweightkit.arrays import Array, Bytes, Floats
from reweightkit.reweight.method import Pair
from reweightkit.stats.resampling import Resampling, add_to_cells
from reweightkit.trees.forest import LEAF, Forest
from reweightkit.trees.tree import from_forest

ORIGINAL_SHARE = 0.1  # of `min_samples_leaf` must be the original's: no weight can fill a void

_STEPS = 5  # matches the spread between toys: see benchmarks/gb_accuracy.py
_EXTRA = 5.0  # events added to each leaf, so that a replica which empties it stays tame
_OVERLAP_ROWS = 20_000  # enough to tell how the leaves of different trees overlap


def by_feature(gains: Floats) -> dict[tuple[int, ...], float]:
    """A gain for each feature, as `Fit.drivers`."""
    return {(f,): float(gain) for f, gain in enumerate(gains) if gain}


def refit_leaves(
    forest: Forest, pair: Pair, resampling: Resampling, learning_rate: float
) -> Floats:
    """`Method.refit` for a forest that predicts the log ratio, to first order.

    Tree by tree, each leaf takes up a share of the change that resampling has made to
    ln(W_target / W_reweighted) in it, less what the earlier trees have taken up. A new fit would
    place its splits on the fluctuations, which the old splits catch only in part; so that share
    is what several boosting steps would take.
    """
    trees, nodes = from_forest(pair.binning, forest)[0], len(forest.feature)
    if not trees:
        return np.tile(forest.coefficients(), (len(resampling), 1))
    codes = [np.ascontiguousarray(sample.codes) for sample in (pair.original, pair.target)]
    log_ratio = pair.binning.evaluate(forest.predict, codes[0])
    weights = [pair.original.weight * np.exp(log_ratio - log_ratio.max()), pair.target.weight]
    total = (len(pair.original) + len(pair.target)) / 2  # so that an average event weighs 1
    weights = [weight * (total / weight.sum()) for weight in weights]

    def leaves(of: Bytes, rows: slice) -> Array:
        return np.array([tree.leaves(of, rows) for tree in trees], np.uint32) + roots

    def log_share_changes(side: int) -> Floats:
        """Of each leaf's share of the sample: (nodes, replicas)."""
        content = np.concatenate([tree.totals(codes[side], weights[side]) for tree in trees])
        change = resampling.changes(side, weights[side], lambda r: leaves(codes[side], r), nodes)
        change -= np.outer(content, change[: len(trees[0])].sum(axis=0) / total)
        return np.asarray(change / np.copysign(np.abs(content) + _EXTRA, content)[:, None])

    roots = forest.roots[:, None].astype(np.uint32)
    shift = log_share_changes(1) - log_share_changes(0)

    rows = slice(0, min(len(pair.original), _OVERLAP_ROWS))
    size = np.abs(weights[0][rows, None]).astype(np.float32)
    taken_up = np.zeros((len(size), len(resampling)), np.float32)  # by each row, times its size
    rate = 1 - (1 - learning_rate) ** _STEPS
    for root, tree in zip(forest.roots, trees, strict=True):
        leaf, own = tree.leaves(codes[0], rows).astype(np.uint32), shift[root : root + len(tree)]
        sums = np.zeros(own.shape, np.float32)
        add_to_cells(leaf[None], taken_up, sums)
        own -= sums / np.bincount(leaf, size[:, 0], len(tree)).clip(1e-30)[:, None]
        own *= rate
        taken_up += size * own.astype(np.float32)[leaf]
    shifts = np.vstack([shift[forest.feature == LEAF], np.zeros(len(resampling))])  # the offset
    return forest.coefficients() + shifts.T

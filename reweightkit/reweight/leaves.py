"""What the methods that grow a forest share: a limit on the leaves, and their replicas."""

from collections.abc import Iterable

import numpy as np

from reweightkit.arrays import Bytes, Floats
from reweightkit.reweight.method import Pair
from reweightkit.trees.forest import Forest
from reweightkit.trees.kernels import multiply_by_leaves
from reweightkit.trees.tree import from_forest

ORIGINAL_SHARE = 0.1  # of `min_samples_leaf` must be the original's: no weight can fill a void

_STEPS = 5  # matches the spread between toys: see benchmarks/gb_accuracy.py
_EXTRA = 5.0  # events added to each leaf, so that a replica which empties it stays tame


def by_feature(gains: Floats) -> dict[tuple[int, ...], float]:
    """A gain for each feature, as `Fit.drivers`."""
    return {(f,): float(gain) for f, gain in enumerate(gains) if gain}


def refit_leaves(
    forest: Forest, pair: Pair, counts: Iterable[tuple[Bytes, Bytes]], learning_rate: float
) -> Floats:
    """`Method.refit` for a forest that predicts the log ratio.

    Tree by tree, each leaf takes up a share of the change that resampling has made to
    ln(W_target / W_reweighted) in it. A new fit would place its splits on the fluctuations, which
    the old splits catch only in part; so that share is what several boosting steps would take.
    """
    rate = 1 - (1 - learning_rate) ** _STEPS
    trees, values = from_forest(pair.binning, forest)
    original, target = (np.ascontiguousarray(s.codes) for s in (pair.original, pair.target))
    total = (len(pair.original) + len(pair.target)) / 2
    reweighted = pair.binning.evaluate(forest.predict, original)
    reweighted -= reweighted.max()
    np.exp(reweighted, out=reweighted)
    reweighted *= pair.original.weight

    def log_shares(totals: Floats) -> Floats:
        scale = total / totals.sum() if totals.sum() > 0 else 0.0
        return np.asarray(np.log(np.abs(scale * totals) + _EXTRA))

    nominal = [
        log_shares(tree.totals(target, pair.target.weight))
        - log_shares(tree.totals(original, reweighted))
        for tree in trees
    ]
    mean = reweighted.sum() / pair.original.weight.sum()
    is_leaf = [tree.is_leaf for tree in trees]

    rows = []
    for of_original, of_target in counts:
        have, want = reweighted * of_original, pair.target.weight * of_target
        row = []
        for tree, value, before, leaves in zip(trees, values, nominal, is_leaf, strict=True):
            after = log_shares(tree.totals(target, want)) - log_shares(tree.totals(original, have))
            shift = rate * (after - before)
            tree.update(multiply_by_leaves, have, original, np.exp(shift))
            row.append((value + shift)[leaves])
        reached, due = have.sum(), mean * (pair.original.weight * of_original).sum()
        offset = forest.offset + (np.log(due / reached) if min(reached, due) > 0 else 0.0)
        rows.append(np.concatenate([*row, [offset]]))
    return np.array(rows).reshape(-1, len(forest.coefficients()))

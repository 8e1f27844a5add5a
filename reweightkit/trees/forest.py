"""A sum of trees as flat arrays, and its evaluation on raw feature values."""

from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import PrivateAttr, model_validator

from reweightkit.arrays import Array, Floats, Ints
from reweightkit.jit import jit
from reweightkit.record import FloatArray, IntArray, LinearPredictor
from reweightkit.trees.binning import LARGEST, blocks

LEAF = -1  # in place of a feature
MAX_DEPTH = 12

_TILE = 256  # events evaluated together: their features stay in the first-level cache
_TOP = 3  # levels evaluated whole, as vectorised selects


class _Routes(NamedTuple):
    """The trees laid out for `_evaluate`. A leaf is a split that leads back to itself."""

    features: (
        Ints  # those in use; feature k fills rows 2k (NaN low) and 2k + 1 (NaN high) of a tile
    )
    row: Array
    threshold: Floats
    left: Array
    top: Array  # (trees, 15): the first levels as a complete tree
    depth: Ints


class Forest(LinearPredictor):
    """`offset` plus one leaf's `value` from each tree.

    The arrays hold an entry for each node, tree after tree and breadth first, so that a tree's
    k-th split has the children 2k + 1 and 2k + 2. An event goes right if its feature is at or
    above the threshold (infinities count as the largest doubles), and NaN goes to its own side.
    """

    kind: Literal["trees"] = "trees"
    offset: float = 0.0
    roots: IntArray
    feature: IntArray  # LEAF for a leaf
    threshold: FloatArray
    missing_left: IntArray
    value: FloatArray  # 0 for a split

    _routes: _Routes = PrivateAttr()

    @model_validator(mode="after")
    def _check(self) -> Self:
        nodes = self.feature.size
        columns = (self.feature, self.threshold, self.missing_left, self.value)
        if self.roots.ndim != 1 or any(column.shape != (nodes,) for column in columns):
            raise ValueError("the trees' arrays differ in shape")
        if ((self.feature < LEAF) | (self.feature >= self.n_features)).any():
            raise ValueError("a tree splits on a feature that does not exist")
        if ((self.missing_left != 0) & (self.missing_left != 1)).any():
            raise ValueError("missing_left must be 0 or 1")
        bounds = np.append(self.roots, nodes)
        if bounds[0] != 0 or (bounds[1:] <= bounds[:-1]).any():
            raise ValueError("the trees' roots must rise from 0")
        splits = np.append(0, np.cumsum(self.feature != LEAF))
        if (np.diff(bounds) != 2 * np.diff(splits[bounds]) + 1).any():
            raise ValueError("a tree must have one leaf more than it has splits")
        if (self.left() <= np.arange(nodes))[self.feature != LEAF].any():
            raise ValueError("a tree has nodes that its root does not lead to")
        self._routes = self._lay_out()
        return self

    def left(self) -> Ints:
        """Each split's left child, which the right one follows; for a leaf, the leaf itself."""
        is_split, nodes = self.feature != LEAF, np.arange(len(self.feature))
        tree = np.searchsorted(self.roots, nodes, "right") - 1
        earlier_splits = np.cumsum(is_split) - is_split
        return np.where(is_split, 2 * earlier_splits + tree + 1, nodes)

    def predict(self, x: Floats) -> Floats:
        out = np.full(x.shape[1], self.offset)
        _evaluate(self._checked(x), *self._routes, self.value, out, np.empty((0, 0), np.uint32))
        return out

    def coefficients(self) -> Floats:
        """The leaves' values, then the offset."""
        return np.append(self.value[self.feature == LEAF], self.offset)

    def predict_with(self, x: Floats, coefficients: Floats) -> Floats:
        is_leaf = self.feature == LEAF
        if coefficients.shape[1:] != (is_leaf.sum() + 1,):
            raise ValueError("the coefficients do not fit the trees")
        values = np.zeros((len(is_leaf), len(coefficients)))
        values[is_leaf] = coefficients[:, :-1].T
        out = np.empty((len(coefficients), x.shape[1]))
        for rows in blocks(x.shape[1], 8 * _TILE):
            part = self._checked(x[:, rows])
            leaves = np.empty((len(self.roots), part.shape[1]), np.uint32)
            _evaluate(part, *self._routes, self.value, np.empty(0), leaves)
            sums = np.tile(coefficients[:, -1].astype(np.float64), (part.shape[1], 1))
            _add_leaves(leaves, values, sums)
            out[:, rows] = sums.T
        return out

    def _checked(self, x: Floats) -> Floats:
        if len(x) != self.n_features:
            raise ValueError(f"expected {self.n_features} features, not {len(x)}")
        return np.ascontiguousarray(x, np.float64)

    def _lay_out(self) -> _Routes:
        is_split, left = self.feature != LEAF, self.left()
        features = np.unique(self.feature[is_split])
        row = is_split * (2 * np.searchsorted(features, self.feature) + 1 - self.missing_left)

        top = np.empty((len(self.roots), 2 ** (_TOP + 1) - 1), np.int64)
        top[:, 0] = self.roots
        for k in range(2**_TOP - 1):
            top[:, 2 * k + 1] = left[top[:, k]]
            top[:, 2 * k + 2] = left[top[:, k]] + is_split[top[:, k]]

        depth, level = np.zeros(len(self.roots), np.int64), self.roots
        while len(level := level[is_split[level]]):
            depth[np.searchsorted(self.roots, level, "right") - 1] += 1
            if depth.max() > MAX_DEPTH:
                raise ValueError(f"a tree is deeper than {MAX_DEPTH}")
            level = np.concatenate([left[level], left[level] + 1])

        threshold = np.where(is_split, self.threshold, np.nan)  # nothing is at or above NaN
        row, left, top = (index.astype(np.uint32) for index in (row, left, top))
        return _Routes(features, row, threshold, left, top, depth)


@jit()
def _evaluate(
    x: Floats,
    features: Ints,
    row: Array,
    threshold: Floats,
    left: Array,
    top: Array,
    depth: Ints,
    value: Floats,
    out: Floats,
    leaves: Array,
) -> None:
    """Add each tree's leaf value to `out`; or, if `leaves` has rows, note the leaves there."""
    tile = np.empty((2 * len(features) + 1, _TILE))
    node = np.empty(_TILE, np.uint32)
    for start in range(0, x.shape[1], _TILE):
        count = min(_TILE, x.shape[1] - start)
        for k in range(len(features)):
            column = x[features[k], start:]
            for i in range(count):
                finite = min(max(column[i], -LARGEST), LARGEST)
                tile[2 * k, i] = finite if column[i] == column[i] else -np.inf
                tile[2 * k + 1, i] = finite if column[i] == column[i] else np.inf
        total = out[start:]
        for tree in range(len(top)):
            n = top[tree]
            for i in range(count):
                a = n[8] if tile[row[n[3]], i] >= threshold[n[3]] else n[7]
                b = n[10] if tile[row[n[4]], i] >= threshold[n[4]] else n[9]
                c = n[12] if tile[row[n[5]], i] >= threshold[n[5]] else n[11]
                d = n[14] if tile[row[n[6]], i] >= threshold[n[6]] else n[13]
                a = b if tile[row[n[1]], i] >= threshold[n[1]] else a
                c = d if tile[row[n[2]], i] >= threshold[n[2]] else c
                node[i] = c if tile[row[n[0]], i] >= threshold[n[0]] else a
            for _ in range(_TOP, depth[tree]):
                for i in range(count):
                    at = node[i]
                    node[i] = left[at] + (tile[row[at], i] >= threshold[at])
            if len(leaves):
                for i in range(count):
                    leaves[tree, start + i] = node[i]
            else:
                for i in range(count):
                    total[i] += value[node[i]]


@jit()
def _add_leaves(leaves: Array, values: Floats, sums: Floats) -> None:
    """Add to each event's row of `sums` the rows of `values` at its leaves."""
    for i in range(len(sums)):
        for tree in range(len(leaves)):
            leaf = leaves[tree, i]
            for replica in range(sums.shape[1]):
                sums[i, replica] += values[leaf, replica]

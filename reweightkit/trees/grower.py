"""Growing one tree after another, level by level, from histograms of the events' derivatives."""

from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from reweightkit.arrays import Bytes, Floats, Ints, Mask
from reweightkit.threads import blocks, shared_map
from reweightkit.trees import kernels
from reweightkit.trees.binning import Binning
from reweightkit.trees.kernels import CODES, CURVATURE, FEATURE, LEFT, NODE, SUMS
from reweightkit.trees.simd import aligned_zeros
from reweightkit.trees.tree import LeafKernel, Tree

_BLOCK = 1 << 16  # the fewest events that are worth histograms of their own, for each node
_MOST_BLOCKS = 8
_NO_BAG = np.empty(0, np.bool_)


@dataclass(frozen=True, eq=False)
class Pull:
    """What a sample's events ask of the next tree. The arrays may be one and the same."""

    gradient: Floats
    curvature: Floats  # taken as its absolute value, which keeps steps safe under signed weights
    weight: Floats  # for counting effective entries
    scale: float = 1.0  # multiplies all three, and should bring the weights near 1
    sign: float = 1.0  # multiplies the gradient


@dataclass(frozen=True)
class Limits:
    max_depth: int
    min_entries: float  # effective entries in a leaf, (sum w)^2 / sum w^2, added over the samples
    floors: Sequence[float]  # the same for each sample alone
    damping: float = 0.0  # added to a node's curvature
    subsample: float = 1.0


class Grower:
    """Maximises the sum over leaves of (sum of gradients)^2 / (sum of curvatures + damping).

    Beside the histograms it holds two bytes for each event.
    """

    def __init__(self, binning: Binning, codes: Sequence[Bytes], limits: Limits, seed: int) -> None:
        self.gains = np.zeros(len(binning.edges))  # of each feature, over all trees so far
        self._codes = [np.ascontiguousarray(sample) for sample in codes]
        self._limits = limits
        self._floors = np.array(limits.floors, np.float64)
        self._bins = np.array([len(edges) + 1 for edges in binning.edges])
        self._random = np.random.default_rng(seed % 2**64)
        self._nodes = [np.zeros(sample.shape[1], np.uint16) for sample in codes]
        self._pending = np.empty((0, 5), np.int64)  # the last splits, not yet applied to `_nodes`
        self._roots = WeakKeyDictionary[Pull, Floats]()

    def grow(self, pulls: Sequence[Pull]) -> tuple[Tree, Floats]:
        """Return the next tree and its nodes' sums, (nodes, samples, sums), over the subsample.

        A pull that is the very object of the last call counts as unchanged, which saves a pass.
        """
        bags = [self._bag(len(nodes)) for nodes in self._nodes]
        histogram = self._root(pulls, bags)
        sums = [histogram[:, :1, 0].sum(axis=2).swapaxes(0, 1)]
        levels, level = [], np.zeros(1, np.int64)
        for depth in range(1, self._limits.max_depth + 1):
            parents, splits, children = self._split(histogram, level, sum(map(len, sums)))
            levels.append(splits)
            sums.append(children.reshape(-1, len(pulls), SUMS))
            if depth == self._limits.max_depth or not len(splits):
                break
            # Only the lighter child is filled; its sibling is what remains of the parent.
            lighter = children[..., CURVATURE].sum(axis=2).argmin(axis=1)
            slot = np.full(splits[-1, LEFT] + 2, -1)
            slot[splits[:, LEFT] + lighter] = np.arange(len(splits))
            filled = self._fill(range(len(pulls)), pulls, bags, splits, slot)
            above, histogram = histogram, self._empty(len(pulls), 2 * len(splits))
            for s, parts in enumerate(filled):
                for k, parent in enumerate(parents):
                    light, heavy = histogram[s, 2 * k + lighter[k]], 2 * k + 1 - lighter[k]
                    light[:] = parts[k]
                    np.subtract(above[s, parent], light, out=histogram[s, heavy])
            level = splits[0, LEFT] + np.arange(2 * len(splits))
        self._pending = levels[-1]
        return Tree(np.concatenate(levels)), np.concatenate(sums)

    def update(self, kernel: LeafKernel, array: Floats, sample: int, values: Floats) -> None:
        """`Tree.update` for the last tree, whose upper levels the events have passed already."""

        def update_block(rows: slice) -> None:
            node = self._nodes[sample][rows]
            kernels.route(self._codes[sample], rows.start, node, self._pending)
            kernel(array[rows], node, values)

        shared_map(update_block, _blocks(len(self._nodes[sample]), 1))

    def _bag(self, events: int) -> Mask:
        if self._limits.subsample == 1:
            return _NO_BAG
        return self._random.integers(0, 2**16, events, np.uint16) < self._limits.subsample * 2**16

    def _empty(self, *shape: int) -> Floats:
        return np.empty((*shape, len(self._bins), CODES, SUMS))

    def _root(self, pulls: Sequence[Pull], bags: Sequence[Mask]) -> Floats:
        for nodes in self._nodes:
            nodes.fill(0)
        if self._limits.subsample < 1:
            self._roots.clear()
        changed = [s for s, pull in enumerate(pulls) if pull not in self._roots]
        filled = self._fill(changed, pulls, bags, self._pending[:0], np.zeros(1, np.int64))
        self._roots.update(zip((pulls[s] for s in changed), filled, strict=True))
        return np.stack([self._roots[pull] for pull in pulls])

    def _fill(
        self,
        samples: Sequence[int],
        pulls: Sequence[Pull],
        bags: Sequence[Mask],
        splits: Ints,
        slot: Ints,
    ) -> list[Floats]:
        """Apply the splits, and return each sample's histograms of the nodes that have a slot."""
        slots = max(len(splits), 1)

        def fill_block(task: tuple[int, slice]) -> Floats:
            s, rows = task
            codes, node, pull = self._codes[s], self._nodes[s][rows], pulls[s]
            histogram = aligned_zeros(slots, len(codes), CODES, SUMS)
            kernels.route(codes, rows.start, node, splits)
            kernels.fill(
                *(histogram, codes, rows.start, node, slot, bags[s][rows]),
                *(pull.gradient[rows], pull.curvature[rows], pull.weight[rows]),
                *(pull.sign * pull.scale, pull.scale),
            )
            return histogram

        tasks = [(s, rows) for s in samples for rows in _blocks(len(self._nodes[s]), slots)]
        totals: dict[int, Floats] = {}
        for (s, _), histogram in zip(tasks, shared_map(fill_block, tasks), strict=True):
            if totals.setdefault(s, histogram) is not histogram:
                totals[s] += histogram
        return [totals[s] for s in samples]

    def _split(self, histogram: Floats, level: Ints, nodes: int) -> tuple[list[int], Ints, Floats]:
        """Return which of a level's nodes split, their splits, and their children's sums."""
        splits = np.empty((len(level), 5), np.int64)
        children = np.empty((len(level), 2, len(histogram), SUMS))
        limits = (self._floors, float(self._limits.min_entries), self._limits.damping + 1e-9)
        parents: list[int] = []
        for k, split in enumerate(splits):
            gain = kernels.best_split(histogram, k, self._bins, *limits, split, children[k])
            if gain > 1e-9:
                split[NODE], split[LEFT] = level[k], nodes + 2 * len(parents)
                self.gains[split[FEATURE]] += gain
                parents.append(k)
        return parents, splits[parents], children[parents]


def _blocks(events: int, slots: int) -> list[slice]:
    """A power of two of ranges, so that they share out evenly over the usual thread counts."""
    count = min(1 << (events // (_BLOCK * max(slots // 2, 1))).bit_length(), _MOST_BLOCKS)
    return blocks(events, -(-events // count)) if events else [slice(0, 0)]

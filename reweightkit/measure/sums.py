"""Sums of weights over a stream of rows, and how they fluctuate, in memory that does not grow."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reweightkit.arrays import Array, Floats, Ints, Keys, Mask
from reweightkit.jit import jit

BUCKETS = 8192  # an error from the buckets is itself uncertain by 1 / sqrt(2 BUCKETS), or 0.8%
_KEPT_IDENTITIES = 2**17


@dataclass(frozen=True)
class WeightedRows:
    """Row i adds weight[i] * factor[t, i] to the sum index[t, i], for each t where that is >= 0."""

    index: Ints
    factor: Floats
    weight: Floats

    def take(self, rows: slice | Ints | Mask) -> "WeightedRows":
        """Only these rows."""
        arrays: list[Array] = [self.index, self.factor, self.weight]
        return WeightedRows(*(np.ascontiguousarray(array[..., rows]) for array in arrays))

    def weighted(self) -> "WeightedRows":
        """The same sums, with the weights in the factors."""
        return WeightedRows(self.index, self.factor * self.weight, np.ones(len(self.weight)))

    def sums(self, n_sums: int) -> Floats:
        """What all the rows add to each of so many sums."""
        counted = self.index >= 0
        sums = np.bincount(self.index[counted], (self.factor * self.weight)[counted], n_sums)
        return sums.astype(np.float64)

    def replica_sums(self, n_sums: int, weights: Array) -> Floats:
        """The sums (n_sums, replicas) with each column of `weights` (rows, replicas) instead."""
        sums = np.zeros((n_sums, weights.shape[1]))
        _add_replicas(self.index, self.factor, np.ascontiguousarray(weights, np.float32), sums)
        return sums


@jit()
def _add_replicas(index: Ints, factor: Floats, weights: Array, sums: Floats) -> None:
    for i in range(index.shape[1]):
        for t in range(len(index)):
            if index[t, i] >= 0:
                into, scale = sums[index[t, i]], factor[t, i]
                for r in range(len(into)):
                    into[r] += scale * weights[i, r]


class Sums:
    """The sums over one category of one sample.

    Where each row is an event of its own, their covariance is `products`. Where rows of this or
    another sample are one event, they fluctuate together, and must be added before they are
    multiplied. No stream could hold a sum for each event, so events go into `buckets` by their
    identity, each with a random sign. Products of two different events then cancel on average.
    """

    def __init__(self, n_sums: int) -> None:
        self.total = np.zeros(n_sums)
        self.products = np.zeros((n_sums, n_sums))
        self.buckets = np.zeros((BUCKETS, n_sums))
        self.weight = self.weight_squared = 0.0

    def add(self, rows: WeightedRows, identity: Keys) -> None:
        """Add the rows of a chunk; `identity` tells the event of each."""
        arrays = self.total, self.products, self.buckets
        _add_moments(rows.index, rows.factor, rows.weight, identity, *arrays)
        self.weight += float(np.abs(rows.weight).sum())
        self.weight_squared += float(np.square(rows.weight).sum())

    @property
    def typical_weight(self) -> float:
        """Sum of w^2 over sum of |w|, or 0 without rows."""
        return self.weight_squared / self.weight if self.weight else 0.0


@jit()
def _add_moments(
    index: Ints,
    factor: Floats,
    weight: Floats,
    identity: Keys,
    total: Floats,
    products: Floats,
    buckets: Floats,
) -> None:
    for i in range(len(weight)):
        bucket = identity[i] % np.uint64(BUCKETS)
        sign = 1.0 if identity[i] & np.uint64(BUCKETS) else -1.0
        for t in range(len(index)):
            if index[t, i] >= 0:
                y = weight[i] * factor[t, i]
                total[index[t, i]] += y
                buckets[bucket, index[t, i]] += sign * y
                for u in range(len(index)):
                    if index[u, i] >= 0:
                        products[index[t, i], index[u, i]] += y * weight[i] * factor[u, i]


class LowestIdentities:
    """Identities are hashes, so the lowest are a random part: the same part in every sample."""

    def __init__(self) -> None:
        self._pieces = [np.empty(0, np.uint64)]
        self._limit = np.uint64(2**64 - 1)

    def add(self, identity: Keys) -> None:
        """Take in the identities of a chunk's rows."""
        self._pieces.append(identity[identity <= self._limit])
        if sum(map(len, self._pieces)) > 2 * _KEPT_IDENTITIES:
            self._pieces = [self.sorted()]
            self._limit = self._pieces[0][-1]

    def sorted(self) -> Keys:
        """The lowest ones so far in rising order, each as often as it occurred."""
        return np.sort(np.concatenate(self._pieces))[:_KEPT_IDENTITIES]


def sharing_events(samples: Sequence[LowestIdentities]) -> Mask:
    """Whether sample i has an event of sample j, also by way of a third.

    On the diagonal: whether any of its events has several rows, in it or in another sample.
    """
    identities = [sample.sorted() for sample in samples]
    identity = np.concatenate(identities)
    order = np.argsort(identity, kind="stable")
    owner = np.repeat(np.arange(len(samples)), list(map(len, identities)))[order]
    repeated = np.flatnonzero(np.diff(identity[order]) == 0)
    shared = np.zeros((len(samples), len(samples)), bool)
    shared[owner[repeated], owner[repeated + 1]] = True
    shared |= shared.T
    shared |= np.diag(shared.any(axis=0))
    return np.asarray(np.linalg.matrix_power(shared, len(samples)))

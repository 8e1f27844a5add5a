"""How features depend on each other in two samples, in terms of their ranks."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.legendre import legvander

from reweightkit.arrays import Array, Bytes, Floats
from reweightkit.compare.samples import Side
from reweightkit.threads import blocks
from reweightkit.trees.binning import MISSING, Binned, Binning

_DEGREE = 3
_MOST_PRODUCTS = 6
_MOST_EVENTS = 100_000
_MOST_WORK = 5e9  # multiplications for one sample's covariances


def rank_table(codes: Bytes) -> Floats:
    """For each feature and code, its middle rank among these events, from -1 to 1."""
    shares = np.array([np.bincount(row, minlength=MISSING + 1) for row in codes]) / codes.shape[1]
    return np.asarray(2 * np.cumsum(shares, axis=1) - shares - 1)


def _covariance(table: Array, sample: Binned) -> tuple[Floats, float]:
    """Of the functions (features, functions, codes) of each feature; and the effective size."""
    size = table.shape[0] * table.shape[1]
    events = min(len(sample), _MOST_EVENTS, int(_MOST_WORK / size**2))
    # Whole numbers add up exactly, in whichever order BLAS takes them.
    table, weight = np.rint(100 * table), sample.weight[:events]
    weight = np.rint(2**20 * weight / (np.abs(weight).max() or 1))
    first, second = np.zeros(size), np.zeros((size, size))
    for rows in blocks(events, 4096):
        pairs = zip(table, sample.codes[:, rows], strict=True)
        values = np.vstack([functions.take(codes, axis=1) for functions, codes in pairs])
        weighted = values * weight[rows]
        first += weighted.sum(axis=1)
        second += weighted @ values.T
    total = max(float(weight.sum()), 1.0)
    effective = total**2 / max(float(np.square(weight).sum()), 1.0)
    return second / total - np.outer(first, first) / total**2, effective


def correlation_difference(original: Side, target: Side) -> Floats:
    """The original's weighted rank correlations less the target's."""
    random = np.random.default_rng(0)
    picks = [(side, random.permutation(len(side))[:_MOST_EVENTS]) for side in (original, target)]
    binning = Binning.from_sample(np.hstack([side.x[:, rows] for side, rows in picks]))
    first, second = (Binned(binning.encode(s.x[:, rows]), s.weight[rows]) for s, rows in picks)
    table = rank_table(np.hstack([first.codes, second.codes]))[:, None]

    def correlation(sample: Binned) -> Floats:
        covariance, _ = _covariance(table, sample)
        spread = np.sqrt(np.where(covariance.diagonal() > 1e-6, covariance.diagonal(), np.inf))
        return np.asarray(covariance / np.outer(spread, spread))

    return correlation(first) - correlation(second)


@dataclass(frozen=True)
class PairFeatures:
    """Extra features that show a tree where two features are related differently.

    Where the projections agree, no single split gains anything, so trees find such a pair only
    by luck. Each product is of two Legendre polynomials of the ranks.
    """

    terms: list[tuple[int, int, Bytes]]  # two features, and a code for each pair of their codes

    @classmethod
    def that_differ(cls, original: Binned, target: Binned) -> "PairFeatures":
        ranks = rank_table(np.hstack([s.codes[:, :_MOST_EVENTS] for s in (original, target)]))
        table = np.asarray(legvander(ranks, _DEGREE))[..., 1:].transpose(0, 2, 1)
        (first, n), (second, m) = _covariance(table, original), _covariance(table, target)
        spread = np.sqrt(np.abs(first + second).diagonal() / 2 + 1)
        pulls = np.abs(first - second) / np.outer(spread, spread) / math.sqrt(1 / n + 1 / m)
        feature, degree = np.divmod(np.arange(len(pulls)), _DEGREE)
        # What chance reaches among so many; the plain correlations are few, and the likeliest.
        pulls -= np.sqrt(2 * np.log(len(ranks) ** 2 * np.outer(degree + 1, degree + 1) ** 1.5))
        rows, columns = np.nonzero((feature[:, None] < feature) & (pulls > 0))
        terms = []
        for k in np.argsort(-pulls[rows, columns], kind="stable")[:_MOST_PRODUCTS]:
            i, j = rows[k], columns[k]
            product = np.outer(table[feature[i], degree[i]], table[feature[j], degree[j]])
            terms.append((feature[i], feature[j], np.round(31 * (product + 1)).astype(np.uint8)))
        return cls(terms)

    def extend(self, codes: Bytes) -> Bytes:
        return np.vstack([codes, *(table[codes[i], codes[j]] for i, j, table in self.terms)])

    def extend_binning(self, binning: Binning) -> Binning:
        centres = [np.arange(63.0)] * len(self.terms)
        return Binning([*binning.edges, *(c[1:] for c in centres)], [*binning.centres, *centres])

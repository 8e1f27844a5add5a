"""How D = F_original - F_target scatters between samples of one distribution.

With Gaussian noise z in each cell, D = cumsum(z) - F sum(z): the limit of the multiplier bootstrap.
The covariance of z sums products of events' weights, so signs and ties need no special care.
"""

import math
from functools import cache

import numpy as np

from reweightkit.arrays import Floats

COARSE = 64  # the most cells
_DRAWS = 1500
_OVERSHOOT = 0.5826  # a walk's maximum lies this many steps below the continuous one's (Siegmund)


def normal_tail(z: float) -> float:
    return math.erfc(z / math.sqrt(2)) / 2


@cache
def _draws() -> tuple[Floats, Floats]:
    random = np.random.default_rng(0)
    return random.standard_normal((_DRAWS, COARSE)), 1 - random.random(_DRAWS)


class Bridge:
    """The Gaussian process D at the end of each cell but the last, where it is 0."""

    def __init__(self, share: Floats, covariance: Floats) -> None:
        """From each cell's share of the pooled sample, and the covariance of z."""
        self._of_cells, self.variance = covariance, covariance.diagonal()
        self.cumulative = np.cumsum(share)[:-1]
        self._sums = np.tri(len(share))[:-1] - self.cumulative[:, None]
        self.covariance = self._sums @ covariance @ self._sums.T

    def largest_p(self, largest: float, grain: Floats) -> float:
        """P(max |D| >= largest), where a cell has 1 / `grain` distinct values."""
        from scipy.special import ndtr, ndtri

        unseen = _OVERSHOOT * np.sqrt(self.variance) * (1 - np.sqrt(grain))
        bound = largest * (1 - 1e-9) - (unseen[1:] + unseen[:-1]) / 2
        sigma = np.sqrt(np.maximum(self.covariance.diagonal(), 1e-300))
        tails = ndtr(-bound / sigma)
        if tails.sum() < 1e-280:
            return 0.0
        normal, uniform = _draws()
        sizes, axes = np.linalg.eigh(self._of_cells)
        root = (axes * np.sqrt(np.maximum(sizes, 0))) @ axes.T
        paths = normal[:, : len(grain)] @ (root @ self._sums.T)
        if tails.max() > 0.02:
            return float((np.abs(paths) >= bound).any(axis=1).mean())
        # Rare: make each path cross in one cell, and share it among all the cells that it crosses.
        at = np.searchsorted(np.cumsum(tails) / tails.sum(), (np.arange(_DRAWS) + 0.5) / _DRAWS)
        lift = -ndtri(uniform * tails[at]) * sigma[at] - paths[np.arange(_DRAWS), at]
        paths += self.covariance[at] * (lift / sigma[at] ** 2)[:, None]
        crossings = np.maximum((np.abs(paths) >= bound).sum(axis=1), 1)
        return min(float(2 * tails.sum() * (1 / crossings).mean()), 1.0)

    def squares_p(self, squares: float, measure: Floats) -> float:
        """P(sum of measure D^2 >= squares): a sum of scaled chi-squareds, by the saddle point."""
        root = np.sqrt(measure[:-1])
        scales = np.linalg.eigvalsh(self.covariance * np.outer(root, root))
        if not scales[-1] > 0 or squares < 1e-9 * scales[-1]:
            return 1.0
        x, scales = squares / scales[-1], np.maximum(scales / scales[-1], 0)
        t = (1 - 1 / x) / 2  # above the solution of K'(t) = x, so Newton's steps fall to it
        for _ in range(100):
            terms = scales / (1 - 2 * t * scales)
            slope, curvature = terms.sum(), 2 * np.square(terms).sum()
            if slope - x < 1e-10 * x:
                break
            t -= (slope - x) / curvature
        w = math.copysign(math.sqrt(max(2 * t * x + np.log1p(-2 * t * scales).sum(), 0)), t)
        if abs(w) < 1e-3:  # at the mean, the formula below is 0 / 0
            return normal_tail(8 * (scales**3).sum() / curvature**1.5 / 6)
        return normal_tail(w + math.log(t * math.sqrt(curvature) / w) / w)

    def area_error(self) -> float:
        """The standard deviation of the integral of D dF, which is Mann and Whitney's."""
        ends = np.r_[0, self.cumulative, 1]
        rank = (ends[1:] + ends[:-1] - 1) / 2
        return math.sqrt(max(rank @ self._of_cells @ rank, 1e-300))

"""Smooth functions of one or two controls, as flexible as the events can bear out."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from reweightkit.arrays import Floats, Ints

_PENALTIES = np.logspace(-10, 4, 57)  # relative to what is known about the smoothest mode
_FEW = 50  # events, from which no bump can be told
_DOUBT = 2.0  # by how much, in twice the log likelihood, a function must beat no function


class Hats:
    """Weighted events among a grid of knots, each shared out linearly to those around it."""

    def __init__(self, at: Sequence[Floats], sizes: Sequence[int], weight: Floats) -> None:
        """`at` holds the events' positions along each axis, counted in knots."""
        self.knots = math.prod(sizes)
        # On this scale, a mean over events has the variance of one event divided by their weight.
        weight = weight / np.abs(weight).max()
        self.weight = weight * (weight.sum() / np.square(weight).sum())
        self._corners = _neighbours(at[0], sizes[0])
        if len(sizes) > 1:
            second = _neighbours(at[1], sizes[1])
            self._corners = [(i * sizes[1] + j, u * v) for i, u in self._corners for j, v in second]

    def sums(
        self, values: Floats | float = 1.0, column: Ints | int = 0, columns: int = 1
    ) -> Floats:
        """The weighted sum of the events' values at each knot, by column: (knots, columns)."""
        weighted, size = self.weight * values, self.knots * columns
        parts = (np.bincount(i * columns + column, weighted * u, size) for i, u in self._corners)
        return np.asarray(reduce(np.add, parts), np.float64).reshape(self.knots, columns)

    def overlaps(self) -> Floats:
        return reduce(np.add, (self.sums(u, i, self.knots) for i, u in self._corners))

    def interpolate(self, values: Floats) -> Floats:
        """From a value at each knot to one for each event."""
        return reduce(np.add, (values[i] * u for i, u in self._corners))

    def mean(self, values: Floats) -> float:
        """Safe for a variance: negative weights count by their size."""
        return float(np.average(values, weights=np.abs(self.weight)))


class Smoother:
    """Least squares for the values at the knots, under a Gaussian prior that favours smoothness.

    Each fit takes the prior's strength with the highest marginal likelihood, so what is mere
    noise comes out as no function at all. Such shrinkage flattens narrow features, so the
    amplitude of the function `free`, a bump where the signal lies, is left unshrunk.
    """

    def __init__(self, hats: Hats, axes: Sequence[Floats], free: Floats) -> None:
        """`axes` holds the knots' places between 0 and 1, by which their distance is judged."""
        self._overlaps = hats.overlaps()
        first, *second = map(_prior_root, axes)
        prior = np.kron(first, second[0]) if second else first
        information, rotation = np.linalg.eigh(prior.T @ self._overlaps @ prior)
        self._information = np.maximum(information, 0.0)[:, None]
        self._modes = prior @ rotation * (information > 0)
        self._free = free / np.sqrt(max(float(free @ self._overlaps @ free), 1.0))

    def fit(self, sums: Floats, variance: Floats | float) -> Floats:
        """Values at the knots for each column of `Hats.sums`, whose events have that variance."""
        seen = self._modes.T @ sums
        penalty = _PENALTIES * self._information.max()
        shrunk = 1 / (self._information + penalty)
        evidence = (seen**2 / variance).T @ shrunk - np.log1p(self._information / penalty).sum(0)
        evidence[:, -1] += _DOUBT
        smooth = self._modes @ (seen * shrunk[:, evidence.argmax(axis=1)])
        bump = self._free @ (sums - self._overlaps @ smooth)
        events = self._overlaps.sum() * variance  # for a quantile, those beyond it
        return np.asarray(smooth + np.outer(self._free, bump * events / (events + _FEW)))


def _neighbours(position: Floats, size: int) -> list[tuple[Ints, Floats]]:
    """The knots on either side of each event, each with its part in the interpolation."""
    low = position.astype(np.int64)
    return [(low, 1 - (position - low)), (np.minimum(low + 1, size - 1), position - low)]


def _prior_root(axis: Floats) -> Floats:
    """A square root of the knots' prior covariance, which is Matern's of order 3/2."""
    distance = np.abs(axis[:, None] - axis)
    variances, modes = np.linalg.eigh((1 + distance) * np.exp(-distance))
    return np.asarray(modes * np.sqrt(np.maximum(variances, 0.0)))

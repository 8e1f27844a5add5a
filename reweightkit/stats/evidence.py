"""Gaussian priors whose widths maximise the evidence, by MacKay's iteration."""

import numpy as np

from reweightkit.arrays import Floats, Ints

_NEGLIGIBLE = 0.05  # a prior variance, in units of what the events can measure


def learn_prior(
    hessian: Floats, gradient: Floats, family: Ints, curvature: Floats, widest: float
) -> tuple[Floats, float]:
    """Each term's prior variance, and twice the log of the evidence against having none.

    The log likelihood has this `gradient` and `hessian` where all terms are zero. The terms of a
    `family` share their variance, which is at most `widest`; `curvature` says where it starts.
    """

    def by_family(values: Floats) -> Floats:
        return np.asarray(np.bincount(family, values)[family], np.float64)

    variance = by_family(np.full(len(family), 0.5)) / by_family(curvature)
    for iteration in range(14):
        if iteration > 3:
            variance[variance * hessian.diagonal() < _NEGLIGIBLE] = 0
        live, deviation = np.flatnonzero(variance), np.sqrt(variance[variance > 0])
        scaled = hessian[np.ix_(live, live)] * deviation * deviation[:, None]
        covariance = np.linalg.inv(scaled + np.eye(len(live)))
        pulled = gradient[live] * deviation
        mean = covariance @ pulled
        square, measured = np.zeros((2, len(family)))
        square[live], measured[live] = mean**2, 1 - covariance.diagonal()
        # At first a family must beat chance by a margin, which starves those that are only noise.
        margin = np.sqrt(by_family(measured**2)) * (iteration < 10)
        variance *= by_family(square) / (by_family(measured) + margin + 1e-9)
        np.minimum(variance, widest, out=variance)
    return variance, float(mean @ pulled + np.linalg.slogdet(covariance)[1])

"""Summaries of signed weights."""

import math

import numpy as np

from reweightkit.arrays import Array, Floats, Ints


def effective_size(weight: Floats) -> float:
    """Kish's effective number of events, (sum w)^2 / sum w^2."""
    # Scaled by a power of two, which is exact, so that no square overflows or vanishes.
    largest = max(weight.max(initial=0), -weight.min(initial=0))
    scaled = weight * 2.0 ** -max(math.frexp(largest)[1], -1000)
    return float(scaled.sum()) ** 2 / float(np.square(scaled, out=scaled).sum()) if largest else 0.0


def design_effect(values: Array, weight: Floats, event: Ints) -> float:
    """By how much the variance of the mean value grows if events, not rows, are independent."""
    weight = weight / (np.abs(weight).max(initial=0) or 1)
    influence = weight * (values - (weight * values).sum() / (weight.sum() or 1))
    by_events = np.square(np.bincount(event, influence)).sum()
    return max(float(by_events / (np.square(influence).sum() or 1)), 1.0)

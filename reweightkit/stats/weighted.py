"""Summaries of signed weights."""

import math

import numpy as np

from reweightkit.arrays import Floats


def effective_size(weight: Floats) -> float:
    """Kish's effective number of events, (sum w)^2 / sum w^2."""
    # Scaled by a power of two, which is exact, so that no square overflows or vanishes.
    largest = max(weight.max(initial=0), -weight.min(initial=0))
    scaled = weight * 2.0 ** -max(math.frexp(largest)[1], -1000)
    return float(scaled.sum()) ** 2 / float(np.square(scaled, out=scaled).sum()) if largest else 0.0

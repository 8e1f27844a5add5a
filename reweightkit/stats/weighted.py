"""Summaries of signed weights."""

import numpy as np

from reweightkit.arrays import Floats


def effective_size(weight: Floats) -> float:
    """Kish's effective number of events, (sum w)^2 / sum w^2."""
    squares = float(np.square(weight).sum())
    return float(weight.sum()) ** 2 / squares if squares else 0.0

"""The largest correction that a training sample can vouch for."""

import math

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.trees.binning import blocks

_WITNESSES = 30  # a correction that this many training events reach has been measured
_HARMLESS = 0.005  # an event may add this share to the sum of squared weights, whatever its rank


def choose_cap(correction: Floats, weight: Floats) -> float:
    """Return the largest correction to allow, given those of the training original (mean 1).

    A correction stands if enough events reach it, as behind a sharp edge or in an honest tail, or
    if it is too small to cost the sample any precision. Beyond both, a few events would carry a
    region about which the original says next to nothing.
    """
    if not weight.all():
        correction, weight = correction[weight != 0], weight[weight != 0]
    events = len(correction)
    rank = events - min(_WITNESSES, math.ceil(math.sqrt(events) / 8))
    witnessed = float(np.fmin(np.partition(correction, rank)[rank], 1e100))

    unit = max(weight.max(), -weight.min())
    before = after = 0.0  # sums of squared weights
    for rows in blocks(events):
        squares = np.square(weight[rows] / unit)
        before += squares.sum()
        after += (squares * np.square(np.fmin(correction[rows], witnessed))).sum()
    return max(witnessed, math.sqrt(_HARMLESS * events * after / before))

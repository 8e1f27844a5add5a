"""The largest correction that a training sample can vouch for."""

import math

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.threads import blocks

_WITNESSES = 30  # a correction that this many effective events reach has been measured
_HARMLESS = 0.01  # an event may add this share to the sum of squared weights, whatever its rank
_HUGE = 1e100


def choose_cap(correction: Floats, weight: Floats) -> float:
    """Return the largest correction to allow, given those of the training original, on any scale.

    A correction stands if enough events reach it, as behind a sharp edge or in an honest tail, or
    if it is too small to cost the sample any precision. Beyond both, a few events would carry a
    region about which the original says next to nothing. Nor does it stand if it mainly enlarges
    negative weights.
    """
    unit = max(weight.max(), -weight.min())
    witnessed, gainful = _judge_tail(correction, weight, unit)
    before = after = 0.0  # sums of squared weights
    for rows in blocks(len(weight)):
        squares = np.square(weight[rows] / unit)
        before += squares.sum()
        after += (squares * np.square(np.fmin(correction[rows] / witnessed, 1))).sum()
    harmless = witnessed * math.sqrt(_HARMLESS * np.count_nonzero(weight) * after / before)
    return min(max(witnessed, harmless), gainful)


def _judge_tail(correction: Floats, weight: Floats, unit: float) -> tuple[float, float]:
    """The largest correction with enough witnesses, and the cap that leaves the largest total."""
    needed = min(_WITNESSES, math.ceil(math.sqrt(np.count_nonzero(weight)) / 8))
    depth = 4096
    while True:  # sort no more of the tail than it takes
        rank = max(len(weight) - depth, 0)
        rows = np.sort(np.argpartition(correction, rank)[rank:])
        rows = rows[np.argsort(-correction[rows], kind="stable")]
        tail, weights = np.clip(correction[rows], 1 / _HUGE, _HUGE), weight[rows] / unit
        above = np.cumsum(weights)
        enough = (above > 0) & (above**2 >= (needed - 1e-6) * np.cumsum(weights**2))
        if enough.any() or not rank:
            break
        depth *= 16

    # Raising the cap from one event's correction to the next adds to all the weights above it.
    gains = np.cumsum(np.append(above[:-1] * -np.diff(tail), 0.0)[::-1])[::-1]
    best = int(gains.argmax())
    witnessed = tail[enough.argmax()] if enough.any() else tail[len(tail) // 2]
    return float(witnessed), float(tail[best]) if best else _HUGE

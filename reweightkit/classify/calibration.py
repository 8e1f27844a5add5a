"""Turning held-out scores into probabilities."""

from collections.abc import Sequence

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.stats.weighted import effective_size
from reweightkit.threads import blocks
from reweightkit.trees.losses import sigmoid

_SLOPES = 0.1, 3.0  # signed weights can ask for any slope at all
_TRUST = 4.0  # the precision of the prior belief that the slope is 1


def recalibrate(
    score: Floats, signal: Floats, background: Floats, fixed_slope: float | None = None
) -> tuple[float, float]:
    """The slope, unless it is fixed, and the offset of log odds that are linear in the score.

    Their probabilities have the signal's total weight and its mean score.
    For labels this is Platt's scaling. Both conditions are linear in the weights, so they hold
    for a subtraction too, and they need no model of the fitted variable.
    """
    total = signal + background
    unit = np.abs(total).sum() / effective_size(np.abs(total))  # so that the prior has its due say
    centre = float(score.mean())
    slope, limits = fixed_slope or 1.0, (fixed_slope, fixed_slope) if fixed_slope else _SLOPES
    level = slope * centre  # the log odds at `centre`

    def sums(rows: slice) -> Floats:
        x, weight = score[rows] - centre, total[rows] / unit
        p = sigmoid(slope * x + level)
        excess, curvature = weight * p - signal[rows] / unit, np.abs(weight) * p * (1 - p)
        terms = excess, excess * x, curvature, curvature * x, curvature * x * x
        return np.array([term.sum() for term in terms])

    for _ in range(100):
        g0, g1, h00, h01, h11 = np.sum([sums(rows) for rows in blocks(len(score))], axis=0)
        g1, h00, h11 = g1 + _TRUST * (slope - 1), h00 + 1e-9, h11 + _TRUST
        step = np.clip((h01 * g0 - h00 * g1) / (h00 * h11 - h01**2), -0.25, 0.25)
        step = np.clip(slope + step, *limits) - slope
        shift = np.clip(-(g0 + h01 * step) / h00, -1, 1)
        slope, level = float(slope + step), float(level + shift)
        if max(abs(step), abs(shift)) < 1e-4:
            break
    return slope, level - slope * centre


def calibrate_ratio(scores: Sequence[Floats], weights: Sequence[Floats]) -> tuple[float, float]:
    """The slope and offset that turn two samples' scores into ln(second density / first)."""
    first, second = (weight / weight.sum() for weight in weights)
    signal, background = np.append(0 * first, second), np.append(first, 0 * second)
    return recalibrate(np.concatenate(scores), signal, background)

"""Losses for events that have a weight in each class, s and b: `events.weight` is their sum.

The kernels are given the odds in `first`, and leave the first derivatives there.
"""

import math

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.jit import jit
from reweightkit.trees.binning import Binned
from reweightkit.trees.losses import FUTILE, Separable, odds, softplus


class CrossEntropy(Separable):
    """-s ln p - b ln(1 - p), with p = sigmoid(score): each event twice, once in each class.

    It has no floor where either class's weights add up to less than nothing. So in the derivatives
    a negative weight stops pulling once its class is 55 times rarer than in the whole sample.
    """

    def __init__(self, events: Binned, signal: Floats) -> None:
        super().__init__(events)
        self._signal = signal
        prior = float(signal.sum() / ((events.weight - signal).sum() or 1))
        self._limits = prior * math.exp(-FUTILE), prior * math.exp(FUTILE)

    def _value(self, rows: slice, score: Floats) -> float:
        return float(
            (self.events.weight[rows] * softplus(score) - self._signal[rows] * score).sum()
        )

    def _slopes(self, rows: slice, score: Floats, first: Floats, second: Floats) -> None:
        weight, signal = self.events.weight[rows], self._signal[rows]
        _cross_entropy(odds(score, first), second, weight, signal, *self._limits)


class Bounded(Separable):
    """(s + b) (p - s / (s + b))^2 up to a constant (Borisyak and Kazeev), for weights of any sign.

    Divided by twice the variance of the signal's share, it is on the scale of a log likelihood,
    so the trees' regularisation means the same as for the cross-entropy.
    """

    def __init__(self, events: Binned, signal: Floats) -> None:
        super().__init__(events)
        self._signal = signal
        scale = np.abs(events.weight).max()
        residual = (signal - events.weight * (signal.sum() / events.weight.sum())) / scale
        variance = np.square(residual).sum() / np.square(events.weight / scale).sum()
        self._precision = 1 / max(float(variance), 1e-12)

    def _value(self, rows: slice, score: Floats) -> float:
        p = 1 - 1 / (1 + odds(score))
        terms = p * (self.events.weight[rows] * p / 2 - self._signal[rows])
        return self._precision * float(terms.sum())

    def _slopes(self, rows: slice, score: Floats, first: Floats, second: Floats) -> None:
        weight, signal = self.events.weight[rows], self._signal[rows]
        _bounded(odds(score, first), second, weight, signal, self._precision)


@jit()
def _cross_entropy(
    first: Floats, second: Floats, weight: Floats, signal: Floats, low: float, high: float
) -> None:
    for i in range(len(first)):
        p, s, b = 1 - 1 / (1 + first[i]), signal[i], weight[i] - signal[i]
        s = s if (s > 0) | (first[i] > low) else 0.0
        b = b if (b > 0) | (first[i] < high) else 0.0
        first[i], second[i] = (s + b) * p - s, (s + b) * p * (1 - p)


@jit()
def _bounded(first: Floats, second: Floats, weight: Floats, signal: Floats, scale: float) -> None:
    for i in range(len(first)):
        p = 1 - 1 / (1 + first[i])
        slope = p * (1 - p)
        first[i] = scale * slope * (weight[i] * p - signal[i])
        second[i] = scale * slope * slope * weight[i]  # as Gauss and Newton

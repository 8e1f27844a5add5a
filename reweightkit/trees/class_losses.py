"""Losses for events that have a weight in each class, s and b: `events.weight` is their sum."""

from abc import abstractmethod

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.threads import blocks, parallel_map
from reweightkit.trees.binning import Binned
from reweightkit.trees.losses import Loss, sigmoid, softplus


class _ClassLoss(Loss):
    def __init__(self, events: Binned, signal: Floats) -> None:
        super().__init__(events)
        self._signal = signal

    @abstractmethod
    def _terms(self, score: Floats, weight: Floats, signal: Floats) -> Floats: ...

    @abstractmethod
    def _slopes(self, p: Floats, weight: Floats, signal: Floats) -> tuple[Floats, Floats]: ...

    def value(self, score: Floats) -> float:
        def block(rows: slice) -> float:
            return float(
                self._terms(score[rows], self.events.weight[rows], self._signal[rows]).sum()
            )

        return sum(parallel_map(block, blocks(len(score))))

    def derivatives(self, score: Floats) -> tuple[Floats, Floats]:
        first, second = np.empty(len(score)), np.empty(len(score))

        def block(rows: slice) -> None:
            p, weight = sigmoid(score[rows]), self.events.weight[rows]
            first[rows], second[rows] = self._slopes(p, weight, self._signal[rows])

        parallel_map(block, blocks(len(score)))
        return first, second


class CrossEntropy(_ClassLoss):
    """-s ln p - b ln(1 - p), with p = sigmoid(score): each event twice, once in each class.

    It has no floor where either class's weights add up to less than nothing.
    """

    def _terms(self, score: Floats, weight: Floats, signal: Floats) -> Floats:
        return weight * softplus(score) - signal * score

    def _slopes(self, p: Floats, weight: Floats, signal: Floats) -> tuple[Floats, Floats]:
        expected = weight * p
        return expected - signal, expected * (1 - p)


class Bounded(_ClassLoss):
    """(s + b) (p - s / (s + b))^2 up to a constant (Borisyak and Kazeev), for weights of any sign.

    Divided by twice the variance of the signal's share, it is on the scale of a log likelihood,
    so the trees' regularisation means the same as for the cross-entropy.
    """

    def __init__(self, events: Binned, signal: Floats) -> None:
        super().__init__(events, signal)
        scale = np.abs(events.weight).max()
        residual = (signal - events.weight * (signal.sum() / events.weight.sum())) / scale
        variance = np.square(residual).sum() / np.square(events.weight / scale).sum()
        self._precision = 1 / max(float(variance), 1e-12)

    def _terms(self, score: Floats, weight: Floats, signal: Floats) -> Floats:
        p = sigmoid(score)
        return self._precision * p * (weight * p / 2 - signal)

    def _slopes(self, p: Floats, weight: Floats, signal: Floats) -> tuple[Floats, Floats]:
        slope = p * (1 - p)
        scaled = self._precision * slope
        return scaled * (weight * p - signal), scaled * slope * weight  # as Gauss and Newton

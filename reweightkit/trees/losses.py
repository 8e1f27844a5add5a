"""What boosting minimises. A new loss is a small Python class."""

from abc import ABC, abstractmethod

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.threads import blocks, parallel_map
from reweightkit.trees.binning import Binned

_FUTILE = 4.0


class Loss(ABC):
    """A function of the scores of `events`, with their weights multiplied in.

    The trainer reads the events' weights only to count effective entries and to set the scale of
    its regularisation, so a loss should be about weight * O(1) for each event.
    """

    def __init__(self, events: Binned) -> None:
        self.events = events

    @abstractmethod
    def value(self, score: Floats) -> float:
        """The loss, summed over the events. Only held-out losses are asked, to stop early."""

    @abstractmethod
    def derivatives(self, score: Floats) -> tuple[Floats, Floats]:
        """Each event's first derivative by its score, and its second or a stand-in for that.

        The engine takes the second's absolute value.
        """


def sigmoid(score: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(np.minimum(-score, 700.0))))


def softplus(score: Floats) -> Floats:
    """ln(1 + e^score); several times faster than `np.logaddexp`."""
    return np.maximum(score, 0.0) + np.log1p(np.exp(-np.abs(score)))


def cross_entropy(error: Floats, weight: Floats) -> float:
    """The summed loss of events whose log odds of the wrong label are `error`.

    Where a sample's weights add up to less than nothing, as at NLO or by chance, being ever more
    wrong would gain without end. So a negative weight stops gaining at odds of 55 to 1.
    """
    error = np.where(weight < 0, np.minimum(error, _FUTILE), error)
    return float((weight * softplus(error)).sum())


def pulling(error: Floats, weight: Floats) -> Floats:
    """The weights with which events enter the derivatives of `cross_entropy`."""
    return weight * ((weight > 0) | (error < _FUTILE))


class Logistic(Loss):
    """The cross-entropy of events that share one label, with their weights times `scale`."""

    def __init__(self, events: Binned, label: bool, scale: float = 1.0) -> None:
        super().__init__(Binned(events.codes, scale * events.weight) if scale != 1 else events)
        self._sign = -1.0 if label else 1.0

    def value(self, score: Floats) -> float:
        def block(rows: slice) -> float:
            return cross_entropy(self._sign * score[rows], self.events.weight[rows])

        return sum(parallel_map(block, blocks(len(score))))

    def derivatives(self, score: Floats) -> tuple[Floats, Floats]:
        first, second = np.empty(len(score)), np.empty(len(score))

        def block(rows: slice) -> None:
            error = self._sign * score[rows]
            wrong = sigmoid(error)  # the probability of the other label
            weighted = pulling(error, self.events.weight[rows]) * wrong
            np.multiply(weighted, self._sign, out=first[rows])
            np.multiply(weighted, 1 - wrong, out=second[rows])

        parallel_map(block, blocks(len(score)))
        return first, second

"""What boosting minimises. A new loss is a small Python class."""

from abc import ABC, abstractmethod

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.jit import jit
from reweightkit.threads import blocks, shared_map
from reweightkit.trees.binning import Binned

FUTILE = 4.0  # log odds against its own class, beyond which a negative weight is left alone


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


class Separable(Loss):
    """A sum over events, which is taken in blocks that stay in the cache."""

    @abstractmethod
    def _value(self, rows: slice, score: Floats) -> float: ...

    @abstractmethod
    def _slopes(self, rows: slice, score: Floats, first: Floats, second: Floats) -> None: ...

    def value(self, score: Floats) -> float:
        return sum(shared_map(lambda rows: self._value(rows, score[rows]), blocks(len(score))))

    def derivatives(self, score: Floats) -> tuple[Floats, Floats]:
        first, second = np.empty(len(score)), np.empty(len(score))
        shared_map(lambda r: self._slopes(r, score[r], first[r], second[r]), blocks(len(score)))
        return first, second


def odds(score: Floats, out: Floats | None = None) -> Floats:
    """e^score, perhaps infinite. NumPy's exponential is vectorised, and a kernel's is not."""
    with np.errstate(over="ignore"):
        return np.exp(score, out=out)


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
    error = np.where(weight < 0, np.minimum(error, FUTILE), error)
    return float((weight * softplus(error)).sum())


def pulling(error: Floats, weight: Floats) -> Floats:
    """The weights with which events enter the derivatives of `cross_entropy`."""
    return weight * ((weight > 0) | (error < FUTILE))


class LogisticLoss(Separable):
    """The `cross_entropy` of events that share one label."""

    def __init__(self, events: Binned, label: bool) -> None:
        super().__init__(events)
        self._sign = -1.0 if label else 1.0

    def _value(self, rows: slice, score: Floats) -> float:
        return cross_entropy(self._sign * score, self.events.weight[rows])

    def _slopes(self, rows: slice, score: Floats, first: Floats, second: Floats) -> None:
        _logistic(score, odds(score, first), second, self.events.weight[rows], self._sign)


@jit()
def _logistic(score: Floats, first: Floats, second: Floats, weight: Floats, sign: float) -> None:
    """`first` holds the odds, and gets the first derivatives."""
    for i in range(len(score)):
        q = 1 / (1 + first[i])
        w = weight[i] if (weight[i] > 0) | (sign * score[i] < FUTILE) else 0.0  # `pulling`
        first[i], second[i] = w * ((sign > 0) - q), w * q * (1 - q)

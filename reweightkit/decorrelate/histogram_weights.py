"""Training on weights that give both classes one shape in the controls."""

from abc import abstractmethod
from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field

from reweightkit.arrays import Floats
from reweightkit.decorrelate.cells import Cells, points
from reweightkit.decorrelate.method import DecorrelationMethod, Learned, Problem


class _HistogramWeights(DecorrelationMethod):
    bins: int | None = Field(
        None, ge=2, le=200, description="Along each control: 25 for one, and 8 for two."
    )
    max_weight: float = Field(
        50, ge=1, description="The largest ratio of the wanted shape to a class's own."
    )

    @abstractmethod
    def _edges(self, values: Floats, weight: Floats, bins: int) -> Floats: ...

    @abstractmethod
    def _wanted(self, inclusive: Floats) -> Floats: ...

    def fit(self, problem: Problem) -> Learned:
        events = problem.events.balanced()
        bins = self.bins or (25, 8)[len(problem.control) - 1]
        both = events.signal + events.background
        edges = [self._edges(values, both, bins) for values in problem.control]
        cells = Cells.between(problem.control, edges)
        wanted = self._wanted(np.maximum(cells.sums(both), 0))
        signal, background = (
            self._factors(cells.sums(weight), wanted)
            for weight in (events.signal, events.background)
        )

        def weights(x: Floats, control: Floats) -> tuple[Floats, Floats]:
            index = Cells.between(control, edges).index
            return signal[index], background[index]

        weighted = events.weighted(signal[cells.index], background[cells.index])
        return replace(self.classify(weighted, problem.seed), weights=weights)

    def _factors(self, sums: Floats, wanted: Floats) -> Floats:
        """They keep the class's total weight."""
        own = np.where(sums > 0, sums / sums.sum(), np.inf)
        factors = np.minimum(wanted / wanted.sum() / own, self.max_weight)
        return np.asarray(factors * (sums.sum() / (factors * sums).sum()))


class WeightsFlat(_HistogramWeights):
    """Both classes are weighted to be flat in the controls."""

    name: Literal["weights-flat"] = "weights-flat"

    def _edges(self, values: Floats, weight: Floats, bins: int) -> Floats:
        ends = points(values, weight, np.array([0.001, 0.999]))
        return np.linspace(ends[0], ends[-1], bins + 1)[1:-1]

    def _wanted(self, inclusive: Floats) -> Floats:
        return (inclusive > 0).astype(np.float64)


class WeightsInclusive(_HistogramWeights):
    """Both classes are weighted to the shape of their sum."""

    name: Literal["weights-inclusive"] = "weights-inclusive"

    def _edges(self, values: Floats, weight: Floats, bins: int) -> Floats:
        return points(values, weight, np.arange(1, bins) / bins)

    def _wanted(self, inclusive: Floats) -> Floats:
        return inclusive

"""The three trainings of Martschei et al. that choose their inputs and use no weights."""

from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field

from reweightkit.arrays import Floats
from reweightkit.decorrelate.cells import Cells
from reweightkit.decorrelate.method import DecorrelationMethod, Learned, Problem
from reweightkit.errors import JobError
from reweightkit.stats.weighted import effective_size


class WithControl(DecorrelationMethod):
    """The controls are features too: the most sculpting that there can be."""

    name: Literal["with-control"] = "with-control"

    def fit(self, problem: Problem) -> Learned:
        return self.classify(problem.events.extended(problem.control), problem.seed)


class WithoutControl(DecorrelationMethod):
    """An ordinary classifier."""

    name: Literal["without-control"] = "without-control"

    def fit(self, problem: Problem) -> Learned:
        return self.classify(problem.events, problem.seed)


class DropCorrelated(DecorrelationMethod):
    """An ordinary classifier, without the features that follow the controls."""

    name: Literal["drop-correlated"] = "drop-correlated"
    max_correlation: float = Field(
        0.25, gt=0, le=1, description="Features with a larger correlation ratio are left out."
    )

    def kept(self, problem: Problem) -> list[int]:
        return [j for j, ratio in enumerate(correlations(problem)) if ratio <= self.max_correlation]

    def fit(self, problem: Problem) -> Learned:
        if not (kept := self.kept(problem)):
            raise JobError("every feature follows the control, so none is left", key="method")
        return replace(self.classify(problem.events.with_features(kept), problem.seed), inputs=kept)


def correlations(problem: Problem) -> Floats:
    """How much of the spread of each feature's rank the controls explain, in the flat class."""
    weight = problem.sides(problem.events)[0]
    rows = np.flatnonzero(weight)
    rows = rows[:: 1 + len(rows) // 500_000]
    weight = weight[rows] / weight[rows].sum()
    cells = Cells.of_equal_weight(problem.control[:, rows], weight, 16)
    totals = cells.sums(weight)
    by_chance = (np.count_nonzero(totals) - 1) / effective_size(weight)
    ratios = []
    for codes in problem.events.codes:
        shares = np.bincount(codes[rows], weight)
        rank = (np.cumsum(shares) - shares / 2 - 0.5)[codes[rows]]
        between = (cells.sums(weight * rank)[totals > 0] ** 2 / totals[totals > 0]).sum()
        ratios.append(between / max((weight * rank**2).sum(), 1e-12) - by_chance)
    return np.asarray(np.sqrt(np.clip(ratios, 0, 1)))

"""A user's own map of weights, such as a PID or tracking efficiency."""

from typing import Literal

import numpy as np

from reweightkit.errors import InputError
from reweightkit.models.base import Evaluation, Model, Output, Status
from reweightkit.models.domain import Domain
from reweightkit.models.events import Events, describe_category
from reweightkit.reweight.grid import Grid


class HistogramModel(Model):
    """The weight is the bin's content, as it stands."""

    kind: Literal["histogram"] = "histogram"
    grid: Grid
    domain: Domain
    unusable: list[int]  # cells that no event may fall into
    mean: float

    def outputs(self) -> list[Output]:
        return [Output()]

    def _evaluate(self, part: int, events: Events, out_of_fold: bool) -> Evaluation:
        cells = self.grid.cells(events.x)
        missing, outside = self.domain.judge(events.x)
        for row in np.flatnonzero(np.isin(cells, self.unusable) & ~missing)[:1]:
            raise InputError(
                f"the histogram's bin at {describe_category(self.features, events.x[:, row])} is "
                "negative or not a number; say which weight such bins give with `invalid:`"
            )
        status = missing * Status.MISSING.value | outside * Status.OUTSIDE_TRAINING.value
        return Evaluation([np.where(missing, self.mean, self.grid.values[cells])], status)

"""Refusing a model on a file whose rows mostly lie outside its range, as after a slip of units."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from reweightkit.arrays import Floats, Ints, Mask
from reweightkit.errors import InputError
from reweightkit.models.base import Status
from reweightkit.models.domain import Domain
from reweightkit.sample.chunk import Chunk, Query
from reweightkit.sample.step import ModelStep, as_rows

_SIGMAS = 4  # by which more than half the rows must be outside, so that chance is ruled out
_FEWEST_FAR = 3  # rows far outside that are no matter of chance
_FAR_RATIO = 10


class RangeCheck:
    """Of one model on one input. It counts by the status, and reads again only if that is bad."""

    def __init__(self, step: ModelStep) -> None:
        self._step = step
        self._domain = None if step.applied.extrapolate else step.applied.model.training_range()
        self._lead = np.zeros(len(step.queries), np.int64)  # of the rows outside over the others

    def add(self, columns: Mapping[str, Any], passed: Mask | None = None) -> None:
        """Count the model's rows, or those of them that have `passed`."""
        for i, name in enumerate(self._step.applied.statuses() if self._domain else ()):
            status = as_rows(columns[name])[0]
            status = status if passed is None else status[passed]
            rows = np.count_nonzero(status != Status.CUT.value)
            self._lead[i] += 2 * np.count_nonzero(status & Status.OUTSIDE_TRAINING.value) - rows

    def finish(self, chunks: Callable[[], Iterable[Chunk]]) -> None:
        """Raise the verdict, if it is against the rows that `chunks` gives once more."""
        for query, lead in zip(self._step.queries.values(), self._lead, strict=True):
            if self._domain and lead > 0:
                self._judge(query, self._domain, chunks())

    def _judge(self, query: Query, domain: Domain, chunks: Iterable[Chunk]) -> None:
        step, rows, counts = self._step, 0, np.zeros((2, len(domain.low)), np.int64)
        for chunk in chunks:
            own, passed = step.rows(chunk)
            passed = passed & chunk.passed if step.has_rows_of(chunk) else passed
            x = own.select(query, passed, np.ones(own.rows))[1].x
            rows, counts = rows + x.shape[1], counts + _outside_and_far(x, domain)
        outside, far = counts
        beyond_chance = outside - rows / 2 > _SIGMAS * np.sqrt(rows) / 2
        for j in np.flatnonzero(beyond_chance | ((2 * far > rows) & (far >= _FEWEST_FAR)))[:1]:
            raise InputError(
                f"in {outside[j]:,} of {rows:,} rows of {step.input.label}, '{query.features[j]}' "
                f"is outside the range of {step.applied.file}, {domain.low[j]:.4g} to "
                f"{domain.high[j]:.4g}; if the units differ, convert them with `define`, and else "
                "set `extrapolate: true`"
            )


def _outside_and_far(x: Floats, domain: Domain) -> Ints:
    """For each feature, the rows beyond its range, and those far beyond it.

    Far is by more than the range's width or, for a range off zero, at a tenth of its near end.
    """
    low, high = domain.low[:, None], domain.high[:, None]
    with np.errstate(over="ignore"):
        width = np.where(high > low, high - low, np.inf)
        far_below = np.where(low > 0, np.maximum(low - width, low / _FAR_RATIO), low - width)
        far_above = np.where(high < 0, np.minimum(high + width, high / _FAR_RATIO), high + width)
    beyond = (x < low) | (x > high), (x < far_below) | (x > far_above)
    return np.asarray(np.count_nonzero(beyond, axis=2))

"""Probes: rows whose last feature says whether they pass."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.errors import InputError
from reweightkit.models.events import Category, Events, Stream, describe_category
from reweightkit.training.survey import Survey, survey


class Probes:
    """One sample. Making one reads it, and refuses it if it has no efficiency to learn."""

    def __init__(
        self, name: str, stream: Stream, condition: str, categories: Sequence[str] = ()
    ) -> None:
        """The `condition` and the `categories` are names for messages."""
        self.name, self.stream, self._condition = name, stream, condition
        self._totals: dict[Category, Floats] = defaultdict(lambda: np.zeros(2))
        self._squares: dict[Category, float] = defaultdict(float)
        self.surveys: dict[Category, Survey] = survey(map(self._counted, stream))
        for category, found in self.surveys.items():
            where = f" where {describe_category(categories, category)}" * bool(category)
            if not 0 < (weight := self.weight(category)) < np.inf:
                raise InputError(
                    f"the total weight of the {name}{where} is {weight:g}, not positive"
                )
            if found.domain.low[-1] == found.domain.high[-1]:
                raise InputError(
                    f"{'all' if found.domain.low[-1] else 'none'} of the {found.events:,} rows of "
                    f"the {name}{where} pass '{condition}', so there is no efficiency to learn; "
                    "does the sample's `cut`, or the way that it was made, decide that already?"
                )

    def weight(self, category: Category) -> float:
        """The total of a category."""
        return float(self._totals[category].sum())

    def effective_size(self, category: Category) -> float:
        """The number of unweighted probes that would know as much."""
        return self.weight(category) ** 2 / self._squares[category]

    def efficiency(self, category: Category) -> float:
        """The share of that which passes; to ten digits, as the next depend on the files' order."""
        return float(np.clip(self._totals[category][1] / self.weight(category), 0, 1).round(10))

    def _counted(self, events: Events) -> Events:
        outcome = events.x[-1]
        for value in outcome[(outcome != 0) & (outcome != 1)][:1]:
            raise InputError(
                f"`pass` must be true or false, and '{self._condition}' is {value:.6g} in the "
                f"{self.name}; write a condition, such as `{self._condition} > 0`"
            )
        for category, rows in events.category_rows():
            self._totals[category] += np.bincount(outcome[rows] > 0, events.weight[rows], 2)
            self._squares[category] += np.square(events.weight[rows]).sum()
        return events

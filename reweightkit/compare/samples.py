"""The two sides of a comparison."""

from dataclasses import dataclass, replace

import numpy as np

from reweightkit.arrays import Bytes, Floats, Ints, Keys
from reweightkit.stats.weighted import design_effect


@dataclass(frozen=True)
class Side:
    """One sample. Its weights are signed and of any scale, with a positive total."""

    x: Floats  # (features, events)
    weight: Floats
    fold: Bytes  # where each event was held out of the model's training; all 0 without folds
    key: Keys | None = None  # if known: rows with one key are candidates of one event
    event: Ints | None = None  # each row's, from `by_events`; None if no event has several rows

    def __len__(self) -> int:
        return len(self.weight)

    def of_events(self, values: Floats, rows: Ints | slice = slice(None)) -> Floats:
        """The sum for each event of these rows' values. Unlike rows, events are independent."""
        if self.event is None:
            return values
        return np.asarray(np.bincount(self.event[rows], values), np.float64)

    def design_effect(
        self, values: Floats, weight: Floats, rows: Ints | slice = slice(None)
    ) -> float:
        """By how much events, rather than rows, raise the variance of these rows' mean value."""
        if self.event is None:
            return 1.0
        return design_effect(values, weight, self.event[rows])


@dataclass(frozen=True)
class Reweighting:
    """Factors for the original's weights, from a model that has folds of its own."""

    factors: Floats  # (folds, events): what each fold's model gives to every event
    original_fold: Bytes
    target_fold: Bytes

    @classmethod
    def without_folds(cls, factor: Floats, target_events: int) -> "Reweighting":
        return cls(factor[None], np.zeros(len(factor), np.uint8), np.zeros(target_events, np.uint8))

    def sides(self, original: Side, target: Side) -> tuple[Side, Side]:
        return replace(original, fold=self.original_fold), replace(target, fold=self.target_fold)

    def held_out(self) -> Floats:
        return held_out(self.factors, self.original_fold)

    def after(self, earlier: "Reweighting") -> "Reweighting":
        """Both, one on top of the other, in the folds of the last that has any."""
        if len(self.factors) == 1 and len(earlier.factors) > 1:
            return earlier.after(self)
        shared = (
            len(self.factors) == len(earlier.factors)
            and np.array_equal(self.original_fold, earlier.original_fold)
            and np.array_equal(self.target_fold, earlier.target_fold)
        )
        below = earlier.factors if shared else earlier.held_out()
        return replace(self, factors=self.factors * below)


def held_out(factors: Floats, fold: Bytes) -> Floats:
    """Each event's factor from the fold that never saw it, of (folds, events)."""
    return np.asarray(factors[fold, np.arange(len(fold))])

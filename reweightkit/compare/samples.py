"""The two sides of a comparison."""

from dataclasses import dataclass

import numpy as np

from reweightkit.arrays import Bytes, Floats, Ints, Mask


@dataclass(frozen=True)
class Side:
    """One sample. Its weights are signed and of any scale, with a positive total."""

    x: Floats  # (features, events)
    weight: Floats
    fold: Bytes  # where each event was held out of the model's training; all 0 without folds

    def __len__(self) -> int:
        return len(self.weight)

    def select(self, rows: Mask | Ints) -> "Side":
        index = np.flatnonzero(rows) if rows.dtype == np.bool_ else rows
        return Side(self.x.take(index, axis=1), self.weight[index], self.fold[index])


def held_out(correction: Floats, fold: Bytes) -> Floats:
    """Each event's correction from the fold that never saw it.

    `correction` is that already, or has a row for each fold's model: (folds, events).
    """
    return correction if correction.ndim == 1 else correction[fold, np.arange(len(fold))]

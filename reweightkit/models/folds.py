"""The evaluation of a model that has a part for each fold."""

from collections.abc import Callable, Sequence

import numpy as np

from reweightkit.arrays import Array, Bytes

MAX_FOLDS = 20


def over_folds(
    evaluate: Callable[..., Sequence[Array]],
    folds: int,
    inputs: Sequence[Array],
    held_out_in: Bytes | None,
) -> list[Array]:
    """The folds' mean or, given each event's fold, the values of the one that never saw it.

    `evaluate(k, *inputs)` gives new arrays for fold k. In those and in the `inputs`, the last axis
    runs over the events, of which there is at least one. A flag is set if any fold sets it.
    """
    if held_out_in is None:
        sums = list(evaluate(0, *inputs))
        for k in range(1, folds):
            for total, values in zip(sums, evaluate(k, *inputs), strict=True):
                total += values
        return [total if total.dtype == bool or folds == 1 else total / folds for total in sums]

    found, place, done = [], np.empty(len(held_out_in), np.int64), 0
    for k in range(folds):
        if len(rows := np.flatnonzero(held_out_in == k)):
            found.append(evaluate(k, *(array.take(rows, axis=-1) for array in inputs)))
            place[rows] = np.arange(done, done := done + len(rows))
    # Taking is several times faster than assigning to chosen columns.
    return [np.concatenate(same, axis=-1).take(place, axis=-1) for same in zip(*found, strict=True)]

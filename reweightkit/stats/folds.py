"""Cross-fitting: a model for each fold, which is fitted without that fold's events."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from reweightkit import progress
from reweightkit.arrays import Bytes, Floats, Mask
from reweightkit.errors import InputError
from reweightkit.threads import parallel_map, thread_count

Task = TypeVar("Task")
Result = TypeVar("Result")

_SIDE_BY_SIDE = 700 * 2**20  # bytes, for all the fits that run at one time


def trained_on(fold: Bytes, k: int, folds: int) -> Mask:
    """The rows that model `k` learns from: those of the other folds, or all if there are none."""
    return np.asarray(fold != k) if folds > 1 else np.ones(len(fold), np.bool_)


def check_folds(fold: Bytes, folds: int, weight: Floats, name: str) -> None:
    """Refuse a class whose weight is not positive in every fold."""
    if not (np.bincount(fold, weight, folds) > 0).all():
        raise InputError(
            f"there is too little {name} for {folds} folds: its weight in one is not positive"
        )


def fit_each(fit: Callable[[Task], Result], tasks: Sequence[Task], bytes_each: int) -> list[Result]:
    """Fit side by side, or in turn where the copies of the events would take too much memory."""

    def fit_one(task: Task) -> Result:
        result = fit(task)
        advance(1)
        return result

    fits_at_once = bytes_each * min(thread_count(), len(tasks)) < _SIDE_BY_SIDE
    # A last fit that would leave the other threads idle shares its own work with them instead.
    together = len(tasks) - (len(tasks) % thread_count() == 1) if fits_at_once else 0
    with progress.task("fitting", len(tasks)) as advance:
        return [*parallel_map(fit_one, tasks[:together]), *map(fit_one, tasks[together:])]

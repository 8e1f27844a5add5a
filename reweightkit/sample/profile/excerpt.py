"""A few thousand entries of a tree, and what they show about its columns."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice, takewhile
from typing import Any

import numpy as np

from reweightkit.arrays import Array, Ints
from reweightkit.errors import InputError, JobError
from reweightkit.formats.source import Source

Table = Mapping[str, Array]

MOST_CANDIDATES = 30  # in an average event
_CONTINUOUS_BITS = 11
_WINDOW = 10_000  # entries at the start and at the end of a tree
_CROWD = 20  # unrelated rows with one value


def own_names(source: Source) -> Iterator[str]:
    """The branches in the file's order, up to those that we added to a copy."""
    made = source.provenance
    models = made.models if made and made.mode == "copy" else []
    added = {name for model in models for name in model.branches}
    return takewhile(lambda name: name not in added, source)


def plain_names(source: Source, most: int) -> list[str]:
    """The first branches that hold one number for each entry."""
    return list(islice(filter(source.holds_numbers, own_names(source)), most))


def read_excerpt(source: Source, names: Iterable[str], first: int = 0) -> dict[str, Any]:
    """The same entries of each branch: from both ends of the tree, or just the `first` so many."""
    n = source.entries
    windows = [(0, min(first or n, n))]
    if not first and n > 2 * _WINDOW:
        windows = [(0, _WINDOW), (n - _WINDOW, n)]
    excerpt = {}
    for name in dict.fromkeys(names):
        with suppress(InputError, JobError):  # a branch need only be readable if a job uses it
            column = source.column(name)
            excerpt[name] = np.concatenate([column.read(*window) for window in windows])
    return excerpt


def rows_of(table: Table, rows: Ints | slice) -> dict[str, Array]:
    return {name: column[rows] for name, column in table.items()}


def length(table: Table) -> int:
    return len(next(iter(table.values()), ()))


def run_starts(*columns: Array) -> Ints:
    """The rows that differ from the row before."""
    differs = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return np.flatnonzero(np.append(len(columns[0]) > 0, differs))


def run_lengths(values: Array) -> Ints:
    return np.diff(run_starts(values), append=len(values))


def is_whole(values: Array) -> bool:
    return values.dtype.kind in "iub" or not (values > np.floor(values)).any()


def information(values: Array) -> float:
    """A low estimate of the bits in a value: -log2 of the chance that an unrelated row has it.

    It is 0 for what is no random measurement: a sorted column, or one with a sentinel.
    """
    if not np.isfinite(values).all() or run_lengths(values).max() > 10 * MOST_CANDIDATES:
        return 0.0
    values = values[run_starts(values)].astype(np.float64)
    n, rises = len(values), np.count_nonzero(values[1:] > values[:-1])
    ranked = np.sort(values)
    counts, distinct = run_lengths(ranked), ranked[run_starts(ranked)]
    central = distinct[len(distinct) // 4 : -len(distinct) // 4] / 2  # halves cannot overflow
    is_sorted = abs(2 * rises - n) > 0.9 * n
    if len(central) < 3 or is_sorted or counts.max() > _CROWD * np.median(counts):
        return 0.0
    coincidences = (counts * (counts - 1)).sum() + 1
    resolution = np.ptp(central) / max(np.diff(central).min(), 1e-300)
    return math.log2(max(min(n**2 / coincidences, 2 * resolution), 1))


def independent(table: Table, names: Iterable[str], most: int) -> list[str]:
    """The first of these columns, but for those that are a function of an earlier one."""

    def follows(name: str, other: str) -> bool:  # as an sWeight does the mass
        values = table[name][np.unique(table[other][:2000], return_index=True)[1]]
        return bool(np.quantile(np.abs(np.diff(_ranks(values))), 0.25) < len(values) / 100 + 1)

    chosen: list[str] = []
    for name in names:
        if len(chosen) < most and not any(follows(name, other) for other in chosen):
            chosen.append(name)
    return chosen


def shared_by_candidates(table: Table) -> dict[str, float]:
    """The continuous columns that neighbouring rows have in common most often, with their bits."""
    rows, joined, bits = length(table), {}, {}
    for name, values in table.items():
        events = 1 + np.count_nonzero(values[1:] != values[:-1])
        # A long stretch of one value is a constant of the run.
        if rows / MOST_CANDIDATES <= events < 0.99 * rows - 2:
            bits[name] = information(values)
            joined[name] = (rows - events) * (bits[name] >= _CONTINUOUS_BITS)
    most = max(joined.values(), default=0)
    return {name: bits[name] for name, count in joined.items() if count > 0.99 * most}


def repeated_together(table: Table, names: Sequence[str]) -> dict[str, float]:
    """Those of some continuous columns that rows far apart have in common, with their bits.

    That is no chance if several independent ones repeat in the same rows, as in copies.
    """
    for name in names:
        if run_lengths(np.sort(table[name])).max() == 1:
            continue
        _, first, value = np.unique(table[name], return_index=True, return_inverse=True)
        again = np.flatnonzero(first[value] != np.arange(len(value)))
        earlier = first[value[again]]
        alike = [n for n in names if np.mean(table[n][again] == table[n][earlier]) > 0.8]
        if len(again) > 10 and len(independent(table, alike, 2)) > 1:
            return {other: information(table[other][np.sort(first)]) for other in alike}
    return {}


def are_related(first: Table, second: Table) -> bool:
    """Whether some column of one table is correlated with some column of the other.

    The steps from row to row are compared, since unrelated samples can have a common trend.
    """

    def steps(table: Table) -> Array:
        step = np.diff([_ranks(column) for column in table.values()]).astype(np.float64)
        return np.asarray(step / np.linalg.norm(step, axis=1, keepdims=True).clip(1e-300))

    rows = min(length(first), length(second))
    if rows < 5:
        return False
    correlation = min(float(np.abs(steps(first) @ steps(second).T).max()), 1 - 1e-12)
    return math.atanh(correlation) * math.sqrt((rows - 3) / 1.5) > 5.5  # Fisher's z, for steps


def _ranks(values: Array) -> Ints:
    return np.sort(values).searchsorted(values)

"""Hashes of rows: the key that decides an event's fold, and the identity behind its replicas."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import awkward as ak
import numpy as np

from reweightkit.arrays import Array, Ints, Keys
from reweightkit.expr import Scope, branches_needed
from reweightkit.models.identity import IdentityRule


def _hash(columns: Sequence[Array], entries: int | None = None) -> Keys:
    from reweightkit.stats.keys import hash_columns  # numba, which many models do without

    return hash_columns(columns, len(columns[0]) if entries is None else entries)


def hash_numbers(columns: Sequence[Array]) -> Keys:
    """An event number hashes alike whether it is stored as an integer or as a float."""
    return _hash([_whole(column) for column in columns])


def hash_branches(columns: Iterable[Any], counters: Sequence[Array], entries: int) -> Keys:
    """Hash each event's stored values, which may be lists, and then some integers."""
    return _hash([*map(_one_number, columns), *counters], entries)


@dataclass(frozen=True)
class Identifier:
    """Gives the entries of one tree their identities."""

    rule: IdentityRule
    breaks: Ints  # entries from which on the same values stand for other events

    @property
    def branches(self) -> list[str]:
        return branches_needed(self.rule.by, {})

    def __call__(self, columns: Mapping[str, Any], start: int, entries: int) -> Keys:
        """From the stored `branches` of so many entries; no define or model has a say."""
        scope = Scope(columns, {}, entries, start)
        if self.rule.kind == "numbers":
            values = [_whole(scope.exact(text)) for text in self.rule.by]
        else:
            values = [scope.numbers(text) for text in self.rule.by]
        origin = np.full(entries, self.rule.origin)
        if len(self.breaks) or self.rule.later:
            entry = np.arange(start, start + entries)
            origin = self.rule.origins(entry) + self.breaks.searchsorted(entry, "right")
        return _hash([origin, *values])


def _whole(values: Array) -> Array:
    if values.dtype.kind != "f":
        return values
    exact = (np.abs(values) < 2.0**63) & (values == np.trunc(values))
    return np.where(exact, np.where(exact, values, 0).astype(np.int64), values.view(np.int64))


def _one_number(column: Any) -> Array:
    """For each event's value, or for its list of values."""
    if column.ndim == 1:
        values = np.asarray(column)
        if values.dtype.kind in "iu" and values.itemsize == 8:  # keep an event number's last digits
            values = np.fmod(values, 2**53)
        return values.astype(np.float64, copy=False)
    while column.ndim > 2:
        column = ak.flatten(column, axis=2)
    values = np.asarray(ak.flatten(column), np.float64)
    running = np.zeros(len(values) + 1, np.uint64)
    np.cumsum(_hash([values]), out=running[1:])  # wraps, so it is exact
    ends = np.cumsum(np.asarray(ak.num(column)))
    return np.diff(running[np.r_[0, ends]])

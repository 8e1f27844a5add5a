"""Columns of records and of missing values, as Awkward Array and Arrow have them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import awkward as ak
import numpy as np


@dataclass(frozen=True)
class Member:
    """What a name stands for: a column, a field within it, or the length of its lists."""

    column: str
    fields: tuple[str, ...] = ()
    is_count: bool = False

    def within(self, values: Any) -> Any:
        """Its values, given the column's."""
        for field in self.fields:
            values = values[field]
        return ak.fill_none(ak.num(values, axis=1), 0) if self.is_count else values


def members_of(forms: Mapping[str, Any]) -> dict[str, Member]:
    """Every name that columns of these Awkward forms (None for a flat one) answer to.

    The field `pt` of the records in `Jet` is `Jet.pt`. So that a model trained on NanoAOD finds
    its branches in events that were zipped, it is also `Jet_pt`, and their number is `nJet`.
    A column's own name wins over all of these.
    """
    members = {name: Member(name) for name in forms}
    inner = [
        Member(name, fields)
        for name, form in forms.items()
        if form is not None
        for fields in _paths(form)
        if fields
    ]
    for separator in "._":
        for member in inner:
            members.setdefault(separator.join([member.column, *member.fields]), member)
    for member in inner:
        if forms[member.column].purelist_depth > 1:
            members.setdefault(f"n{member.column}", Member(member.column, member.fields, True))
    return members


def _paths(form: Any) -> Iterator[tuple[str, ...]]:
    """The way to each innermost field."""
    if not form.fields or form.is_union:
        yield ()
        return
    for field in form.fields:
        yield from ((field, *rest) for rest in _paths(form.length_zero_array()[field].form))


def simplest(values: Any) -> Any:
    """A NumPy array for anything that fits one. A missing float becomes NaN."""
    if isinstance(values, np.ndarray):
        return values
    layout = values.layout
    if layout.is_option or layout.is_indexed:
        present = layout.project()
        if len(present) == len(layout):
            return simplest(ak.Array(present))
        if present.is_unknown or (present.is_numpy and present.dtype.kind == "f"):
            return ak.to_numpy(ak.fill_none(values, np.nan, axis=0))
    while layout.is_regular and not layout.is_numpy and not layout.parameters:
        layout = layout.content
    return ak.to_numpy(values) if layout.is_numpy else values


def is_plain_number(values: Any) -> bool:
    """Whether there is one number of 32 or 64 bits for each entry."""
    is_flat = isinstance(values, np.ndarray) and values.ndim == 1
    return is_flat and values.dtype.kind in "iuf" and values.itemsize >= 4

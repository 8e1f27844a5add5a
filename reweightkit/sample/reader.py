"""Streaming an input in chunks, and evaluating what a model or a job asks of each."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import awkward as ak
import numpy as np

from reweightkit.arrays import Array, Floats, Keys, Mask
from reweightkit.errors import InputError, JobError
from reweightkit.expr import Scope, branches_behind
from reweightkit.expr.names import uses
from reweightkit.formats.root.rootfile import decoding
from reweightkit.models.base import KeyRule, Model
from reweightkit.models.events import Events
from reweightkit.sample.dataset import Input
from reweightkit.threads import parallel_map

CHUNK_ENTRIES = 2**18
CHUNK_VALUES = 2**22  # wide chunks get fewer entries


@dataclass(frozen=True)
class Query:
    """What is wanted of each row."""

    features: Sequence[str]
    categories: Sequence[str] = ()
    key: KeyRule | None = None
    cut: str | None = None  # on top of the sample's
    define: Mapping[str, str] = field(default_factory=dict)  # the sample's own win over these
    override: Mapping[str, str] = field(default_factory=dict)  # and these over the sample's

    @classmethod
    def of(cls, model: Model, out_of_fold: bool | None = None, **more: Any) -> "Query":
        """What `model.evaluate(events, out_of_fold)` needs."""
        key = model.key if model.uses_keys(out_of_fold) else None
        return replace(cls(model.features, model.categories, key, model.cut, model.define), **more)

    def defines(self, input: Input) -> dict[str, str]:
        return {**input.tree.aliases, **self.define, **input.part.define, **self.override}

    def event_id(self, input: Input) -> Sequence[str]:
        if self.key is None or not self.key.event_id:
            return ()
        own, trained = input.part.event_id, self.key.event_id
        if own and len(own) != len(trained):
            raise JobError(
                f"the model finds an event's fold by the event_id [{', '.join(trained)}]; "
                f"give {len(trained)} like it, or none",
                text=own[0],
            )
        return own if own and set(own) != set(trained) else trained

    def texts(self, input: Input) -> list[str]:
        behind_key = self.event_id(input) or (self.key.values_behind if self.key else ())
        return [*self.features, *self.categories, *behind_key, *filter(None, [self.cut])]

    def origin(self, text: str | None, input: Input) -> str:
        """A line for an error about `text`, if that comes from a model and not from the job."""
        for name, definition in self.define.items():
            if definition == text and name not in {**input.part.define, **self.override}:
                return f"\nThe model defines {name} as {text}; override that with `define:`."
        if text in self.event_id(input) and not input.part.event_id:
            return (
                "\nThe model finds an event's fold by it. Give this sample its `event_id` or, if "
                "it shares no events with the training, `out_of_fold: false` to `apply`."
            )
        if self.key and text in self.key.values_behind and text not in self.features:
            return (
                "\nThe model finds an event's fold by it. Give it with `define` or, if this "
                "sample shares no events with the training, `out_of_fold: false` to `apply`."
            )
        return ""


SAMPLE_ALONE = Query(())


class Reader:
    """The branches of one input that some queries need. Making one checks every name."""

    def __init__(self, input: Input, queries: Sequence[Query]) -> None:
        self.input = input
        self.names: list[str] = []
        try:
            if input.members[0].tree.entries:  # an empty tree may well have no branches
                self.names = self._look_up(queries)
                if input.dry_run:
                    self._rehearse(queries)
        finally:
            input.close()

    def _look_up(self, queries: Sequence[Query]) -> list[str]:
        input, names = self.input, []
        own = Query(list(filter(None, [input.part.cut, input.part.weight])))
        try:
            for query in (own, *queries):
                texts, defines = query.texts(input), query.defines(input)
                names += branches_behind(texts, defines, input)
                input.used.update(use.name for use in uses(texts, defines))
        except JobError as error:
            origins = "".join(query.origin(error.text, input) for query in queries)
            raise JobError(f"{input.label}: {error}{origins}", text=error.text) from None
        for name in names:
            input.holder(name)
        return list(dict.fromkeys(names))

    def _rehearse(self, queries: Sequence[Query]) -> None:
        """Evaluate on no events, which shows a list or a text in place of a number."""
        input, columns = self.input, {}
        for name in self.names:
            tree = input.holder(name).tree
            with decoding(f"the branch {name} of {tree.label}"):
                columns[name] = tree.column(name).empty()
        chunk = Chunk(input, 0, 0, columns)
        for query in queries:
            chunk.events(replace(query, key=None))

    def chunks(
        self, start: int = 0, stop: int | None = None, *, step: int | None = None, width: int = 0
    ) -> Iterator["Chunk"]:
        """Read entries; `width` is how many more numbers the caller makes of each."""
        stop = self.input.tree.entries if stop is None else stop
        step = max(1, min(step or CHUNK_ENTRIES, CHUNK_VALUES // (len(self.names) + width + 1)))
        if start >= stop:
            return
        try:
            holders = {name: self.input.holder(name) for name in self.names}
            columns = {name: holders[name].tree.column(name) for name in self.names}
            own = [c.offsets for n, c in columns.items() if holders[n].tree is self.input.tree]
            boundaries = min(own, key=len, default=[0])

            def read(task: tuple[str, int, int]) -> Any:
                name, first, last = task
                holder = holders[name]
                with decoding(f"the branch {name} of {holder.tree.label}"):
                    return columns[name].read(first + holder.offset, last + holder.offset)

            while start < stop:
                end = min(start + step, stop)
                boundary = boundaries[bisect_right(boundaries, end) - 1]
                if end < stop and boundary > start:  # so that no large basket is read twice
                    end = boundary
                arrays = parallel_map(read, [(name, start, end) for name in self.names])
                yield Chunk(self.input, start, end - start, dict(zip(columns, arrays, strict=True)))
                start = end
        finally:
            self.input.close()


@dataclass(frozen=True)
class Chunk:
    input: Input
    start: int
    entries: int
    columns: Mapping[str, Any]

    def __getitem__(self, rows: slice) -> "Chunk":
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Chunk(self.input, self.start + rows.start, rows.stop - rows.start, columns)

    def scope(self, query: Query) -> Scope:
        return Scope(self.columns, query.defines(self.input), self.entries, self.start)

    @cached_property
    def passed(self) -> Mask:
        """Which rows pass the sample's cut."""
        cut = self.input.part.cut
        return self.scope(SAMPLE_ALONE).mask(cut) if cut else np.ones(self.entries, bool)

    @cached_property
    def weight(self) -> Floats:
        """The sample's weight; 0 for rows that fail its cut."""
        text = self.input.part.weight
        if text is None:
            return self.passed.astype(np.float64)
        weight = np.where(self.passed, self.scope(SAMPLE_ALONE).numbers(text), 0.0)
        for row in np.flatnonzero(~np.isfinite(weight))[:1]:
            raise InputError(
                f"the weight '{text}' is {weight[row]} at entry {self.start + row} of "
                f"{self.input.label}; cut such rows away"
            )
        return weight

    def events(self, query: Query) -> tuple[Mask, Events]:
        """Which rows pass the cuts, and those rows."""
        scope = self.scope(query)
        passed = self.passed & scope.mask(query.cut) if query.cut else self.passed
        rows = slice(None) if passed.all() else np.flatnonzero(passed)
        weight = self.weight[rows]
        x, category = (
            scope.matrix(texts, rows, len(weight)) for texts in (query.features, query.categories)
        )
        key = self._keys(query, query.key, scope)[rows] if query.key else None
        key = np.zeros(len(weight), np.uint64) if key is None else key
        return passed, Events(x, weight, key, category)

    def _keys(self, query: Query, rule: KeyRule, scope: Scope) -> Keys:
        from reweightkit.stats.keys import hash_columns  # numba, which many models do without

        if event_id := query.event_id(self.input):
            return hash_columns((_whole(scope.exact(text)) for text in event_id), self.entries)
        # Raw values, since computed ones differ in the last bit from one library to the next.
        names = branches_behind(rule.values_behind, scope.defines, self.columns)
        columns = [_fingerprint(self.columns[name]) for name in names]
        if rule.with_entry:
            columns.append(np.arange(self.start, self.start + self.entries))
            columns.append(np.full(self.entries, self.input.tree.entries))
        return hash_columns(columns, self.entries)


def _whole(values: Array) -> Array:
    """An event number hashes alike whether it is stored as an integer or as a float."""
    if values.dtype.kind != "f":
        return values
    exact = (np.abs(values) < 2.0**63) & (values == np.trunc(values))
    return np.where(exact, np.where(exact, values, 0).astype(np.int64), values.view(np.int64))


def _fingerprint(column: Any) -> Array:
    """One number for each event's value, or for its list of values."""
    from reweightkit.stats.keys import hash_columns

    if column.ndim == 1:
        values = np.asarray(column)
        if values.dtype.kind in "iu" and values.itemsize == 8:  # keep an event number's last digits
            values = np.fmod(values, 2**53)
        return values.astype(np.float64, copy=False)
    while column.ndim > 2:
        column = ak.flatten(column, axis=2)
    values = np.asarray(ak.flatten(column), np.float64)
    running = np.zeros(len(values) + 1, np.uint64)
    np.cumsum(hash_columns([values], len(values)), out=running[1:])  # wraps, so it is exact
    ends = np.cumsum(np.asarray(ak.num(column)))
    return np.diff(running[np.r_[0, ends]])

"""Samples through their models into the sums of a measurement, in one pass."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np

from reweightkit import progress
from reweightkit.arrays import Floats, Ints, Keys
from reweightkit.errors import InputError, JobError
from reweightkit.measure.measurement import Measurement
from reweightkit.measure.sums import WeightedRows
from reweightkit.measure.tally import ByCell, Cell, Side, Tally, add_to
from reweightkit.models.events import Events
from reweightkit.sample.account import Account
from reweightkit.sample.chunk import SAMPLE_ALONE, Chunk, Query
from reweightkit.sample.dataset import Input
from reweightkit.sample.reader import Reader
from reweightkit.sample.replicas import ChunkReplicas
from reweightkit.stats.keys import replica_counts
from reweightkit.threads import BLOCK, blocks, parallel_map

_REPLICA_VALUES = 2**19  # rows times replicas in a block, so that it stays in the cache


@dataclass(frozen=True)
class MeasuredInput:
    """One file of a sample, and what is to be varied in it."""

    sample: str
    reader: Reader
    query: Query  # of the categories and the events' identity
    sources: Mapping[str, str]  # the name of each `ServedModel.source` that has replicas
    variants: Mapping[Side, Input]
    check: Callable[[Chunk], None]
    account: Account


@dataclass
class _Block:
    """What some rows add to the tally."""

    rows: list[tuple[Cell, WeightedRows, Keys]] = field(default_factory=list)
    left_out: dict[str, Floats] = field(default_factory=dict)  # their weights, by the reason
    resampled: ByCell = field(default_factory=dict)
    retrained: dict[str, ByCell] = field(default_factory=dict)


def measure(measurement: Measurement, inputs: Sequence[MeasuredInput], replicas: int) -> Tally:
    """Read every input once. `replicas` is how many the models have, or 0."""
    tally = Tally(measurement)
    size = min(BLOCK, _REPLICA_VALUES // max(replicas, 1))
    with progress.task(
        "measuring", sum(one.reader.input.tree.entries for one in inputs)
    ) as advance:
        for one in inputs:
            summing = _Summing(measurement, one, replicas)
            for chunk in one.reader.chunks(width=2 * len(measurement.of_sample(one.sample))):
                one.check(chunk)
                chunk.tally()
                for block in parallel_map(summing.block, _split(chunk, size)):
                    for cell, rows, identity in block.rows:
                        tally.add(cell, rows, identity)
                    for reason, weights in block.left_out.items():
                        one.account.drop(reason, weights)
                    add_to(tally.resampled, block.resampled)
                    for name, changes in block.retrained.items():
                        add_to(tally.retrained[name], changes)
                for side, changes in summing.variations(chunk):
                    add_to(tally.varied[side], changes)
                advance(chunk.entries)
    return tally


@contextmanager
def in_variation(name: str) -> Iterator[None]:
    """Errors within say which variation they come from."""
    try:
        yield
    except (InputError, JobError) as error:
        error.args = (f"in the variation {name}: {error}",)
        raise


def _split(chunk: Chunk, rows: int) -> list[Chunk]:
    entries = max(1, rows * chunk.entries // max(chunk.rows, chunk.entries))
    return [chunk[block] for block in blocks(chunk.entries, entries)]


@dataclass(frozen=True)
class _Summing:
    measurement: Measurement
    input: MeasuredInput
    replicas: int

    @property
    def n_sums(self) -> int:
        return self.measurement.n_sums_of(self.input.sample)

    def block(self, chunk: Chunk) -> _Block:
        """The nominal rows, and how their sums change in each replica."""
        passed, events = chunk.events(self.input.query)
        kept = np.flatnonzero(passed)
        values = cache(chunk.scope(SAMPLE_ALONE).numbers)
        nominal = WeightedRows(*self.measurement.terms(self.input.sample, values), chunk.weight)
        block = _Block()
        for name, quantity in self.measurement.of_sample(self.input.sample).items():
            quantity.check(values, passed)
            if (missing := quantity.lacks_value(values) & passed).any():
                reason = f"they have no {quantity.expression}, so they are not in {name}"
                block.left_out[reason] = chunk.weight[missing]
        groups = []
        for category, within in events.category_rows():
            cell, identity = (self.input.sample, category), events.identity[within]
            rows = nominal if len(identity) == chunk.rows else nominal.take(kept[within])
            block.rows.append((cell, rows, identity))
            groups.append((cell, rows, kept[within]))
            if self.replicas:
                extra = replica_counts(identity, self.replicas) - np.float32(1)
                block.resampled[cell] = rows.weighted().replica_sums(self.n_sums, extra)
        if self.input.sources:
            block.retrained = self._retrained(chunk, groups)
        return block

    def _retrained(
        self, chunk: Chunk, groups: Sequence[tuple[Cell, WeightedRows, Ints]]
    ) -> dict[str, ByCell]:
        """How the sums change as each model goes through its replicas, and the others stay.

        `groups` has each category's nominal rows, and where those stand in the chunk.
        """
        retrained: dict[str, ByCell] = {}
        in_replicas = self.input.reader.replicas(chunk)
        for source, name in self.input.sources.items():
            varied = in_replicas.only(source)
            values = cache(varied.numbers)
            texts = [*self.measurement.expressions(self.input.sample), *self.input.query.categories]
            changes = retrained.setdefault(name, {})
            if len(varied.passed) == 1 and all(len(values(text)) == 1 for text in texts):
                # Only the weights differ, so all replicas are summed at once.
                extra = (varied.weight - chunk.weight).T.astype(np.float32, order="C")
                extra = np.broadcast_to(extra, (chunk.rows, self.replicas))
                for cell, rows, places in groups:
                    mine = extra if len(places) == chunk.rows else extra[places]
                    add_to(changes, {cell: rows.replica_sums(self.n_sums, mine)})
            else:
                add_to(changes, self._replica_by_replica(varied, values))
                add_to(changes, {c: r.sums(self.n_sums)[:, None] for c, r, _ in groups}, -1)
        return retrained

    def _replica_by_replica(self, varied: ChunkReplicas, values: Callable[[str], Floats]) -> ByCell:
        """Where a model moves values, rows pass other cuts and fall into other bins."""

        def in_replica(r: int, text: str) -> Floats:
            return np.asarray(values(text)[r % len(values(text))])

        sums: ByCell = {}
        for r in range(self.replicas):
            weight = varied.weight[r % len(varied.weight)]
            for cell, found in self._sums(partial(in_replica, r), weight).items():
                sums.setdefault(cell, np.zeros((self.n_sums, self.replicas)))[:, r] = found
        return sums

    def variations(self, chunk: Chunk) -> Iterator[tuple[Side, ByCell]]:
        """How the chunk's sums change in each variation that touches this input."""

        def sums(rows: Chunk) -> ByCell:
            return self._sums(rows.scope(SAMPLE_ALONE).numbers, rows.weight)

        def sums_in(side: Side | None) -> ByCell:
            if side is None:
                return sums(chunk)
            with in_variation(side[0]):
                return sums(self.input.reader.variant(chunk, self.input.variants[side]))

        if self.input.variants:
            nominal, *varied = parallel_map(sums_in, [None, *self.input.variants])
            for side, changes in zip(self.input.variants, varied, strict=True):
                add_to(changes, nominal, -1)
                yield side, changes

    def _sums(self, values: Callable[[str], Floats], weight: Floats) -> ByCell:
        rows = WeightedRows(*self.measurement.terms(self.input.sample, values), weight)
        if not (texts := self.input.query.categories):
            return {(self.input.sample, ()): rows.sums(self.n_sums)}
        kept = np.flatnonzero(weight)
        category = np.array([values(text)[kept] for text in texts])
        events = replace(Events.of(category), category=category)
        return {
            (self.input.sample, found): rows.take(kept[within]).sums(self.n_sums)
            for found, within in events.category_rows()
        }

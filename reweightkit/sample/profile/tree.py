"""Which rows of one tree are one event. It follows from the tree alone, so all jobs agree."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import filterfalse, islice
from typing import NamedTuple

import numpy as np

from reweightkit.arrays import Array, Ints
from reweightkit.expr import Scope, branches_needed, quote
from reweightkit.formats.source import Column, Source
from reweightkit.models.identity import IdentifiedTree, IdentityRule
from reweightkit.sample.hashing import Identifier
from reweightkit.sample.profile import excerpt
from reweightkit.sample.profile.excerpt import Table, rows_of
from reweightkit.sample.profile.numbers import Numbering, event_starts, usual_numbers

KEPT_ROWS = 30_000
COMPARED_ROWS = 2000
_HASHED_CONTENT = 16  # columns
_SEARCHED = 48  # columns among which candidates may share one
_COMPARED = 8  # columns that are compared with another tree's, besides the job's own
HASHED = 3  # columns in an identity
_FEWEST_BITS = 5
_UNIQUE_BITS = 36  # with these, even among 10^9 events only one in 70 has another's values
_STEP = 2**18


def hash_of(*parts: object) -> int:
    """53 bits from texts, numbers and bytes."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8]) >> 11


class ContinuousColumns(NamedTuple):
    """A tree's first continuous columns."""

    rows: Table  # a few thousand
    bits: dict[str, float]  # the information in a value of each


class TreeProfile:
    """Its `rule` is the tree's own, until it turns out to hold the events of another tree."""

    def __init__(
        self,
        source: Source,
        event_id: Sequence[str] = (),
        *,
        origin: str | None = None,
        used: Iterable[str] = (),
        kept_rows: int = KEPT_ROWS,
        column: Callable[[str], tuple[Column, int]] | None = None,
    ) -> None:
        """The job's `event_id`, in terms of stored branches, its `origin`, and the branches `used`.

        `column` finds a branch in the tree's friends too, with its entry for the tree's first.
        """
        self.source, self.is_stated, self._kept_rows = source, bool(event_id), kept_rows
        self._column = column or (lambda name: (source.column(name), 0))
        self.numbering: Numbering | None = None
        self.has_candidates = False  # whether some event has several rows
        self.breaks: Ints = np.empty(0, np.int64)
        self.known_by: set[str] = set()  # the models whose replicas were drawn by its rule
        self.origin, self.usual = origin, usual_numbers(source)
        own = {*used}.intersection(excerpt.own_names(source))
        used = sorted(filter(source.holds_numbers, own))[:_SEARCHED]
        table = self._read(_HASHED_CONTENT if self.usual else _SEARCHED, used)
        self.content, self.measured = self._hash_content(table), self._measure(table)
        varied = [name for name, values in table.items() if not excerpt.is_whole(values)]
        self._compared = [n for k, n in enumerate(varied) if k < _COMPARED or n in used]
        self._values: tuple[int, Table] = 0, {}

        # Stating the usual numbers, in any order, must give the identities of not stating them.
        is_usual = not event_id or {*self.usual[-1:]} <= {*event_id} <= {*self.usual}
        numbers = self.usual if is_usual else self._finest_last(event_id)
        rule = self._by_numbers(numbers) if numbers else None
        self.rule = rule or self._by_values(self._read(_SEARCHED, used) if self.usual else table)
        if origin is not None:
            self.rule = self.rule.model_copy(update={"origin": hash_of(origin)})

    @property
    def name(self) -> str:
        return f"{self.source.label}:{self.source.name}"

    def identifier(self) -> Identifier:
        return Identifier(self.rule, self.breaks)

    def record(self) -> IdentifiedTree:
        """What a model keeps."""
        return IdentifiedTree(
            file=self.source.label,
            tree=self.source.name,
            content=self.content,
            rule=self.rule,
            is_stated=self.is_stated,
            restarts=self.restarts,
            ranges=self.numbering.ranges if self.numbering else [],
        )

    def _read(self, most: int, used: Sequence[str]) -> Table:
        """An excerpt of so many of the first plain branches, and of those in use."""
        table = excerpt.read_excerpt(self.source, [*excerpt.plain_names(self.source, most), *used])
        return {name: values for name, values in table.items() if isinstance(values, np.ndarray)}

    def _hash_content(self, table: Table) -> int:
        """Unlike a file's UUID, it is the same whenever the same entries are written."""
        source, others = self.source, {}
        plain = [table[n] for n in excerpt.plain_names(source, _HASHED_CONTENT) if n in table]
        if all(map(excerpt.is_whole, plain)):  # unrelated trees may agree in all of these
            names = filterfalse(source.holds_numbers, excerpt.own_names(source))
            others = excerpt.read_excerpt(source, islice(names, _COMPARED), first=200)
        digest = hashlib.sha256(b"".join(values.astype("<f8").tobytes() for values in plain))
        return hash_of(source.entries, digest.digest(), *(one.tolist() for one in others.values()))

    def _measure(self, table: Table) -> ContinuousColumns:
        names = (name for name, values in table.items() if not excerpt.is_whole(values))
        rated = ((name, excerpt.information(table[name])) for name in names)
        bits = dict(islice((pair for pair in rated if pair[1] >= _FEWEST_BITS), _COMPARED))
        return ContinuousColumns(
            {name: table[name][: self._kept_rows].copy() for name in bits}, bits
        )

    def _scan(self, texts: Sequence[str], end: int = 0) -> Iterator[tuple[int, list[Array]]]:
        """Expressions of stored branches, in chunks: for all entries, or up to an `end`."""
        columns = {name: self._column(name) for name in branches_needed(texts, {})}
        end = min(end or self.source.entries, self.source.entries)
        for start in range(0, end, _STEP):
            stop = min(start + _STEP, end)
            read = {name: c.read(start + at, stop + at) for name, (c, at) in columns.items()}
            scope = Scope(read, {}, stop - start, start)
            yield start, [scope.exact(text) for text in texts]

    def _finest_last(self, texts: Sequence[str]) -> list[str]:
        distinct = [len(np.unique(column[:1000])) for column in next(self._scan(texts))[1]]
        return [texts[k] for k in np.argsort(distinct, kind="stable")]

    def _by_numbers(self, texts: list[str]) -> IdentityRule | None:
        """None if nobody vouches for the numbers, and they do not tell events apart."""
        entries = self.source.entries
        numbering = Numbering.of(self._scan(texts), 3 * self._kept_rows / entries)
        if not (self.is_stated or numbering.tells_apart(entries)):
            return None
        self.numbering = numbering
        again, first = numbering.recurring()
        # Numbers recur in shuffled candidates, and where productions were merged into one file.
        if not self.is_stated and len(again) > 0.01 * len(numbering.entry):
            later, earlier = (self.values_of(rows[:COMPARED_ROWS]) for rows in (again, first))
            if not excerpt.are_related(later, earlier):
                self.breaks = numbering.falls
        self.has_candidates = numbering.events < entries or (len(again) > 0 and not self.restarts)
        return IdentityRule(kind="numbers", by=texts, origin=self.content)

    @property
    def restarts(self) -> bool:
        """Whether its event numbers start again, for other events."""
        return bool(self.numbering and len(self.breaks))

    def _by_values(self, table: Table) -> IdentityRule:
        """A row's values go with it into skims and merged files, which its entry does not."""
        self.measured = self._measure(table) if self.usual else self.measured
        shared = excerpt.shared_by_candidates(table)
        repeated = shared or excerpt.repeated_together(table, list(self.measured.bits))
        bits = repeated or self.measured.bits
        names = excerpt.independent(table, bits, HASHED)
        by, total = sorted(map(quote, names)), sum(bits[name] for name in names)
        if total >= _UNIQUE_BITS:
            self.has_candidates = bool(repeated)
            return IdentityRule(kind="shared" if repeated else "values", by=by, origin=0)
        if not shared:
            return IdentityRule(kind="entry", by=["Entry$"], origin=self.content)
        # So few digits tell an event only from those nearby.
        self.has_candidates, every = True, 2 ** int(total - 6)
        self.breaks = np.concatenate([entry[::every] for entry, _ in event_starts(self._scan(by))])
        return IdentityRule(kind="shared", by=by, origin=self.content)

    def values_of(self, kept: Ints) -> Table:
        """Some measured quantities of these among the events that the `numbering` kept."""
        assert self.numbering
        entry, names = self.numbering.entry, self._compared
        if names and (last := int(entry[kept].max())) >= self._values[0]:
            pieces, end = [], 1 << last.bit_length()  # few readings serve many comparisons
            for start, columns in self._scan([*map(quote, names)], end):
                rows = entry[slice(*entry.searchsorted([start, start + len(columns[0])]))] - start
                pieces.append([column[rows] for column in columns])
            joined = map(np.concatenate, zip(*pieces, strict=True))
            self._values = end, dict(zip(names, joined, strict=True))
            self.source.close()
        return rows_of(self._values[1], kept)

"""A tree's run and event numbers: finding them, and whether they tell its events apart."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reweightkit.arrays import Array, Ints, Keys
from reweightkit.expr import quote
from reweightkit.formats.source import Source
from reweightkit.sample.hashing import hash_numbers
from reweightkit.sample.profile.excerpt import MOST_CANDIDATES, is_whole, read_excerpt, run_starts

Chunks = Iterable[tuple[int, list[Array]]]  # each with its first entry

# As LHCb, ATLAS, CMS and Belle II call them. A tree that has one tends to have the later ones.
_LUMI, _RUN, _EVENT = (
    re.compile(rf"(\w+\.)?_*({name})_*", re.IGNORECASE)
    for name in (
        "lumi(nosity)?_?(block|section)",
        "run_?(number|num|no|nr|id)?",
        "(event|evt)_?(number|num|no|nr|id)?",
    )
)


def usual_numbers(source: Source) -> list[str]:
    """The branches that are named like an event's numbers; the event number itself comes last."""

    def best(pattern: re.Pattern[str]) -> list[str]:
        names = filter(source.holds_numbers, filter(pattern.fullmatch, source))
        first = {n: v for n, v in read_excerpt(source, names, first=1000).items() if _counts(v)}
        return [quote(n) for n in sorted(first, key=lambda n: -len(np.unique(first[n])))[:1]]

    event = best(_EVENT)
    return event and [*best(_LUMI), *best(_RUN), *event]


def as_people_write(numbers: list[str]) -> list[str]:
    """With the run first, so that stating the usual event_id changes no fold."""
    return sorted(numbers, key=lambda text: not _RUN.fullmatch(text))


def _counts(values: Array) -> bool:
    """Whether these are whole numbers that a float, as in a TNtuple, has not rounded."""
    is_exact = is_whole(values) and bool(np.isfinite(values).all())
    return is_exact and (values.dtype != np.float32 or bool(values.max() < 2**24))


def event_starts(chunks: Chunks) -> Iterator[tuple[Ints, list[Array]]]:
    """The entries at which the values change, and the values there."""
    last = None
    for start, columns in chunks:
        rows = run_starts(*columns)
        rows = rows[1:] if last == [column[0] for column in columns] else rows
        last = [column[-1] for column in columns]
        if len(rows):
            yield start + rows, [column[rows] for column in columns]


@dataclass(frozen=True)
class Numbering:
    """What one pass over all of a tree's event numbers finds."""

    events: int  # stretches of rows with equal numbers
    ranges: list[tuple[float, float]]
    falls: Ints  # the entries at which event numbers that mostly rise start again
    limit: int
    numbers: list[Array]  # of the events whose last number has a hash of at most `limit`
    entry: Ints  # and their first entries

    @classmethod
    def of(cls, chunks: Chunks, share: float) -> "Numbering":
        """`share` is that of the events to keep: the same ones in every tree."""
        limit = min(int(2**64 * share), 2**64 - 1)
        kept, falls, ends, events, previous = [], [], [], 0, -np.inf
        for entry, numbers in event_starts(chunks):
            event = numbers[-1]
            chosen = np.flatnonzero(hash_numbers([event]) <= np.uint64(limit))
            kept.append([entry[chosen], *(column[chosen] for column in numbers)])
            fall = entry[np.append(event[0] < previous, event[1:] < event[:-1])]
            falls.append(fall if len(fall) <= 1 + len(entry) // 10 else fall[:0])
            ends += [[float(end(column)) for column in numbers] for end in (np.min, np.max)]
            events, previous = events + len(entry), event[-1]
        entry, *numbers = map(np.concatenate, zip(*kept, strict=True))
        ranges = [(min(column), max(column)) for column in np.nan_to_num(ends).T.tolist()]
        return cls(events, ranges, np.concatenate(falls), limit, numbers, entry)

    @property
    def density(self) -> float:
        """The share of the event numbers in its range that occur."""
        low, high = self.ranges[-1]
        return self.events / (high - low + 1)

    def recurring(self) -> tuple[Ints, Ints]:
        """Those of the kept events whose numbers have occurred before, and where they first did."""
        keys = hash_numbers(self.numbers)
        _, first, event = np.unique(keys, return_index=True, return_inverse=True)
        again = np.flatnonzero(first[event] != np.arange(len(keys)))
        return again, first[event[again]]

    def tells_apart(self, entries: int) -> bool:
        """Whether there are too many distinct numbers for a placeholder or a flag."""
        new = 1 - len(self.recurring()[0]) / len(self.entry) if len(self.entry) else 0
        return self.events * new >= max(min(entries, 2), min(entries / MOST_CANDIDATES, 100))

    @cached_property
    def event_keys(self) -> Keys:
        """The distinct hashes of the kept events' last numbers."""
        keys = np.sort(hash_numbers(self.numbers[-1:]))
        return keys[run_starts(keys)]

    def matches(self, other: "Numbering") -> tuple[Ints, Ints]:
        """The kept events that both have, in this one's order."""
        common = min(len(self.numbers), len(other.numbers))
        first, second = (hash_numbers(one.numbers[-common:]) for one in (self, other))
        _, mine, theirs = np.intersect1d(first, second, return_indices=True)
        order = np.argsort(mine)
        return mine[order], theirs[order]

    def is_fair_part(self, matches: int, other: "Numbering") -> bool:
        """Whether so many kept events in common are a twentieth of the smaller tree, or more."""
        limit = min(self.limit, other.limit)
        fewer = min(len(one.event_keys) * (limit / one.limit) for one in (self, other))
        return matches >= max(fewer / 20, 5)

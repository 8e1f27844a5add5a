"""The two passes that turn a stream into training data: survey it, then encode it."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from reweightkit.arrays import Bytes, Ints, Keys, Mask
from reweightkit.errors import InputError
from reweightkit.models.domain import Domain
from reweightkit.models.events import Category, Stream, Subsample, check_category_count
from reweightkit.stats.keys import all_distinct, fold_of
from reweightkit.trees.binning import Binned, Binning

EDGE_SAMPLE = 50_000  # events from which the edges are taken
_UNLIKELY = 1000  # combinations for each event; correlations leave far fewer


@dataclass
class Survey:
    """What the first pass finds in one category."""

    domain: Domain
    events: int = 0
    subsample: Subsample = field(default_factory=lambda: Subsample(EDGE_SAMPLE))

    def has_copies(self) -> bool:
        """Whether rows repeat, though their features take too many values for that to be chance."""
        sample = self.subsample.events()
        if all_distinct(sample.key):
            return False
        combinations = math.prod(len(np.unique(values)) for values in sample.x)
        return combinations > _UNLIKELY * self.events


def survey(stream: Stream) -> dict[Category, Survey]:
    surveys: dict[Category, Survey] = {}
    for chunk in stream:
        for category, events in chunk.by_category():
            domain = Domain.of(events.x)
            found = surveys.setdefault(category, Survey(domain))
            found.domain |= domain
            found.events += len(events)
            found.subsample.add(events)
        check_category_count(len(surveys))
    return dict(sorted(surveys.items()))


@dataclass(frozen=True)
class Encoded:
    """One category of a sample, at a byte a feature, by rising identity."""

    binned: Binned
    fold: Bytes
    identity: Keys
    usable: Mask

    def __getitem__(self, rows: Ints) -> "Encoded":
        binned = Binned(self.binned.codes.take(rows, axis=1), self.binned.weight[rows])
        return Encoded(binned, self.fold[rows], self.identity[rows], self.usable[rows])


def encode(
    stream: Stream,
    surveys: Mapping[Category, Survey],
    binnings: Mapping[Category, Binning],
    folds: int,
    seed: int,
    within: Mapping[Category, Domain] | None = None,
) -> dict[Category, Encoded]:
    """Events beyond `within` are not usable."""
    encoded = {}
    for category, found in surveys.items():
        n = found.events
        binned = Binned(np.empty((len(found.domain.missing), n), np.uint8), np.empty(n))
        fold, usable = np.empty(n, np.uint8), np.ones(n, bool)
        encoded[category] = Encoded(binned, fold, np.empty(n, np.uint64), usable)

    filled: dict[Category, int] = defaultdict(int)
    for chunk in stream:
        for category, events in chunk.by_category():
            into = encoded[category]
            rows = slice(filled[category], filled[category] + len(events))
            into.binned.codes[:, rows] = binnings[category].encode(events.x)
            into.binned.weight[rows] = events.weight
            into.fold[rows] = fold_of(events.key, folds, seed)
            if within:
                into.usable[rows] = ~np.logical_or(*within[category].judge(events.x))
            into.identity[rows] = events.identity
            filled[category] = rows.stop
    if any(filled[category] != found.events for category, found in surveys.items()):
        raise InputError("the input changed while it was being read")
    return encoded

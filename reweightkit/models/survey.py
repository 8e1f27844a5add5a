"""The two passes that turn a stream into training data: survey it, then encode it."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from reweightkit.arrays import Bytes, Keys, Mask
from reweightkit.errors import InputError
from reweightkit.models.domain import Domain
from reweightkit.models.events import Category, Stream, Subsample, check_category_count
from reweightkit.stats.keys import fold_of
from reweightkit.trees.binning import Binned, Binning

EDGE_SAMPLE = 50_000  # events from which the edges are taken


@dataclass
class Survey:
    """What the first pass finds in one category."""

    domain: Domain
    events: int = 0
    subsample: Subsample = field(default_factory=lambda: Subsample(EDGE_SAMPLE))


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
    """One category of a sample, at a byte a feature."""

    binned: Binned
    fold: Bytes
    key: Keys | None
    first: int  # how many events the categories before it hold
    usable: Mask

    def bootstrap_keys(self) -> Keys:
        """Without keys, each row of each category is an event of its own."""
        if self.key is not None:
            return self.key
        return np.arange(self.first, self.first + len(self.fold), dtype=np.uint64)


def encode(
    stream: Stream,
    surveys: Mapping[Category, Survey],
    binnings: Mapping[Category, Binning],
    folds: int,
    seed: int,
    keep_keys: bool = False,
    within: Mapping[Category, Survey] | None = None,
) -> dict[Category, Encoded]:
    """Events beyond the domains of `within` are not usable."""
    encoded, first = {}, 0
    for category, found in surveys.items():
        n = found.events
        binned = Binned(np.empty((len(found.domain.missing), n), np.uint8), np.empty(n))
        key = np.empty(n, np.uint64) if keep_keys else None
        encoded[category] = Encoded(binned, np.empty(n, np.uint8), key, first, np.ones(n, bool))
        first += n

    filled: dict[Category, int] = defaultdict(int)
    for chunk in stream:
        for category, events in chunk.by_category():
            into = encoded[category]
            rows = slice(filled[category], filled[category] + len(events))
            into.binned.codes[:, rows] = binnings[category].encode(events.x)
            into.binned.weight[rows] = events.weight
            into.fold[rows] = fold_of(events.key, folds, seed)
            if within:
                into.usable[rows] = ~np.logical_or(*within[category].domain.judge(events.x))
            if into.key is not None:
                into.key[rows] = events.key
            filled[category] = rows.stop
    if any(filled[category] != found.events for category, found in surveys.items()):
        raise InputError("the input changed while it was being read")
    return encoded

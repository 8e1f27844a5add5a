"""The first pass over a sample: its categories, with the size, range and a subsample of each."""

from dataclasses import dataclass, field

import numpy as np

from reweightkit.arrays import Ints, Keys
from reweightkit.models.domain import Domain
from reweightkit.models.events import Category, Events, Stream, Subsample, check_category_count

SUBSAMPLE = 50_000  # rows, from which the edges of bins are taken
_MOST_VALUES, _FEWEST_ROWS = 16_000_000, 2000  # fewer for very many features or categories
BUCKETS = 1024


def bucket_of(identity: Keys) -> Ints:
    """A fine random split of the events, from which parts of a large sample are made up."""
    return np.asarray(identity.view(np.int64) & (BUCKETS - 1))


@dataclass
class Survey:
    """What the first pass finds in one category of a sample."""

    domain: Domain
    subsample: Subsample
    bucket_rows: Ints = field(default_factory=lambda: np.zeros(BUCKETS, np.int64))

    @property
    def events(self) -> int:
        """The number of rows."""
        return int(self.bucket_rows.sum())

    def add(self, events: Events) -> None:
        self.domain |= Domain.of(events.x)
        self.subsample.add(events)
        self.bucket_rows += np.bincount(bucket_of(events.identity), minlength=BUCKETS)


def survey(stream: Stream) -> dict[Category, Survey]:
    """Read a sample once. The categories come in rising order."""
    surveys: dict[Category, Survey] = {}
    for chunk in stream:
        for category, events in chunk.by_category():
            if category not in surveys:
                surveys[category] = Survey(Domain.of(events.x[:, :1]), Subsample(SUBSAMPLE))
            surveys[category].add(events)
        check_category_count(len(surveys))
        room = _MOST_VALUES // ((len(chunk.x) + 4) * max(len(surveys), 1))
        for found in surveys.values():
            found.subsample.limit_to(max(room, _FEWEST_ROWS))
    return dict(sorted(surveys.items()))

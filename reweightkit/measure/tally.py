"""All that one pass over the samples keeps."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np

from reweightkit.arrays import Floats, Keys
from reweightkit.measure.measurement import Measurement
from reweightkit.measure.sums import BUCKETS, LowestIdentities, Sums, WeightedRows, sharing_events

Category = tuple[float, ...]
Cell = tuple[str, Category]  # a sample and a category
ByCell = dict[Cell, Floats]
Side = tuple[str, str]  # a variation, and "up" or "down"

# No event was seen: a mean of 1.14 would give none in 32% of experiments.
_EVENTS_FOR_NONE = -np.log(0.32)


class Tally:
    """The sums of each sample and category: as they are, in the replicas, and in the variations."""

    def __init__(self, measurement: Measurement) -> None:
        self.measurement = measurement
        self.nominal: dict[Cell, Sums] = {}
        self.identities = {sample: LowestIdentities() for sample in measurement.samples}
        self.resampled: ByCell = {}
        """How the sums change, (sums, replicas), as each replica resamples the measured events."""
        self.retrained: dict[str, ByCell] = defaultdict(dict)
        """How they change as one model goes through its replicas."""
        self.varied: dict[Side, ByCell] = defaultdict(dict)
        """How they change in a variation's `up` or `down`."""

    def add(self, cell: Cell, rows: WeightedRows, identity: Keys) -> None:
        """Take in some nominal rows."""
        if cell not in self.nominal:
            self.nominal[cell] = Sums(self.measurement.n_sums_of(cell[0]))
            self.measurement.check_size(len(self.categories))
        self.nominal[cell].add(rows, identity)
        self.identities[cell[0]].add(identity)

    @property
    def categories(self) -> list[Category]:
        """All that have rows, also if only in a replica or a variation, in rising order."""
        changes = [*self.retrained.values(), *self.varied.values()]
        return sorted({category for _, category in chain(self.nominal, *changes)})

    def gather(self, pieces: ByCell, *shape: int) -> Floats:
        """One array (categories, all samples' sums, *shape), with zeros where no rows were."""
        place = {category: k for k, category in enumerate(self.categories)}
        whole = np.zeros((len(place), self.measurement.n_sums, *shape))
        for (sample, category), piece in pieces.items():
            whole[place[category], self.measurement.sums_of[sample]] = piece
        return whole

    def of_nominal(self, get: Callable[[Sums], Floats], *shape: int) -> Floats:
        """As `gather`, with what `get` takes from the nominal sums of each sample and category."""
        return self.gather({cell: get(sums) for cell, sums in self.nominal.items()}, *shape)

    def owner(self) -> Sequence[int]:
        """The number of the sample behind each of the sums of all categories."""
        samples = self.measurement.samples
        own = [
            k for k, sample in enumerate(samples) for _ in range(self.measurement.n_sums_of(sample))
        ]
        return own * len(self.categories)

    def covariance(self, *, apart: bool = False) -> Floats:
        """Of the sums of all categories, from the measured samples' own fluctuations.

        `apart` takes each sample as if the job had no other.
        """
        samples = list(self.identities.values())
        if apart:
            shared = np.diag([sharing_events([sample]).item() for sample in samples])
        else:
            shared = sharing_events(samples)
        owner, n_sums = self.owner(), self.measurement.n_sums
        covariance = np.zeros((len(owner), len(owner)))
        for (sample, category), sums in self.nominal.items():
            first = self.categories.index(category) * n_sums
            own = np.arange(first, first + n_sums)[self.measurement.sums_of[sample]]
            covariance[np.ix_(own, own)] = sums.products
        if shared.any():
            buckets = self.of_nominal(lambda sums: sums.buckets.T, BUCKETS).reshape(-1, BUCKETS)
            covariance = np.where(shared[np.ix_(owner, owner)], buckets @ buckets.T, covariance)
        return covariance

    def errors_of_empty_sums(self) -> Floats:
        """(categories, sums): the error of a yield, or a side of an efficiency, without events."""
        empty = self.of_nominal(lambda sums: (np.diag(sums.products) == 0) * sums.typical_weight)
        return np.asarray(_EVENTS_FOR_NONE * empty * self.measurement.counts_events())


def add_to(pieces: ByCell, more: ByCell, sign: float = 1.0) -> None:
    """Add `sign` times `more` to `pieces`, in place and cell by cell."""
    for cell, piece in more.items():
        pieces[cell] = pieces.get(cell, 0.0) + sign * piece

"""A few of a sample's rows, by which it is known again within any other file."""

from collections.abc import Sequence

import numpy as np

from reweightkit.arrays import Floats, Keys
from reweightkit.models.events import Stream
from reweightkit.stats.keys import hash_columns

SIZE = 256


def _hashes(x: Floats) -> Keys:
    return hash_columns(x, x.shape[1]) >> np.uint64(11)  # 53 bits, which any JSON reader keeps


def sketch(stream: Stream) -> list[int]:
    """The lowest hashes of the events' features, in rising order and with repeats."""
    lowest = np.empty(0, np.uint64)
    for events in stream:
        lowest = np.sort(np.concatenate([lowest, _hashes(events.x)]))[:SIZE]
    return [int(value) for value in lowest]


class Overlap:
    """Whether the events that it is shown include rows of a sketched sample."""

    def __init__(self, sketched: Sequence[int]) -> None:
        self._sketched = sketched
        self._seen: set[int] = set()

    def add(self, x: Floats) -> None:
        hashes = _hashes(x)
        self._seen.update(np.unique(hashes[hashes <= max(self._sketched)]).tolist())

    def is_certain(self) -> bool:
        """Fresh events repeat the sample's values about as often as it repeats its own."""
        values, counts = np.unique(self._sketched, return_counts=True)
        repeats = counts[counts > 1].sum() + 5  # and those that so small a sketch could miss
        by_chance = len(self._seen) * repeats / len(self._sketched)
        return bool(len(self._seen.intersection(values.tolist())) > 2 * by_chance + 5)

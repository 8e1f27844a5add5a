"""A few of a sample's rows, by which it is known again within any other file."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from reweightkit.arrays import Floats, Keys
from reweightkit.models.events import Stream

SIZE = 256


def lowest(sketched: Sequence[int], keys: Keys) -> list[int]:
    """A sketch that takes in more rows: the lowest hashes, in rising order and with repeats."""
    hashes = keys >> np.uint64(11)  # 53 bits, which any JSON reader keeps
    hashes = hashes[hashes <= sketched[-1]] if len(sketched) == SIZE else hashes
    return [*map(int, np.sort(np.append(np.array(sketched, np.uint64), hashes))[:SIZE])]


def _keys(x: Floats) -> Keys:
    from reweightkit.stats.keys import hash_columns  # numba, which many jobs do without

    return hash_columns(x, x.shape[1])


def sketch(stream: Stream) -> list[int]:
    """Of the events' features."""
    return reduce(lowest, (_keys(events.x) for events in stream), list[int]())


class Overlap:
    """Whether the events that it is shown include rows of a sketched sample."""

    def __init__(self, sketched: Sequence[int]) -> None:
        self._sketched = sketched
        self._seen: set[int] = set()

    def add(self, x: Floats) -> None:
        self.add_keys(_keys(x))

    def add_keys(self, keys: Keys) -> None:
        hashes = keys >> np.uint64(11)
        self._seen.update(np.unique(hashes[hashes <= max(self._sketched)]).tolist())

    def is_certain(self) -> bool:
        """Fresh events repeat the sample's values about as often as it repeats its own."""
        values, counts = np.unique(self._sketched, return_counts=True)
        repeats = counts[counts > 1].sum() + 5  # and those that so small a sketch could miss
        by_chance = len(self._seen) * repeats / len(self._sketched)
        return bool(len(self._seen.intersection(values.tolist())) > 2 * by_chance + 5)

"""How long to boost, told by a part of the training events themselves.

Events are dealt at random into lots, so that any range of lots is a fair sample.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np

from reweightkit.arrays import Bytes, Floats, Mask
from reweightkit.classify.boosted import Batch, Boosted, Boosting, boost
from reweightkit.stats.weighted import effective_size
from reweightkit.threads import blocks
from reweightkit.trees.binning import Binning
from reweightkit.trees.forest import Forest

LOTS = 256
_EIGHTH, _THIRDS = range(32), (range(85), range(85, 170), range(170, LOTS))
_PLENTY = 20_000  # effective events of the rarer class, from which an eighth is not missed
# Batches have about so many events, or more for so many effective ones of the rarer class.
_BATCH, _BATCH_ENTRIES = 1 << 20, 200_000


def within(lot: Bytes, lots: range) -> Mask:
    """A range may go round, past the last lot."""
    return lot - np.uint8(lots.start % LOTS) < len(lots)


@dataclass(frozen=True)
class Tally:
    """Of one class's weights."""

    totals: Floats  # in each lot
    effective: float

    @classmethod
    def of(cls, lot: Bytes, weight: Floats) -> "Tally":
        totals = np.zeros(LOTS)
        for rows in blocks(len(lot)):  # `bincount` makes a wide copy
            totals += np.bincount(lot[rows], weight[rows], LOTS)
        return cls(totals, effective_size(weight))

    def is_positive(self, lots: range) -> bool:
        return bool(self.totals.take(lots, mode="wrap").sum() > 0)


@dataclass(frozen=True)
class Lesson:
    binning: Binning
    losses: Callable[[Sequence[range], range], tuple[list[Batch], Batch]]
    """From the lots of each batch and those held out, which may be none: their losses."""

    classes: Sequence[Tally]
    events: int  # of the largest sample
    offset: float = 0.0
    floors: Sequence[float] | None = None


@dataclass(frozen=True)
class Learning:
    boosted: Boosted
    unseen: list[tuple[range, Forest]]  # lots, each with a like forest that did not train on it


def learn(lesson: Lesson, settings: Boosting, seed: int, rehearsals: int = 3) -> Learning | None:
    """Boost, or return None if there are too few events. Without `rehearsals`, nothing stops it.

    A large sample spares an eighth to stop on. In a small one, up to three rehearsals each stop on
    a third, and all events are then boosted for as long as those were.
    """
    sizes = [tally.effective for tally in lesson.classes]
    settings = settings.suited_to(sum(sizes), min(sizes))
    most_batches = min(lesson.events / _BATCH, min(sizes) / _BATCH_ENTRIES, LOTS)

    def can_spare(held: range) -> bool:
        rest = range(held.stop, held.start + LOTS)
        return all(tally.is_positive(lots) for tally in lesson.classes for lots in (held, rest))

    def run(held: range, lengths: tuple[int, int] | None = None) -> Boosted:
        rest = LOTS - len(held)
        count = math.ceil(most_batches * rest / LOTS)
        ends = [held.stop + rest * k // count for k in range(count + 1)]
        trained, held_out = lesson.losses([range(*pair) for pair in pairwise(ends)], held)
        return boost(
            lesson.binning,
            trained,
            settings,
            held_out=held_out,
            lengths=lengths,
            offset=lesson.offset,
            floors=lesson.floors,
            seed=seed,
        )

    if not rehearsals:
        return Learning(run(range(0)), [])
    if min(sizes) >= _PLENTY and can_spare(_EIGHTH):
        return Learning(boosted := run(_EIGHTH), [(_EIGHTH, boosted.forest)])
    rehearsed = {third: run(third) for third in islice(filter(can_spare, _THIRDS), rehearsals)}
    if not rehearsed:
        return None
    rounds, trees = np.mean([boosted.lengths for boosted in rehearsed.values()], axis=0)
    unseen = [(third, boosted.forest) for third, boosted in rehearsed.items()]
    return Learning(run(range(0), (round(rounds), round(trees))), unseen)

"""The two sides of a comparison."""

from dataclasses import dataclass, replace

import numpy as np

from reweightkit.arrays import Array, Bytes, Floats, Ints, Keys
from reweightkit.stats.keys import all_distinct, hash_columns
from reweightkit.threads import parallel_map


@dataclass(frozen=True)
class Side:
    """One sample. Its weights are signed and of any scale, with a positive total."""

    x: Floats  # (features, events)
    weight: Floats
    fold: Bytes  # where each event was held out of the model's training; all 0 without folds
    identity: Keys | None = None  # rows with one identity are one event, on whichever side

    def __len__(self) -> int:
        return len(self.weight)


def event_numbers(original: Side, target: Side) -> list[Ints] | None:
    """Each side's rows' events, numbered from 0; None if every row is an event of its own."""
    if original.identity is None or target.identity is None:
        return None
    identity = np.concatenate([original.identity, target.identity])
    if all_distinct(identity):
        return None
    return np.split(np.unique(identity, return_inverse=True)[1], [len(original)])


def labels_by_value(original: Side, target: Side) -> list[Keys]:
    """For each side's rows, identities that follow from the events' own values.

    A sample's own identities may depend on its files, and so on rows that its cut has removed.
    """
    sides, events = (original, target), event_numbers(original, target)
    label = np.concatenate(parallel_map(lambda side: hash_columns(side.x, len(side)), sides))
    event = np.concatenate(events) if events else np.arange(len(label))
    if events:  # an event takes the lowest of its rows'
        rows, label = label, np.full(event.max() + 1, np.iinfo(np.uint64).max, np.uint64)
        np.minimum.at(label, event, rows)
    ranked = np.sort(label)
    if len(repeated := ranked[1:][ranked[1:] == ranked[:-1]]):
        # Events that are alike are numbered, in the order of their identities.
        alike = np.flatnonzero(repeated.take(repeated.searchsorted(label), mode="clip") == label)
        known = [side.identity for side in sides if side.identity is not None]
        within = [] if events or len(known) < 2 else [np.concatenate(known)[alike]]
        alike = alike[np.lexsort([*within, label[alike]])]
        number = np.zeros(len(label), np.int64)
        number[alike] = np.arange(len(alike)) - label[alike].searchsorted(label[alike])
        label = hash_columns([label, number], len(label))
    return np.split(label[event], [len(original)])


@dataclass(frozen=True)
class Reweighting:
    """Factors for the original's weights, from a model that has folds of its own."""

    factors: Floats  # (folds, events): what each fold's model gives to every event
    original_fold: Bytes
    target_fold: Bytes

    @classmethod
    def without_folds(cls, factor: Floats, target_events: int) -> "Reweighting":
        return cls(factor[None], np.zeros(len(factor), np.uint8), np.zeros(target_events, np.uint8))

    def sides(self, original: Side, target: Side) -> tuple[Side, Side]:
        return replace(original, fold=self.original_fold), replace(target, fold=self.target_fold)

    def held_out(self) -> Floats:
        return held_out(self.factors, self.original_fold)

    def after(self, earlier: "Reweighting") -> "Reweighting":
        """Both, one on top of the other, in the folds of the last that has any."""
        if len(self.factors) == 1 and len(earlier.factors) > 1:
            return earlier.after(self)
        shared = (
            len(self.factors) == len(earlier.factors)
            and np.array_equal(self.original_fold, earlier.original_fold)
            and np.array_equal(self.target_fold, earlier.target_fold)
        )
        below = earlier.factors if shared else earlier.held_out()
        return replace(self, factors=self.factors * below)


def held_out(factors: Array, fold: Bytes) -> Array:
    """Each event's factor from the fold that never saw it, of (folds, events)."""
    return np.asarray(factors[fold, np.arange(len(fold))])

"""Choosing what keys the events of samples without an `event_id`, from their first rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reweightkit.arrays import Floats, Ints, Keys
from reweightkit.models.base import KeyRule

HEAD_ROWS = 20_000
_WORTHWHILE = 0.01  # the share of rows that a key must join to the row before, on top of another's
_MOST_CANDIDATES = 30  # in an average event
_CROWD = 20  # events with one key


def choices(features: Sequence[str], event_numbers: Sequence[str] = ()) -> list[list[str]]:
    """What a key may hash, the most welcome first."""
    return [list(features), *([text] for text in [*features, *event_numbers])]


@dataclass(frozen=True)
class Head:
    """A sample's first rows."""

    x: Floats  # (features, rows)
    keys: Keys  # (choices, rows)
    entries: int  # of the whole sample

    def joined(self, k: int) -> float:
        """The share of rows with the key of the row before, less what chance could give.

        A long stretch, as of a sentinel while a detector was off, counts as one event's worth.
        """
        key = self.keys[k]
        lengths = np.diff(_run_starts(key), append=len(key))
        return float(np.minimum(lengths - 1, _MOST_CANDIDATES).sum() - 10) / max(len(key), 1)

    def tells_events_apart(self, k: int) -> bool:
        """Not a count, a flag, a constant of the run, or what the file was sorted by."""
        key = self.keys[k]
        starts = _run_starts(key)
        x = self.x[:, starts] if k == 0 else self.x[k - 1 : k, starts]  # none for an event number
        entries = self.entries if len(x) else 0  # an event number that recurs joins unlike rows
        if len(key) > _MOST_CANDIDATES * len(starts) or _crowded(key[starts], entries):
            return False
        rises = np.count_nonzero(x[:, 1:] > x[:, :-1], axis=1)
        return not (np.abs(2 * rises - len(starts)) > 0.9 * len(starts)).any()


def choose_key(offered: Sequence[list[str]], heads: Sequence[Head]) -> KeyRule:
    """One rule for all the samples, among `choices`.

    Candidates of one event are neighbours, and alike. Were they in different folds, a model would
    be judged on what it has learned by heart. So the key is what neighbours share most.
    """
    chosen, most = None, 0.0
    for k, choice in enumerate(offered):
        joined = max(head.joined(k) for head in heads)
        if joined > most + _WORTHWHILE and all(head.tells_events_apart(k) for head in heads):
            chosen, most = choice, joined
    if chosen:
        return KeyRule(values_behind=chosen, is_shared=True)
    with_entry = any(_crowded(head.keys[0], head.entries) for head in heads)
    return KeyRule(values_behind=offered[0], with_entry=with_entry)


def _crowded(key: Keys, events: int) -> bool:
    """Whether keys are shared so widely that a fold or a subsample would miss feature values.

    These are the first of so many events, in which repeats that are no neighbours multiply.
    """
    counts = np.unique(key, return_counts=True)[1]
    apart = np.unique(key[_run_starts(key)], return_counts=True)[1]
    alike = (apart * (apart - 1)).sum() / max(len(key), 1) ** 2 * events
    return bool(counts.max(initial=0) > min(_CROWD, max(2, len(key) // 50)) or alike > _CROWD)


def _run_starts(key: Keys) -> Ints:
    """The rows whose key is not that of the row before."""
    return np.flatnonzero(np.diff(key, prepend=~key[:1]))

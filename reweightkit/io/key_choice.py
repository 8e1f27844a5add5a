"""Choosing what keys the events of samples without an `event_id`, from their first rows."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from reweightkit.arrays import Floats, Keys
from reweightkit.io.dataset import Dataset, Input
from reweightkit.io.reader import Query, Reader
from reweightkit.models.base import KeyRule
from reweightkit.models.events import KEY_SAMPLE, crowded

# As LHCb, ATLAS, CMS and Belle II call it.
_EVENT_NUMBER = re.compile(r"(\w+\.)?_*(event|evt)_?(number|num|no|nr|id)?_*", re.IGNORECASE)
_WORTHWHILE = 0.01  # the share of rows that a key must join to the row before, on top of another's
_MOST_CANDIDATES = 30  # in an average event


def choose_key(datasets: Sequence[Dataset], query: Query) -> KeyRule:
    """Settle `query.key`: one rule for all the samples.

    Candidates of one event are neighbours, and alike. Were they in different folds, a model would
    be judged on what it has learned by heart. So the key is what neighbours share most: all the
    features, one of them, or an event number.
    """
    rule = query.key or KeyRule()
    if rule.event_id:
        return rule
    texts = rule.values_behind
    choices = [texts, *([text] for text in [*texts, *_event_numbers(datasets, query)])]
    heads = [_Head.of(dataset, replace(query, features=texts), choices) for dataset in datasets]

    chosen, most = None, 0.0
    for k, choice in enumerate(choices):
        if all(head.tells_events_apart(k) for head in heads):
            joined = max(head.joined(k) for head in heads)
            if joined > most + _WORTHWHILE:
                chosen, most = choice, joined
    if chosen is None:
        return KeyRule(values_behind=texts, with_entry=any(crowded(h.keys[0]) for h in heads))
    logging.getLogger(__name__).info(
        "rows of the %s that share %s count as one event; `event_id` overrides that",
        " and the ".join(dataset.name for dataset in datasets),
        ", ".join(chosen),
    )
    return KeyRule(values_behind=chosen, is_shared=True)


def _event_numbers(datasets: Sequence[Dataset], query: Query) -> list[str]:
    """The branches of every file that are named like one, and repeat in a sample's first file."""

    def is_number(name: str, input: Input) -> bool:
        trees = [member.tree for member in input.members if name in member.tree]
        found = len(trees) == 1 and trees[0].holds_numbers(name)
        input.close()
        return found and name not in query.defines(input)

    def repeats(name: str, input: Input) -> bool:
        chunk = next(Reader(input, [Query([name])]).chunks(step=KEY_SAMPLE))
        return bool((np.diff(chunk.columns[name]) == 0).any())

    filled = [[input for input in dataset.inputs if input.tree.entries] for dataset in datasets]
    names = [
        name
        for first in (inputs[0] for inputs in filled if inputs)
        for name in list(filter(_EVENT_NUMBER.fullmatch, first))
        if is_number(name, first) and repeats(name, first)
    ]
    return [n for n in dict.fromkeys(names) if all(is_number(n, i) for i in chain(*filled))]


@dataclass(frozen=True)
class _Head:
    """A sample's first rows: their features, and their keys by each choice."""

    x: Floats
    keys: Keys

    @classmethod
    def of(cls, dataset: Dataset, query: Query, choices: Sequence[list[str]]) -> "_Head":
        bare = replace(query, features=(), categories=())
        keyed = [replace(bare, key=KeyRule(values_behind=choice)) for choice in choices]
        x, keys = [np.empty((len(query.features), 0))], [np.empty((len(keyed), 0), np.uint64)]
        readers = (Reader(input, [query, *keyed]) for input in dataset.inputs)
        rows = 0
        for chunk in (chunk for reader in readers for chunk in reader.chunks(step=KEY_SAMPLE)):
            x.append(chunk.events(query)[1].x)
            keys.append(np.array([chunk.events(one)[1].key for one in keyed]))
            if (rows := rows + x[-1].shape[1]) >= KEY_SAMPLE:
                break
        return cls(np.hstack(x)[:, :KEY_SAMPLE], np.hstack(keys)[:, :KEY_SAMPLE])

    def joined(self, k: int) -> float:
        """The share of rows with the key of the row before, less what chance could give."""
        key = self.keys[k]
        return (np.count_nonzero(key[1:] == key[:-1]) - 10) / max(len(key), 1)

    def tells_events_apart(self, k: int) -> bool:
        """Not a count, a flag, a constant of the run, or what the file was sorted by."""
        key = self.keys[k]
        starts = np.flatnonzero(np.diff(key, prepend=~key[:1]))
        if len(key) > _MOST_CANDIDATES * len(starts) or crowded(key[starts]):
            return False
        x = self.x[:, starts] if k == 0 else self.x[k - 1 : k, starts]  # none for an event number
        rises = np.count_nonzero(x[:, 1:] > x[:, :-1], axis=1)
        return not (np.abs(2 * rises - len(starts)) > 0.9 * len(starts)).any()

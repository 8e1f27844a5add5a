"""Reading the first rows of samples without an `event_id`, to choose what keys their events."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from reweightkit.models.base import KeyRule
from reweightkit.sample import keying
from reweightkit.sample.dataset import Dataset, Input
from reweightkit.sample.keying import HEAD_ROWS, Head
from reweightkit.sample.reader import Query, Reader

# As LHCb, ATLAS, CMS and Belle II call it.
_EVENT_NUMBER = re.compile(r"(\w+\.)?_*(event|evt)_?(number|num|no|nr|id)?_*", re.IGNORECASE)


def choose_key(datasets: Sequence[Dataset], query: Query) -> KeyRule:
    """Settle `query.key`: one rule for all the samples."""
    rule = query.key or KeyRule()
    if rule.event_id:
        return rule
    query = replace(query, features=rule.values_behind, categories=(), key=None)
    offered = keying.choices(query.features, event_numbers(datasets, query))
    rule = keying.choose_key(offered, [_head(dataset, query, offered) for dataset in datasets])
    if rule.is_shared:
        logging.getLogger(__name__).info(
            "rows of the %s that share %s count as one event; `event_id` overrides that",
            " and the ".join(dataset.name for dataset in datasets),
            ", ".join(rule.values_behind),
        )
    return rule


def event_numbers(datasets: Sequence[Dataset], query: Query) -> list[str]:
    """The branches of every file that are named like one, and repeat in a sample's first file."""

    def is_number(name: str, input: Input) -> bool:
        trees = [member.tree for member in input.members if name in member.tree]
        found = len(trees) == 1 and trees[0].holds_numbers(name)
        input.close()
        return found and name not in query.defines(input)

    def repeats(name: str, input: Input) -> bool:
        chunk = next(Reader(input, [Query([name])]).chunks(step=HEAD_ROWS))
        return bool((np.diff(chunk.columns[name]) == 0).any())

    filled = [[input for input in dataset.inputs if input.tree.entries] for dataset in datasets]
    names = [
        name
        for first in (inputs[0] for inputs in filled if inputs)
        for name in list(filter(_EVENT_NUMBER.fullmatch, first))
        if is_number(name, first) and repeats(name, first)
    ]
    return [n for n in dict.fromkeys(names) if all(is_number(n, i) for i in chain(*filled))]


def _head(dataset: Dataset, query: Query, offered: Sequence[list[str]]) -> Head:
    keyed = [replace(query, features=(), key=KeyRule(values_behind=texts)) for texts in offered]
    x, keys = [np.empty((len(query.features), 0))], [np.empty((len(keyed), 0), np.uint64)]
    readers = (Reader(input, [query, *keyed]) for input in dataset.inputs)
    rows = 0
    for chunk in (chunk for reader in readers for chunk in reader.chunks(step=HEAD_ROWS)):
        x.append(chunk.events(query)[1].x)
        keys.append(np.array([chunk.events(one)[1].key for one in keyed]))
        if (rows := rows + x[-1].shape[1]) >= HEAD_ROWS:
            break
    return Head(np.hstack(x)[:, :HEAD_ROWS], np.hstack(keys)[:, :HEAD_ROWS], dataset.entries)

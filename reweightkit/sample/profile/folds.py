"""What decides an event's fold. `apply` must find it again from the event's own branches."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from reweightkit.arrays import Keys
from reweightkit.expr import branches_needed
from reweightkit.models.base import KeyRule
from reweightkit.sample.chunk import Query
from reweightkit.sample.dataset import Dataset, Input
from reweightkit.sample.profile.excerpt import run_lengths
from reweightkit.sample.profile.identity import Identities
from reweightkit.sample.profile.numbers import as_people_write
from reweightkit.sample.profile.tree import TreeProfile
from reweightkit.sample.reader import Reader

LOOKED_AT = 20_000  # rows that show whether the features take few values
_CROWD = 20  # events with one key


def choose_keys(
    datasets: Sequence[Dataset], queries: Sequence[Query], identities: Identities
) -> list[KeyRule]:
    """For each sample, the rule in place of its query's; they differ only where the job says so.

    An event's candidates, and an event that two samples share, must not be in different folds, or
    a model would be judged on what it has learned by heart. Event numbers also keep an event in
    its fold when a systematic variation shifts its features.
    """
    given = [query.key or KeyRule() for query in queries]
    stated = next((rule.event_id for rule in given if rule.event_id), [])
    rules = [KeyRule(event_id=stated) if {*rule.event_id} == {*stated} else rule for rule in given]
    if all(rule.event_id for rule in given):
        return rules
    query = next(query for query, rule in zip(queries, given, strict=True) if not rule.event_id)
    inferred = _infer(datasets, query, identities)
    if stated:  # by a sample that has events in common with this one
        inferred = inferred.model_copy(update={"found_by": [stated, *inferred.found_by]})
    return [own if rule.event_id else inferred for own, rule in zip(rules, given, strict=True)]


def describe_folds(dataset: Dataset, query: Query) -> set[str]:
    """What decides the folds of a sample's files, unless the job says so."""
    if not query.key or query.key.event_id:
        return set()
    values = "the features' values" + " and the entry" * query.key.with_entry
    filled = (input for input in dataset.inputs if input.tree.entries)
    return {f"the folds go by {', '.join(query.event_id(input)) or values}" for input in filled}


def _infer(datasets: Sequence[Dataset], query: Query, identities: Identities) -> KeyRule:
    behind = query.key.values_behind if query.key else []
    trees = {i: identities.of[i] for d in datasets for i in d.inputs if i.tree.entries}
    # For shared events, the features will do if all read the same branches of the same trees.
    reading = [
        {
            (trees[i].content, *branches_needed(behind, query.defines(i)))
            for i in d.inputs
            if i in trees
        }
        for d in datasets
    ]
    must_agree = bool(identities.sharing) and any(one != reading[0] for one in reading)
    redefined = {name for input in trees for name in query.defines(input)}
    # Event numbers come first, and fewer before more, since any tree that has the more has both.
    wanted = {
        (not tree.numbering, len(texts), *texts): texts
        for input, tree in trees.items()
        if (texts := _marks(input, tree, redefined, must_agree))
    }
    found_by = [
        texts
        for _, texts in sorted(wanted.items())
        if all(_suits(texts, dataset, trees) for dataset in datasets)
    ]
    for input, tree in trees.items():
        if tree.has_candidates and not replace(query, key=KeyRule(found_by=found_by)).event_id(
            input
        ):
            logging.getLogger(__name__).warning(
                "the candidates of an event in %s may fall into different folds, since %s cannot "
                "decide the folds of all samples; give them one `event_id`",
                input.label,
                ", ".join(tree.rule.by),
            )
            break
    with_entry = any(_has_few_values(dataset, query, identities) for dataset in datasets)
    return KeyRule(found_by=found_by, values_behind=behind, with_entry=with_entry)


def _marks(input: Input, tree: TreeProfile, redefined: set[str], must_agree: bool) -> list[str]:
    """The branches by which this tree's events are best put into folds; none for the features."""
    rule = tree.rule
    hidden = {*input.part.define} if rule.kind == "numbers" else redefined
    plain = [text for text in rule.by if hidden.isdisjoint(branches_needed([text], {}))]
    if rule.kind == "numbers":
        return as_people_write(plain) if rule.by[-1] in plain else []
    if rule.kind == "shared":  # a feature spares `apply` a branch
        return sorted(plain, key=lambda text: text not in input.used)[:1]
    return (plain[:1] or ["Entry$"]) if must_agree else []


def _suits(texts: Sequence[str], dataset: Dataset, trees: dict[Input, TreeProfile]) -> bool:
    """Not if these branches are mere placeholders in a part of the sample."""
    names, useless = branches_needed(texts, {}), 0
    for input in dataset.inputs:
        if names and input in trees and all(map(input.stores, names)):
            tree = trees[input]
            known = [*tree.rule.by, *(tree.usual if tree.numbering else ())]
            if texts[-1] not in known and names[-1] not in tree.measured.bits:
                useless += input.tree.entries
    return useless <= 0.01 * dataset.entries


def _has_few_values(dataset: Dataset, query: Query, identities: Identities) -> bool:
    """It reads the first selected rows of the largest files."""
    query = replace(query, features=(), categories=(), replicas=0, identity=True)
    trees = {input: identities.of[input] for input in dataset.inputs if input.tree.entries}
    order = sorted(trees, key=lambda i: (-i.tree.entries, trees[i].content, str(i.part.cut)))
    for input in order[:1]:  # a continuous branch spares the reading
        behind = branches_needed(query.key.values_behind if query.key else [], query.defines(input))
        if any(2 ** trees[input].measured.bits.get(name, 0) > dataset.entries for name in behind):
            return False
    keys, identity = [np.empty(0, np.uint64)], [np.empty(0, np.uint64)]
    for chunk in (c for input in order for c in Reader(input, [query]).chunks(step=LOOKED_AT)):
        events = chunk.events(query)[1]
        keys.append(events.key)
        identity.append(events.identity)
        if sum(map(len, keys)) >= LOOKED_AT:
            break
    key, event = (np.concatenate(pieces)[:LOOKED_AT] for pieces in (keys, identity))
    return is_crowded(key[np.unique(event, return_index=True)[1]], dataset.entries)


def is_crowded(key: Keys, entries: int) -> bool:
    """Whether so many events share a key that a fold would miss values of the features.

    The keys are those of some events in a sample of so many entries.
    """
    if not len(key):
        return False
    counts = run_lengths(np.sort(key))
    alike = (counts * (counts - 1)).sum() / len(key) ** 2 * entries
    return bool(counts.max() > min(_CROWD, max(2, len(key) // 50)) or alike > _CROWD)

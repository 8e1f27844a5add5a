"""Resampling events as the job's models did, so that their replicas and ours move together."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress

import numpy as np

from reweightkit.errors import InputError, JobError, StorageError
from reweightkit.formats import open_source
from reweightkit.models.identity import IdentifiedTree
from reweightkit.sample.account import Account
from reweightkit.sample.dataset import Input
from reweightkit.sample.profile.shared_events import (
    Link,
    Trees,
    are_same_events,
    coinciding,
    mismatch,
    unite_by_values,
)
from reweightkit.sample.profile.tree import TreeProfile

Trained = Mapping[str, Sequence[IdentifiedTree]]  # by the model's checksum

_MET_AGAIN = "This job has events of {}, on which a model was trained (`origin`)."
_COMPARED_FILES = 32  # of a model's training, with trees that only their values can match


def trained_on(inputs: Iterable[Input]) -> Trained:
    """The trees behind the replicas of the samples' models, and of those in our friends."""
    trained: dict[str, Sequence[IdentifiedTree]] = {}
    for input in inputs:
        trained |= {m.checksum: m.model.trained_on for m in input.models if m.model.replica_count}
        for made in filter(None, (member.tree.provenance for member in input.members)):
            trained |= {
                model.checksum: model.trained_on
                for model in made.models
                if model.varies and not {*model.branches, model.file} & {*input.part.exact}
                if input.used.intersection(model.branches)
            }
    return trained


def follow_models(
    profiles: dict[Input, TreeProfile],
    trained: Trained,
    profile: Callable[[Input, Sequence[str]], TreeProfile],
) -> dict[int, IdentifiedTree]:
    """Give each tree the rule that its models' replicas were drawn by; return those by content.

    `profile` looks at an input again, with the event_id that a training stated.
    """
    records: dict[int, IdentifiedTree] = {}
    known_by = defaultdict(set)
    for checksum, trees in trained.items():
        for record in trees:
            known_by[record.content].add(checksum)
            earlier = records.setdefault(record.content, record)
            if earlier.rule != record.rule and len(known_by[record.content]) > 1:
                raise mismatch(f"{record.file}:{record.tree}")
    for input, tree in profiles.items():
        if (found := records.get(tree.content)) is None:
            continue
        is_same = tree.rule.by[-len(found.rule.by) :] == found.rule.by
        if tree.is_stated and (not is_same or (found.restarts and not found.is_stated)):
            raise mismatch(tree.name)
        if found.is_stated and not tree.is_stated:
            tree = profiles[input] = profile(input, found.rule.by)
        if found.rule.kind != tree.rule.kind:
            tree.breaks = tree.breaks[:0]
        tree.rule, tree.known_by = found.rule, known_by[tree.content]
    return records


def link_trainings(
    account: Account, trees: Trees, records: Mapping[int, IdentifiedTree], trained: Trained
) -> list[Link]:
    """Compare the models' training files with the trees that those models never met."""
    links, present = [], {tree.content: tree for tree in trees}
    gone: set[str] = set()
    for checksum, known in trained.items():
        contents = {record.content for record in known}
        strangers = [tree.record() for tree in trees if checksum not in tree.known_by]
        strangers += [record for record in records.values() if record.content not in contents]
        for record in _overlapping(known, strangers):
            if record.content in present or record.file in gone:
                continue
            if tree := _reopen(record):
                tree.known_by = {c for c, theirs in trained.items() if record in theirs}
                present[record.content] = tree
            else:
                gone.add(record.file)
    everything = list(dict.fromkeys([*trees, *present.values()]))
    for checksum in trained:
        met = [tree for tree in everything if checksum in tree.known_by]
        others = [tree for tree in everything if checksum not in tree.known_by]
        links += [pair for pair in coinciding(met, others) if are_same_events(*pair)]
    if met_again := {a.name for a, _ in links if a not in trees}:
        account.assumptions.append(_MET_AGAIN.format(_some(met_again)))
    if gone:
        line = (
            f"A model was trained on {_some(gone)}, now gone or changed, so equal event numbers in "
            "other files are taken for other events (`origin`)."
        )
        account.assumptions.append(line)
        logging.getLogger(__name__).warning("%s", line)
    return links


def follow_values(account: Account, trees: Trees, trained: Trained) -> None:
    """Know a training's events by their values, where it or a tree lacks event numbers.

    The tree then takes the training's rule. If it lacks the branches for that, it is refused.
    """
    for checksum, known in trained.items():
        strangers = [t for t in trees if not (checksum in t.known_by or t.origin or t.is_stated)]
        for record in _examples(known):
            alike = defaultdict(list)
            for tree in strangers:
                if tree.rule != record.rule and not (tree.numbering and record.ranges):
                    alike[tuple(tree.measured.bits)].append(tree)
            if alike and (met := _reopen(record)):
                met.known_by = {checksum}
                if [group for group in alike.values() if unite_by_values([met], group)]:
                    account.assumptions.append(_MET_AGAIN.format(met.name))


def _examples(records: Iterable[IdentifiedTree]) -> list[IdentifiedTree]:
    """One for each set of files whose names differ only in numbers."""
    in_order = sorted(records, key=lambda record: record.content)
    examples = {(re.sub(r"\d+", "", record.file), record.tree): record for record in in_order}
    return list(examples.values())[:_COMPARED_FILES]


def _overlapping(
    records: Iterable[IdentifiedTree], others: Sequence[IdentifiedTree]
) -> Iterator[IdentifiedTree]:
    """The records whose run and event numbers lie in the range of some other tree's."""

    def last_two(record: IdentifiedTree) -> list[tuple[float, float]]:
        return [(-np.inf, np.inf), *record.ranges][-2:]

    ranges = np.reshape([last_two(other) for other in others if other.ranges], (-1, 2, 2))
    for record in (record for record in records if record.ranges):
        low, high = np.transpose(last_two(record))
        if ((ranges[..., 0] <= high) & (low <= ranges[..., 1])).all(axis=1).any():
            yield record


def _reopen(record: IdentifiedTree) -> TreeProfile | None:
    with (
        suppress(InputError, JobError, StorageError),
        closing(open_source(record.file, record.tree)) as source,
    ):
        if source.entries:
            tree = TreeProfile(source, record.rule.by if record.is_stated else ())
            if tree.content == record.content:
                tree.rule = record.rule
                return tree
    return None


def _some(names: set[str]) -> str:
    return min(names) + (f" and {len(names) - 1} more" if len(names) > 1 else "")

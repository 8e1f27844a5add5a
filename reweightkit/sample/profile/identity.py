"""The identities of all the events that a job reads, in accord with the models that it uses."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from itertools import combinations, takewhile

import numpy as np

from reweightkit.errors import InputError, JobError, StorageError
from reweightkit.expr import defines_behind, substitute
from reweightkit.formats import open_source
from reweightkit.formats.source import Column
from reweightkit.models.identity import IdentifiedTree
from reweightkit.sample.chunk import SAMPLE_ALONE
from reweightkit.sample.dataset import Dataset, Input
from reweightkit.sample.profile import shared_events
from reweightkit.sample.profile.numbers import as_people_write, usual_numbers
from reweightkit.sample.profile.shared_events import Trees, are_same_events, coinciding
from reweightkit.sample.profile.tree import KEPT_ROWS, TreeProfile

Trained = Mapping[str, Sequence[IdentifiedTree]]  # by the model's checksum
Profiles = dict[Input, TreeProfile]


class Identities:
    """Making one gives every input its `identifier`, and every sample its lines for the report."""

    def __init__(self, datasets: Sequence[Dataset]) -> None:
        inputs = [input for dataset in datasets for input in dataset.inputs if input.tree.entries]
        self.of = _profile(inputs)
        self.sharing: list[tuple[Dataset, Dataset]] = []  # the samples with events in common
        trained = _trained_on(inputs)
        records = _follow_models(self.of, trained)
        samples = {dataset: self.trees(dataset) for dataset in datasets}
        for dataset, trees in samples.items():
            _check_origins(dataset, trees)
            dataset.account.has_candidates = (
                any(tree.has_candidates for tree in trees)
                or any(part.each for part in dataset.parts)
                or len({tree.content for tree in trees}) < sum(i in self.of for i in dataset.inputs)
            )
        conclude({dataset: _describe(trees) for dataset, trees in samples.items()})
        links = self._link(samples)
        links += _link_trainings(datasets[0], list(self.of.values()), records, trained)
        for group in shared_events.groups(links):
            shared_events.unite_by_numbers(group)
        for input, tree in self.of.items():
            input.identifier = tree.identifier()
            input.close()
        for dataset, trees in samples.items():
            dataset.account.trees = [*records.values(), *(tree.record() for tree in trees)]

    def trees(self, dataset: Dataset) -> list[TreeProfile]:
        """Those of a sample that have entries."""
        return list(dict.fromkeys(self.of[input] for input in dataset.inputs if input in self.of))

    def _link(self, samples: Mapping[Dataset, Trees]) -> list[shared_events.Link]:
        links = []
        for (one, first), (other, second) in combinations(samples.items(), 2):
            pairs = list(coinciding(first, second))
            same = [pair for pair in pairs if are_same_events(*pair)]
            links += same
            both = f"The {one.name} and the {other.name}"
            if same or have_rows_in_common(first, second):
                self.sharing.append((one, other))
                other.account.assumptions.append(f"{both} have events in common (`origin`).")
            elif pairs:
                other.account.assumptions.append(
                    f"{both} are different events with equal numbers (`origin`)."
                )
        return links


def have_rows_in_common(first: Trees, second: Trees) -> bool:
    """For samples that have no event numbers in common to go by."""
    if all(tree.numbering for tree in [*first, *second]) or not (first and second):
        return False
    own = [{(tree.content, tree.origin) for tree in side} for side in (first, second)]
    return bool(own[0] & own[1]) or shared_events.unite_by_values(first, second)


def _stated(input: Input) -> list[str]:
    """The sample's event_id in terms of stored branches, which no other job defines differently."""
    texts, defines = input.part.event_id, SAMPLE_ALONE.defines(input)
    for name in reversed(defines_behind(texts, defines)):
        texts = [substitute(text, {name: defines[name]}) for text in texts]
    return texts


def _tree_profile(input: Input, event_id: Sequence[str], kept_rows: int = KEPT_ROWS) -> TreeProfile:
    def column(name: str) -> tuple[Column, int]:
        if not input.stores(name):
            raise JobError(f"{input.label} has no branch '{name}', which identifies its events")
        holder = input.holder(name)
        return holder.tree.column(name), holder.offset

    origin, used = input.part.origin, input.used
    with closing(input):
        tree = TreeProfile(
            input.tree, event_id, origin=origin, used=used, kept_rows=kept_rows, column=column
        )
        if tree.numbering and not origin:
            _follow_first_tree(tree)
    return tree


def _profile(inputs: Sequence[Input]) -> Profiles:
    """A tree that several samples read is looked at once, with the event_id that any states."""
    stated = {input.place: _stated(input) for input in inputs if input.part.event_id}
    kept_rows = min(KEPT_ROWS, max(1000, 10 * KEPT_ROWS // max(len(inputs), 1)))
    seen: dict[object, TreeProfile] = {}
    profiles = {}
    for input in inputs:
        event_id = _stated(input) or stated.get(input.place, [])
        if (key := (input.place, input.part.origin, *event_id)) not in seen:
            seen[key] = _tree_profile(input, event_id, kept_rows)
        profiles[input] = seen[key]
    return profiles


def _follow_first_tree(tree: TreeProfile) -> None:
    """A generated and a reconstructed tree in one file agree even in jobs that read just one."""
    for name in takewhile(lambda name: name != tree.source.name, tree.source.trees_in_file):
        with suppress(InputError, JobError), closing(open_source(tree.source.location, name)) as s:
            if s.entries and usual_numbers(s):
                first = TreeProfile(s)
                if any(are_same_events(*pair) for pair in coinciding([tree], [first])):
                    tree.rule = tree.rule.model_copy(update={"origin": first.rule.origin})
                return


def _trained_on(inputs: Iterable[Input]) -> Trained:
    """The trees behind the replicas of the samples' models, and of those in our friends."""
    trained: dict[str, Sequence[IdentifiedTree]] = {}
    for input in inputs:
        trained |= {m.checksum: m.model.trained_on for m in input.models if m.model.replica_count}
        for made in filter(None, (member.tree.provenance for member in input.members)):
            trained |= {
                model.checksum: model.trained_on
                for model in made.models
                if model.varies and not {*model.branches} & {*input.part.exact}
                if input.used.intersection(model.branches)
            }
    return trained


def _follow_models(profiles: Profiles, trained: Trained) -> dict[int, IdentifiedTree]:
    """Give each tree the rule that its models' replicas were drawn by; return those by content."""
    records: dict[int, IdentifiedTree] = {}
    known_by = defaultdict(set)
    for checksum, trees in trained.items():
        for record in trees:
            known_by[record.content].add(checksum)
            earlier = records.setdefault(record.content, record)
            if earlier.rule != record.rule and len(known_by[record.content]) > 1:
                raise shared_events.mismatch(f"{record.file}:{record.tree}")
    for input, tree in profiles.items():
        if (found := records.get(tree.content)) is None:
            continue
        is_same = tree.rule.by[-len(found.rule.by) :] == found.rule.by
        if tree.is_stated and (not is_same or (found.restarts and not found.is_stated)):
            raise shared_events.mismatch(tree.name)
        if found.is_stated and not tree.is_stated:
            tree = profiles[input] = _tree_profile(input, found.rule.by)
        if found.rule.kind != tree.rule.kind:
            tree.breaks = tree.breaks[:0]
        tree.rule, tree.known_by = found.rule, known_by[tree.content]
    return records


def _link_trainings(
    dataset: Dataset, trees: Trees, records: Mapping[int, IdentifiedTree], trained: Trained
) -> list[shared_events.Link]:
    """Compare the models' training files with the trees that those models never met."""
    links, present = [], {tree.content: tree for tree in trees}
    for checksum, known in trained.items():
        contents = {record.content for record in known}
        strangers = [tree.record() for tree in trees if checksum not in tree.known_by]
        strangers += [record for record in records.values() if record.content not in contents]
        for record in _overlapping(known, strangers):
            if record.content not in present and (tree := _reopen(record, dataset)):
                tree.known_by = {c for c, theirs in trained.items() if record in theirs}
                present[record.content] = tree
    everything = list(dict.fromkeys([*trees, *present.values()]))
    for checksum in trained:
        met = [tree for tree in everything if checksum in tree.known_by]
        others = [tree for tree in everything if checksum not in tree.known_by]
        links += [pair for pair in coinciding(met, others) if are_same_events(*pair)]
    for name in sorted({a.name for a, _ in links if a not in trees}):
        dataset.account.assumptions.append(
            f"A model was trained on {name}, whose events this job meets again (`origin`)."
        )
    return links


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


def _reopen(record: IdentifiedTree, dataset: Dataset) -> TreeProfile | None:
    with (
        suppress(InputError, JobError, StorageError),
        closing(open_source(record.file, record.tree)) as source,
    ):
        if source.entries:
            tree = TreeProfile(source, record.rule.by if record.is_stated else ())
            if tree.content == record.content:
                tree.rule = record.rule
                return tree
    dataset.account.assumptions.append(
        f"A model's training file {record.file} is not to be had, so its events count as "
        "different from those of other files with the same numbers (`origin`)."
    )
    return None


def _check_origins(dataset: Dataset, trees: Trees) -> None:
    """Under one origin, equal numbers in two files would be taken for one event."""
    for origin in {tree.origin for tree in trees if tree.origin}:
        mine = list({tree.content: tree for tree in trees if tree.origin == origin}.values())
        by_entry = [tree for tree in mine if tree.rule.kind == "entry" or tree.restarts]
        pairs = [*combinations(by_entry[:2], 2), *coinciding(mine, mine)]
        for a, b in pairs:
            if a is not b and a.source.location != b.source.location:
                raise JobError(
                    f"{a.name} and {b.name} have the origin '{origin}', and nothing tells their "
                    "events apart; give each a part with its own origin, or extend `event_id`",
                    key=f"{dataset.name}.origin",
                )


def _describe(trees: Trees) -> set[str]:
    """Each way in which rows were joined into events, or could have been."""
    found = set()
    for tree in (tree for tree in trees if not tree.is_stated):
        names = ", ".join(as_people_write(tree.rule.by))
        if tree.restarts:
            found.add(f"neighbouring rows that share {names} are one event")
        elif tree.rule.kind in ("numbers", "shared"):
            found.add(f"rows of a file that share {names} are one event")
        elif tree.usual and not tree.numbering:
            found.add(f"{tree.usual[-1]} does not tell events apart, so each row is one")
    return found


def conclude(found: Mapping[Dataset, Iterable[str]]) -> None:
    """Give the report a line for each statement, which names all the samples that it is true of."""
    samples = defaultdict(list)
    for dataset, statements in found.items():
        for statement in sorted(statements):
            samples[statement].append(dataset)
    for statement, datasets in samples.items():
        names = " and ".join(f"the {dataset.name}" for dataset in datasets)
        datasets[0].account.assumptions.append(f"In {names}, {statement} (`event_id`).")

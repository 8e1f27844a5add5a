"""The identities of all the events that a job reads, in accord with the models that it uses."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from itertools import combinations, takewhile

from reweightkit.errors import InputError, JobError
from reweightkit.expr import defines_behind, substitute
from reweightkit.formats import open_source
from reweightkit.formats.source import Column
from reweightkit.sample.chunk import SAMPLE_ALONE
from reweightkit.sample.dataset import Dataset, Input
from reweightkit.sample.profile import shared_events
from reweightkit.sample.profile.numbers import as_people_write, usual_numbers
from reweightkit.sample.profile.shared_events import Trees, are_same_events, coinciding
from reweightkit.sample.profile.trainings import (
    follow_models,
    follow_values,
    link_trainings,
    trained_on,
)
from reweightkit.sample.profile.tree import KEPT_ROWS, TreeProfile


class Identities:
    """Making one gives every input its `identifier`, and every sample its lines for the report."""

    def __init__(self, datasets: Sequence[Dataset], *, strict: bool = False) -> None:
        """`strict` is for a job that gives an error: it refuses events that it cannot match."""
        inputs = [input for dataset in datasets for input in dataset.inputs if input.tree.entries]
        self.of = _profile(inputs)
        self.sharing: list[tuple[Dataset, Dataset]] = []  # the samples with events in common
        trained = trained_on(inputs)
        records = follow_models(self.of, trained, _tree_profile)
        samples = {dataset: self.trees(dataset) for dataset in datasets}
        for dataset, trees in samples.items():
            _check_origins(dataset, trees)
            dataset.account.has_candidates = (
                any(tree.has_candidates for tree in trees)
                or any(part.each for part in dataset.parts)
                or len({tree.content for tree in trees}) < sum(i in self.of for i in dataset.inputs)
            )
        conclude({dataset: _describe(trees) for dataset, trees in samples.items()})
        links = self._link(samples, strict)
        links += link_trainings(datasets[0].account, list(self.of.values()), records, trained)
        for group in shared_events.groups(links):
            shared_events.unite_by_numbers(group, links)
        if strict:
            _check_productions(links)
            follow_values(datasets[0].account, list(dict.fromkeys(self.of.values())), trained)
        for input, tree in self.of.items():
            input.identifier = tree.identifier()
            input.close()
        for dataset, trees in samples.items():
            dataset.account.trees = [*records.values(), *(tree.record() for tree in trees)]

    def trees(self, dataset: Dataset) -> list[TreeProfile]:
        """Those of a sample that have entries."""
        return list(dict.fromkeys(self.of[input] for input in dataset.inputs if input in self.of))

    def _link(self, samples: Mapping[Dataset, Trees], strict: bool) -> list[shared_events.Link]:
        links, apart = [], []
        for (one, first), (other, second) in combinations(samples.items(), 2):
            pairs = list(coinciding(first, second))
            same = [pair for pair in pairs if are_same_events(*pair)]
            links += same
            if same or have_rows_in_common(first, second):
                self.sharing.append((one, other))
            elif pairs:
                apart.append((one, other))
        # A line for each pair would be thousands, where many simulations all count from 1.
        for group in shared_events.groups(self.sharing):
            line = f"The {_listed(group)} have events in common (`origin`)."
            group[-1].account.assumptions.append(line)
        for group in shared_events.groups(apart):
            others = " otherwise" * any({*pair} <= {*group} for pair in self.sharing)
            line = (
                f"The {_listed(group)} are{others} different events with equal numbers (`origin`)."
            )
            group[-1].account.assumptions.append(line)
        named = {dataset for pair in [*self.sharing, *apart] for dataset in pair}
        if strict and len(samples) > 1 and (alone := [d for d in samples if d not in named]):
            line = f"No event of the {_listed(alone)} is found in another sample (`event_id`)."
            alone[-1].account.assumptions.append(line)
        return links


def _listed(datasets: Sequence[Dataset]) -> str:
    """What follows "the" in a line about these samples."""
    *names, last = (dataset.name for dataset in datasets)
    if datasets[0].key != datasets[0].name:  # the user's names, which may be any word
        return f"samples {', '.join(names)} and {last}" if names else f"sample {last}"
    return " and the ".join([*names, last])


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


def _profile(inputs: Sequence[Input]) -> dict[Input, TreeProfile]:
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
                    key=f"{dataset.key}.origin",
                )


def _check_productions(links: Iterable[shared_events.Link]) -> None:
    """Productions whose event numbers start again are matched by their place in the tree."""
    for a, b in (link for link in links if len(link[0].breaks) != len(link[1].breaks)):
        raise JobError(
            f"{a.name} and {b.name} have events in common, but their event numbers start again "
            f"{len(a.breaks)} and {len(b.breaks)} times, so they cannot be matched and the "
            "uncertainty would be wrong. Use the files from before they were merged, or an "
            "`event_id` that tells the productions apart"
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
        line = f"In the {_listed(datasets)}, {statement} (`event_id`)."
        datasets[0].account.assumptions.append(line)

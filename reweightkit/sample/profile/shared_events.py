"""Which trees hold the same events, and one rule of identity for each group of them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from reweightkit.arrays import Ints
from reweightkit.errors import JobError
from reweightkit.expr import quote
from reweightkit.models.identity import IdentityRule
from reweightkit.sample.profile.excerpt import are_related, independent, run_starts
from reweightkit.sample.profile.tree import COMPARED_ROWS, HASHED, TreeProfile

Trees = Sequence[TreeProfile]
Link = tuple[TreeProfile, TreeProfile]
Linked = TypeVar("Linked")

_SPARSE = 1e-3  # numbers that fill less of their range do not coincide by chance
_STRETCH = 10  # the fewest kept events, on average, for which a merged tree stays with one file


def coinciding(first: Trees, second: Trees) -> Iterator[Link]:
    """The pairs of trees that have a fair part of their event numbers in common."""
    others = [(tree, tree.numbering) for tree in second if tree.numbering]
    if not others:
        return
    # One sorted list, since samples of a thousand files make a million pairs.
    keys = np.concatenate([numbering.event_keys for _, numbering in others])
    owner = np.repeat(np.arange(len(others)), [len(n.event_keys) for _, n in others])
    order = np.argsort(keys)
    keys, owner = keys[order], owner[order]
    for tree in first:
        if mine := tree.numbering:
            starts, stops = (keys.searchsorted(mine.event_keys, side) for side in ("left", "right"))
            counts = stops - starts
            found = np.repeat(stops - np.cumsum(counts), counts) + np.arange(counts.sum())
            for k, count in enumerate(np.bincount(owner[found]).tolist()):
                other, theirs = others[k]
                if mine.is_fair_part(count, theirs) and mine.is_fair_part(
                    len(mine.matches(theirs)[0]), theirs
                ):
                    yield tree, other


def are_same_events(a: TreeProfile, b: TreeProfile) -> bool:
    """Whether trees whose numbers coincide hold the same events under them."""
    assert a.numbering and b.numbering
    if a.origin and b.origin:
        return a.origin == b.origin
    if a.known_by & b.known_by:  # a training has settled it
        return _agree(a, b)
    if a.content == b.content:
        return True
    mine, theirs = a.numbering.matches(b.numbering)
    early = np.sort(np.argsort(np.maximum(mine, theirs), kind="stable")[:COMPARED_ROWS])
    first, second = a.values_of(mine[early]), b.values_of(theirs[early])
    if are_related(first, second):
        return True
    if first.keys() & second.keys():  # they have a quantity in common, and disagree on it
        return False
    sparser, denser = sorted([a.numbering.density, b.numbering.density])
    # Nothing speaks for it or against it but the numbers, and where the trees are kept.
    is_pair = len(a.source.trees_in_file) == 2 or not (first and second)
    is_selection = a.source.location == b.source.location and is_pair and sparser < 0.99
    return is_selection or denser < _SPARSE


def _common_entries(a: TreeProfile, b: TreeProfile) -> tuple[Ints, Ints]:
    """Where some events with equal numbers stand in each tree."""
    assert a.numbering and b.numbering
    mine, theirs = a.numbering.matches(b.numbering)
    return a.numbering.entry[mine], b.numbering.entry[theirs]


def _agree(a: TreeProfile, b: TreeProfile) -> bool:
    """Whether the trees' rules give most events with equal numbers one origin."""
    mine, theirs = _common_entries(a, b)
    return bool(np.mean(a.rule.origins(mine) == b.rule.origins(theirs)) > 0.5)


def groups(links: Iterable[tuple[Linked, Linked]]) -> list[list[Linked]]:
    """The sets of trees, or of samples, that are linked directly or through others."""
    group: dict[Linked, list[Linked]] = {}
    for a, b in links:
        mine, theirs = group.setdefault(a, [a]), group.setdefault(b, [b])
        if mine is not theirs:
            mine += theirs
            group |= dict.fromkeys(theirs, mine)
    return list({id(trees): trees for trees in group.values()}.values())


def unite_by_numbers(trees: Trees, links: Sequence[Link]) -> None:
    """Give trees with the same events one origin: a model's, else the job's, else the largest's."""
    lead = max(trees, key=_precedence)
    count = len(lead.rule.by) if lead.known_by else min(len(tree.rule.by) for tree in trees)
    for tree in trees:
        if len(tree.rule.by) < count:
            raise mismatch(lead.name, tree.name)
        origin = {} if tree.known_by else {"origin": lead.rule.origin}
        by = {"kind": "numbers", "by": tree.rule.by[-count:]}
        _adopt(tree, tree.rule.model_copy(update=by | origin), lead)
    if any(tree.rule.origin != lead.rule.origin or tree.rule.later for tree in trees):
        _follow_trained_files(trees, links)


def _follow_trained_files(trees: Trees, links: Sequence[Link]) -> None:
    """Where a model knows the events under several origins, as after `hadd` of its files."""
    linked: dict[TreeProfile, list[TreeProfile]] = {tree: [] for tree in trees}
    for a, b in (link for link in links if link[0] in linked):
        linked[a].append(b)
        linked[b].append(a)
    settled = {tree for tree in trees if tree.known_by}
    while reached := {other for tree in settled for other in linked[tree]} - settled:
        for tree in reached:
            tree.rule = _by_stretches(tree, [other for other in linked[tree] if other in settled])
        settled |= reached
    for tree, others in linked.items():
        for other in (other for other in others if not _agree(tree, other)):
            raise mismatch(tree.name, other.name)


def _by_stretches(tree: TreeProfile, others: Trees) -> IdentityRule:
    """Each stretch of entries takes the origin that its events have in the other trees."""
    found = []
    for other in others:
        mine, theirs = _common_entries(tree, other)
        found.append([mine, other.rule.origins(theirs)])
    entry, origin = np.unique(np.hstack(found), axis=1)
    starts = run_starts(origin)
    if len(starts) > max(len(others), len(entry) / _STRETCH):
        raise mismatch(tree.name, min(other.name for other in others))
    (_, first), *later = zip(entry[starts].tolist(), origin[starts].tolist(), strict=True)
    return tree.rule.model_copy(update={"origin": first, "later": later})


def unite_by_values(first: Trees, second: Trees) -> bool:
    """Whether samples without event numbers have rows in common. If so, they get one rule."""
    trees = [*first, *second]
    origins = [{tree.origin for tree in side} for side in (first, second)]
    if all(tree.origin for tree in trees) and origins[0].isdisjoint(origins[1]):
        return False
    lead = max(trees, key=_precedence)
    rows, bits = lead.measured
    agreeing = [name for name in bits if _recur(name, bits[name], first, second)]
    names = independent(rows, agreeing, HASHED)
    if sum(bits[name] for name in names) < math.log2(sum(t.source.entries for t in trees)) + 4:
        return False
    rule = lead.rule
    if len(lead.breaks) or rule.later or not {*rule.by} <= {*map(quote, agreeing)}:
        rule = IdentityRule(kind="values", by=sorted(map(quote, names)), origin=0)
    if any(tree.rule != lead.rule for tree in trees) or lead.rule.kind == "values":
        for tree in trees:
            _adopt(tree, rule, lead)
            tree.breaks = tree.breaks[:0]
    return True


def _recur(name: str, bits: float, first: Trees, second: Trees) -> bool:
    """Whether two samples have far more values of a branch in common than chance gives."""
    if not all(tree.source.holds_numbers(name) for tree in [*first, *second]):
        return False
    a, b = (
        np.unique(np.concatenate([tree.measured.rows.get(name, ()) for tree in side]))
        for side in (first, second)
    )
    by_chance = len(a) * len(b) * 2**-bits
    return bool(len(np.intersect1d(a, b, assume_unique=True)) > 10 * by_chance + 10)


def _precedence(tree: TreeProfile) -> tuple[bool, bool, int, int]:
    return bool(tree.known_by), bool(tree.origin), tree.source.entries, tree.content


def _adopt(tree: TreeProfile, rule: IdentityRule, lead: TreeProfile) -> None:
    if tree.known_by and rule != tree.rule:
        raise mismatch(lead.name, tree.name)
    tree.rule = rule


def mismatch(*trees: str) -> JobError:
    """For events whose replicas were drawn in one way, and would now be drawn in another."""
    names = " and ".join(dict.fromkeys(trees))
    return JobError(
        f"the same events, in {names}, were resampled in different ways by this job and its "
        "models, so the uncertainty would be wrong. Use the files of the training, or keep their "
        "event numbers and order; or give the samples that hold them one `origin` and one "
        "`event_id` in every job, and train again. If their events are not the same, give them "
        "different origins"
    )

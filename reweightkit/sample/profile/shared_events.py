"""Which trees hold the same events, and one rule of identity for each group of them."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from reweightkit.errors import JobError
from reweightkit.expr import quote
from reweightkit.models.identity import IdentityRule
from reweightkit.sample.profile.excerpt import are_related, independent
from reweightkit.sample.profile.tree import COMPARED_ROWS, HASHED, TreeProfile

Trees = Sequence[TreeProfile]
Link = tuple[TreeProfile, TreeProfile]

_SPARSE = 1e-3  # numbers that fill less of their range do not coincide by chance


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
        return a.rule.origin == b.rule.origin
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


def groups(links: Iterable[Link]) -> list[list[TreeProfile]]:
    """The sets of trees that are linked, directly or through others."""
    group: dict[TreeProfile, list[TreeProfile]] = {}
    for a, b in links:
        mine, theirs = group.setdefault(a, [a]), group.setdefault(b, [b])
        if mine is not theirs:
            mine += theirs
            group |= dict.fromkeys(theirs, mine)
    return list({id(trees): trees for trees in group.values()}.values())


def unite_by_numbers(trees: Trees) -> None:
    """Give trees with the same events one origin: a model's, else the job's, else the largest's."""
    lead = max(trees, key=_precedence)
    count = len(lead.rule.by) if lead.known_by else min(len(tree.rule.by) for tree in trees)
    for tree in trees:
        if len(tree.rule.by) < count:
            raise mismatch(lead.name, tree.name)
        rule = IdentityRule(kind="numbers", by=tree.rule.by[-count:], origin=lead.rule.origin)
        _adopt(tree, rule, lead)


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
    if len(lead.breaks) or not {*rule.by} <= {*map(quote, agreeing)}:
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
        "models, so the uncertainty would be wrong. Give the samples that hold them one `origin` "
        "and one `event_id` in every job, and train again; if their events are not the same, give "
        "them different origins"
    )

"""An input with other defines or other models, for a systematic variation."""

from collections.abc import Collection, Mapping, Sequence, Set
from graphlib import TopologicalSorter
from typing import Any

from reweightkit.formats.provenance import ServedModel
from reweightkit.sample.part import ApplyEntry
from reweightkit.storage import paths


def replaced(name: str | None, files: Mapping[str, str]) -> str | None:
    """What stands in for a model's file or a `maps.root:name`; None if it is to stay.

    `files` gives a file for a file, or a folder for a folder.
    """
    if not name:
        return None
    place = paths.split_tree(paths.expand(name))
    location, within = paths.identity(place.location), f":{place.tree}" if place.tree else ""
    for old, new in files.items():
        was = paths.split_tree(paths.expand(old))
        start = paths.identity(was.location).rstrip("/")
        if location == start and was.tree in (None, place.tree):
            return new if paths.split_tree(new).tree else new + within
        if location.startswith(f"{start}/"):
            return new.rstrip("/") + location.removeprefix(start) + within
    return None


def replaced_entry(entry: ApplyEntry, branch: str, files: Mapping[str, str]) -> ApplyEntry | None:
    """The entry with the file that stands in for its own, under the same branch name."""
    key, old = entry.source
    new = replaced(old, files)
    changes = {key: new, "branch": branch, "replicas": 0}
    return entry.model_copy(update=changes) if new else None


def changed_by(
    stored: Sequence[ServedModel], define: Collection[str], files: Mapping[str, str], used: Set[str]
) -> list[ServedModel]:
    """Those of our friends' models that a variation changes, each after those that it reads.

    `used` has the names that the job depends on; other models do not matter.
    """
    models = [model for model in stored if used & {*model.branches}]
    reads = {
        k: [j for j, other in enumerate(models) if j != k and {*other.branches} & {*model.uses}]
        for k, model in enumerate(models)
    }
    names, changed = set(define), []
    for model in (models[k] for k in TopologicalSorter(reads).static_order()):
        if replaced(model.file, files) or names.intersection(model.uses):
            names.update(model.branches)
            changed.append(model)
    return changed


def entry_behind(
    model: ServedModel, define: Collection[str], files: Mapping[str, str]
) -> ApplyEntry:
    """The entry that computes a friend's branches again, with a variation's defines and files."""
    key = model.kind if model.kind in ("histogram", "correctionlib") else "file"
    settings: dict[str, Any] = {key: replaced(model.file, files) or model.file, **model.settings}
    settings["define"] = {n: t for n, t in settings.get("define", {}).items() if n not in define}
    return ApplyEntry(**settings)

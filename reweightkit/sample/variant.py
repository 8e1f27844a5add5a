"""An input with other defines or other models, for a systematic variation."""

from collections.abc import Mapping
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


def entry_behind(model: ServedModel, new: str) -> ApplyEntry:
    """The entry that computes from the file `new` what a friend has from `model`."""
    key = model.kind if model.kind in ("histogram", "correctionlib") else "file"
    settings: dict[str, Any] = {key: new}
    return ApplyEntry(**settings, **model.settings)

"""Extend a tree in a copy of its file, or say why that would not be safe."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import uproot

from reweightkit.errors import InputError, JobError, StorageError
from reweightkit.formats.files import File, decoding
from reweightkit.formats.root.encoding import UnsafeError
from reweightkit.formats.root.rootfile import open_root
from reweightkit.formats.root.splice.container import Container
from reweightkit.formats.root.splice.rntuple import NTupleRecord
from reweightkit.formats.root.splice.rows import PendingRows
from reweightkit.formats.root.splice.ttree import TreeRecord
from reweightkit.formats.root.tree import RootTree
from reweightkit.formats.sink import Columns, Types, with_counters
from reweightkit.formats.source import chunk_ranges

_USE_FRIEND = "`mode: friend` writes the new branches to a file of their own"
_PLAIN_NAME = re.compile(r"[^\s\x00-\x1f./\\:\[\]]{1,1000}")


def check_extendable(directory: Any, tree: str, names: Collection[str]) -> None:
    """Refuse a tree that cannot take branches of these names, without reading any event.

    `directory` is the top directory of a file, from `open_root`.
    """
    where = f"'{tree}' in {directory.file.file_path}"
    with _refusing(where):
        _examine(directory, tree, names, where)


def extend_copy(
    path: Path,
    tree: str,
    types: Types,
    chunks: Iterable[Columns],
    notes: Mapping[str, str],
) -> None:
    """Add branches to `tree` in the file at `path`, which is useless if this fails.

    `chunks` give the rows in order. `notes` become TObjStrings in the top directory, and the
    file gets a new UUID.
    """
    where = f"'{tree}' in {path}"
    with _refusing(where):
        with open_root(str(path)) as directory:
            container, record, new_names = _examine(directory, tree, types, where)
        rows = PendingRows(types, chunks)
        with path.open("r+b") as stream:
            out = container.appender(stream)
            container.replace_object(out, record.extend(out, rows))
            rows.expect_end()
            for name, text in notes.items():
                container.set_note(out, name, text)
            container.finish(out, record.models)
    try:
        _read_back(path, tree, rows, new_names, notes)
    except InputError as reason:
        raise StorageError(f"the copy of {where} did not read back as written: {reason}") from None


def _examine(
    directory: Any, tree: str, names: Collection[str], where: str
) -> tuple[Container, TreeRecord | NTupleRecord, set[str]]:
    """Also return the names that the tree will have."""
    with decoding(where):
        container = Container(directory, tree)
        record: TreeRecord | NTupleRecord
        if container.key.class_name in (b"TTree", b"TNtuple", b"TNtupleD"):
            record = TreeRecord(container)
        elif container.key.class_name == b"ROOT::RNTuple":
            record = NTupleRecord(container, directory.file)
        else:
            raise UnsafeError(f"it is a {container.key.class_name.decode()}")
        taken = _names(directory[tree])
    if isinstance(record, TreeRecord):
        names = with_counters(names)
    for name in names:
        if name in taken:
            raise JobError(
                f"{where} already has a branch, leaf or alias '{name}'. "
                f"Choose another `output.branch`; or {_USE_FRIEND}"
            )
        if not _PLAIN_NAME.fullmatch(name):
            raise JobError(f"{name!r} cannot name a branch: avoid spaces and any of . / \\ : [ ]")
    return container, record, taken | set(names)


def _names(tree: Any) -> set[str]:
    """Every name that already means something in the tree."""
    if isinstance(tree, uproot.behaviors.RNTuple.RNTuple):
        return {f.field_name for i, f in enumerate(tree.field_records) if f.parent_field_id == i}
    names = {branch.name.rstrip(".") for branch in tree.itervalues(recursive=True)}
    return names | {leaf.member("fName") for leaf in tree.member("fLeaves")} | set(tree.aliases)


def _read_back(
    path: Path, tree: str, written: PendingRows, names: set[str], notes: Mapping[str, str]
) -> None:
    with File(str(path)) as file, decoding("it"):
        copy, types = RootTree(file, tree), written.types
        if _names(copy.stored) != names:
            raise UnsafeError("its branches differ")
        if any(str(copy.directory[name]) != text for name, text in notes.items()):
            raise UnsafeError("its provenance differs")
        columns = {name: copy.column(name) for name in types}
        ranges = chunk_ranges([(c, 0) for c in columns.values()], 0, copy.entries, 2**18)
        chunks = ({name: c.read(*entries) for name, c in columns.items()} for entries in ranges)
        if PendingRows(types, chunks).checksums() != written.checksums():
            raise UnsafeError("the new branches hold other values")


@contextmanager
def _refusing(where: str) -> Iterator[None]:
    try:
        yield
    except UnsafeError as reason:
        raise InputError(f"cannot add branches to {where}: {reason}. {_USE_FRIEND}") from None

"""Extend a tree in a copy of its file, or say why that would not be safe."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import uproot

from reweightkit.arrays import Array
from reweightkit.errors import InputError, JobError, StorageError
from reweightkit.formats.files import decoding
from reweightkit.formats.root.encoding import UnsafeError
from reweightkit.formats.root.rootfile import open_root
from reweightkit.formats.root.splice.container import Container
from reweightkit.formats.root.splice.rntuple import NTupleRecord
from reweightkit.formats.root.splice.rows import Rows, Types
from reweightkit.formats.root.splice.ttree import TreeRecord

_USE_FRIEND = "`mode: friend` writes the new branches to a file of their own"
_PLAIN_NAME = re.compile(r"[^\s\x00-\x1f./\\:\[\]]{1,1000}")
_READ_BACK_BYTES = 32 << 20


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
    chunks: Iterable[Mapping[str, Array]],
    notes: Mapping[str, str],
) -> None:
    """Add branches to `tree` in the file at `path`, which is useless if this fails.

    `types` are float64, int32 or fixed-size arrays of them, and `chunks` give the rows in order.
    `notes` become TObjStrings in the top directory, and the file gets a new UUID.
    """
    where = f"'{tree}' in {path}"
    with _refusing(where):
        with open_root(str(path)) as directory:
            container, record, old_names = _examine(directory, tree, types, where)
        rows = Rows(types, chunks)
        with path.open("r+b") as stream:
            out = container.appender(stream)
            container.replace_object(out, record.extend(out, rows))
            rows.expect_end()
            for name, text in notes.items():
                container.set_note(out, name, text)
            container.finish(out, record.models)
    try:
        _read_back(path, tree, rows, old_names, notes)
    except InputError as reason:
        raise StorageError(f"the copy of {where} did not read back as written: {reason}") from None


def _examine(
    directory: Any, tree: str, names: Collection[str], where: str
) -> tuple[Container, TreeRecord | NTupleRecord, set[str]]:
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
    for name in names:
        if name in taken:
            raise JobError(
                f"{where} already has a branch, leaf or alias '{name}'. "
                f"Choose another `output.branch`; or {_USE_FRIEND}"
            )
        if not _PLAIN_NAME.fullmatch(name):
            raise JobError(f"{name!r} cannot name a branch: avoid spaces and any of . / \\ : [ ]")
    return container, record, taken


def _names(tree: Any) -> set[str]:
    """Every name that already means something in the tree."""
    if isinstance(tree, uproot.behaviors.RNTuple.RNTuple):
        return {f.field_name for i, f in enumerate(tree.field_records) if f.parent_field_id == i}
    names = {branch.name.rstrip(".") for branch in tree.itervalues(recursive=True)}
    return names | {leaf.member("fName") for leaf in tree.member("fLeaves")} | set(tree.aliases)


def _read_back(
    path: Path, tree: str, written: Rows, old_names: set[str], notes: Mapping[str, str]
) -> None:
    with open_root(str(path)) as directory, decoding("it"):
        copy, types = directory[tree], written.types
        if _names(copy) != old_names | set(types):
            raise UnsafeError("its branches differ")
        if any(str(directory[name]) != text for name, text in notes.items()):
            raise UnsafeError("its provenance differs")
        step = max(1, _READ_BACK_BYTES // sum(kind.itemsize for kind in types.values()))
        chunks = (
            {
                name: copy[name].array(entry_start=at, entry_stop=at + step, library="np")
                for name in types
            }
            for at in range(0, copy.num_entries, step)
        )
        if Rows(types, chunks).checksums() != written.checksums():
            raise UnsafeError("the new branches hold other values")


@contextmanager
def _refusing(where: str) -> Iterator[None]:
    try:
        yield
    except UnsafeError as reason:
        raise InputError(f"cannot add branches to {where}: {reason}. {_USE_FRIEND}") from None

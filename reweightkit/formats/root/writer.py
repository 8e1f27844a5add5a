"""New branches, as a friend tree or inside a copy of the input."""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import uproot

from reweightkit.arrays import Array
from reweightkit.errors import InputError
from reweightkit.formats.provenance import KEY, Provenance
from reweightkit.formats.root.codec import DATA_CODEC
from reweightkit.formats.root.rootfile import open_root
from reweightkit.formats.root.tree import Tree
from reweightkit.storage import remote

Columns = Mapping[str, Array]
Types = Mapping[str, np.dtype[Any]]

_BASKET_ENTRIES = 100_000
_BASKET_BYTES = 4 * 2**20


def _baskets(chunks: Iterable[Columns]) -> Iterator[Columns]:
    """Join small chunks, as from many small files: small baskets are slow to write and read."""
    held: list[Columns] = []
    entries = size = 0

    def joined() -> Columns:
        return {name: np.concatenate([chunk[name] for chunk in held]) for name in held[0]}

    for chunk in chunks:
        held.append(chunk)
        entries += len(next(iter(chunk.values())))
        size += sum(column.nbytes for column in chunk.values())
        if entries >= _BASKET_ENTRIES or size >= _BASKET_BYTES:
            yield joined() if len(held) > 1 else chunk
            held, entries, size = [], 0, 0
    if held:
        yield joined()


def write_friend(
    path: Path, like: Tree, types: Types, chunks: Iterable[Columns], provenance: Provenance
) -> None:
    """Write a tree with the name and the format of `like`."""
    if like.is_rntuple:
        _write_rntuple(path, like.name, types, chunks, provenance)
        return
    with path.open("w+b") as sink, uproot.recreate(sink, compression=DATA_CODEC) as file:
        tree = file.mktree(like.name, dict(types))
        for basket in _baskets(chunks):
            tree.extend(basket)
        file[KEY] = provenance.model_dump_json()


def _write_rntuple(
    path: Path, name: str, types: Types, chunks: Iterable[Columns], provenance: Provenance
) -> None:
    """uproot's pages have no checksums, on which `hadd` aborts; so it only lays out clusters."""
    from reweightkit.formats.root.splice import extend_copy

    entries = sum(span.stop - span.start for span in provenance.inputs)
    step = _BASKET_BYTES // sum(dtype.itemsize for dtype in types.values())
    with path.open("w+b") as sink, uproot.recreate(sink) as file:
        ntuple = file.mkrntuple(name, ak.forms.RecordForm([], []))
        for start in range(0, entries, step):
            ntuple.extend(ak.Array(ak.contents.RecordArray([], [], min(step, entries - start))))
    extend_copy(path, name, types, chunks, {KEY: provenance.model_dump_json()})


def write_copy(
    path: Path, like: Tree, types: Types, chunks: Iterable[Columns], provenance: Provenance
) -> None:
    """Copy the file of `like`, and add the branches to that tree."""
    from reweightkit.formats.root.splice import extend_copy

    if remote.is_remote(like.location):
        remote.download(like.location, path)
    else:
        shutil.copyfile(like.location, path)
    with open_root(str(path)) as copy:
        if str(copy.file.uuid) != like.uuid:  # the rows would come from another file
            raise InputError(f"{remote.redact(like.location)} changed while it was in use")
    extend_copy(path, like.name, types, chunks, {KEY: provenance.model_dump_json()})

"""New branches, as a friend tree or inside a copy of the input."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, cast

import awkward as ak
import numpy as np
import uproot

from reweightkit.formats.provenance import KEY, Provenance
from reweightkit.formats.root.codec import DATA_CODEC
from reweightkit.formats.root.tree import RNTUPLE, RootTree
from reweightkit.formats.sink import (
    Columns,
    ListOf,
    Sink,
    Types,
    counters_of,
    element_type,
    joined,
    refuse_other_format,
    with_counters,
)
from reweightkit.formats.source import Source

_BASKET_ENTRIES = 100_000
_BASKET_BYTES = 4 * 2**20


class RootFriend(Sink):
    """A tree with the input's name: an RNTuple for an RNTuple, and else a TTree."""

    def check(self, like: Source, names: Collection[str]) -> None:
        with_counters(names)

    def write(
        self,
        path: Path,
        like: Source,
        types: Types,
        chunks: Iterable[Columns],
        provenance: Provenance,
    ) -> None:
        if like.kind == RNTUPLE:
            _write_rntuple(path, like.name, types, chunks, provenance)
            return
        with path.open("w+b") as sink, uproot.recreate(sink, compression=DATA_CODEC) as file:
            tree = file.mktree(
                like.name,
                {name: _for_uproot(kind) for name, kind in types.items()},
                counter_name=counters_of(types).get,
            )
            for basket in joined(chunks, _BASKET_ENTRIES, _BASKET_BYTES):
                tree.extend(basket)
            file[KEY] = provenance.model_dump_json()


class RootCopy(RootFriend):
    """The input's file, with the branches in its tree. Without a tree, it has nothing to copy."""

    def check(self, like: Source, names: Collection[str]) -> None:
        from reweightkit.formats.root.splice import check_extendable

        if not isinstance(like, RootTree):
            refuse_other_format(like)
        if like.exists:
            check_extendable(like.directory, like.name, names)

    def write(
        self,
        path: Path,
        like: Source,
        types: Types,
        chunks: Iterable[Columns],
        provenance: Provenance,
    ) -> None:
        from reweightkit.formats.root.splice import extend_copy

        if not like.exists:
            super().write(path, like, types, chunks, provenance)
            return
        with cast(RootTree, like).file as file:
            file.copy_to(path)
        extend_copy(path, like.name, types, chunks, {KEY: provenance.model_dump_json()})


def _for_uproot(kind: np.dtype[Any] | ListOf) -> Any:
    if not isinstance(kind, ListOf):
        return kind
    return ak.types.ListType(ak.type(np.empty(0, kind.dtype)).content)


def _write_rntuple(
    path: Path, name: str, types: Types, chunks: Iterable[Columns], provenance: Provenance
) -> None:
    """uproot's pages have no checksums, on which `hadd` aborts; so it only lays out clusters."""
    from reweightkit.formats.root.splice import extend_copy

    entries = sum(span.stop - span.start for span in provenance.inputs)
    step = _BASKET_BYTES // sum(element_type(kind).itemsize for kind in types.values())
    with path.open("w+b") as sink, uproot.recreate(sink) as file:
        ntuple = file.mkrntuple(name, ak.forms.RecordForm([], []))
        for start in range(0, entries, step):
            ntuple.extend(ak.Array(ak.contents.RecordArray([], [], min(step, entries - start))))
    extend_copy(path, name, types, chunks, {KEY: provenance.model_dump_json()})

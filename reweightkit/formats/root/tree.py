"""One tree (TTree, TNtuple or RNTuple) in one file: what it holds, by the names that ROOT uses."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from reweightkit.arrays import Ints
from reweightkit.errors import InputError, JobError, suggest
from reweightkit.formats.files import File, decoding, samples_of
from reweightkit.formats.provenance import Provenance
from reweightkit.formats.root.branches import Namesakes, column_of, members_of, type_of
from reweightkit.formats.root.fields import column_of_field
from reweightkit.formats.root.metadata import has_baskets_elsewhere, index_names, is_reshuffled
from reweightkit.formats.root.rootfile import open_root, records_in
from reweightkit.formats.source import Column, Source

RNTUPLE = "ROOT::RNTuple"
TREE_CLASSES = ("TTree", "TNtuple", "TNtupleD", RNTUPLE)
_SAMPLED_BLOCKS = 64


def trees_in(directory: Any) -> dict[str, str]:
    """Each tree's path and class."""
    classes = directory.classnames(cycle=False)
    return {path: kind for path, kind in classes.items() if kind in TREE_CLASSES}


class RootTree(Source):
    """A source in a ROOT file."""

    def __init__(self, file: File | str, name: str | None, *, or_only: bool = False) -> None:
        """Open the tree `name`; the file's only tree if that is None or, with `or_only`, absent."""
        self.file = file = File(file) if isinstance(file, str) else file
        self.location, self.label = file.location, file.label
        self.directory = open_root(file)
        with self.directory, decoding(self.label):
            self.uuid = str(self.directory.file.uuid)
            self.provenance = Provenance.merged(records_in(self.directory))
            trees = trees_in(self.directory)
            self.exists = bool(trees) or self._holds_objects()
            self.name = self._choose(trees, name, or_only) if self.exists else name or "events"
            self.kind = trees.get(self.name, "")
            self.trees_in_file = list(trees)
            self.is_rntuple = self.kind == RNTUPLE
            self.entries = int(self.stored.num_entries) if self.exists else 0
            self.width = len(self._branches)
            self.fingerprint = file.digest(self._telling_bytes() if self.exists else [])
            if self.exists and not self.is_rntuple:
                self.weight = float(self.stored.all_members.get("fWeight", 1))
                self.is_reshuffled = is_reshuffled(self.stored)
                self.index = index_names(self.stored)
        if self.entries < 0:
            raise InputError(f"{self.label} is damaged: its tree has {self.entries} entries")

    def _telling_bytes(self) -> list[tuple[int, int]]:
        """Parts of the file that change with the tree, and with nothing else in it.

        The tree's record has the time of writing, and the place and size of every basket. A basket
        has its own time at its start, and its codec's checksum at one end or the other.
        """
        key = self.directory.key(self.name)
        parts = samples_of(key.fSeekKey, key.fSeekKey + key.fNbytes, 4)
        blocks = self._pages() if self.is_rntuple else self._baskets()
        for start, size in blocks[:: 1 + len(blocks) // _SAMPLED_BLOCKS].tolist():
            parts += samples_of(start, start + size, 2, 8192)
        return parts

    def _baskets(self) -> Ints:
        """The place and the size of each."""
        branches = [b for b in self.stored.itervalues() if not has_baskets_elsewhere(b)]
        seeks, sizes = (
            np.concatenate([[0], *(b.member(name)[: b.member("fWriteBasket")] for b in branches)])
            for name in ("fBasketSeek", "fBasketBytes")
        )
        return np.array([seeks, sizes]).T.compress(seeks > 0, axis=0)

    def _pages(self) -> Ints:
        """The place and the size of each, with its checksum."""
        columns = (column for cluster in self.stored.page_link_list for column in cluster)
        pages = (page for column in columns for page in column.pages)
        return np.array(
            [(p.locator.offset, p.locator.num_bytes + 8 * p.has_checksum) for p in pages]
        )

    def _holds_objects(self) -> bool:
        kinds = self.directory.classnames(cycle=False).values()
        return any(kind not in ("TDirectory", "TDirectoryFile") for kind in kinds)

    def _choose(self, trees: dict[str, str], name: str | None, or_only: bool) -> str:
        if not trees:
            raise InputError(f"{self.label} holds no tree")
        if name is not None and name.strip("/") in trees:
            return name.strip("/")
        if name is not None and not or_only:
            raise JobError(f"{self.label} has no tree '{name}'{suggest(name, trees)}", text=name)
        if len(trees) > 1:
            raise JobError(
                f"{self.label} holds several trees ({', '.join(trees)}); "
                f"name one with `tree:`, or as {self.label}:{next(iter(trees))}"
            )
        return next(iter(trees))

    @cached_property
    def stored(self) -> Any:
        """uproot's object."""
        return self.directory[self.name]

    @cached_property
    def _branches(self) -> dict[str, list[Any]]:
        """The branches of each dotted path and, unless that is ambiguous, of their own name."""
        if not self.exists:
            return {}
        with decoding(self.label):
            found = list(self.stored.iteritems(recursive=True))
        by_name: dict[str, list[Any]] = {}
        by_path: dict[str, list[Any]] = {}
        for path, branch in found:
            by_name.setdefault(branch.name, []).append(branch)
            by_path.setdefault(_dotted(path), []).append(branch)
        names = {name: same for name, same in by_name.items() if len(same) == 1} | by_path
        # The branch of a member that is an array has the sizes in its name, but goes without them.
        return {name.partition("[")[0]: same for name, same in names.items() if "[" in name} | names

    @cached_property
    def aliases(self) -> dict[str, str]:
        """The tree's own `SetAlias` names; a branch wins over one."""
        if self.is_rntuple or not self.exists:
            return {}
        with decoding(self.label):
            return {k: str(v) for k, v in self.stored.aliases.items() if k not in self._branches}

    def _find(self, name: str) -> tuple[list[Any], list[str]] | None:
        """The branches, and the way from them to a leaf or to the member of an unsplit object."""
        words = name.split(".")
        for length in range(len(words), 0, -1):
            same, members = self._branches.get(".".join(words[:length])), words[length:]
            if same is not None:
                return (same, members) if not members or self._has(same[0], members) else None
        return None

    def _has(self, branch: Any, members: list[str]) -> bool:
        if self.is_rntuple:
            return False
        with decoding(f"the branch {branch.name} of {self.label}"):
            return ".".join(members) in members_of(branch)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._find(name) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._branches)

    def types(self) -> dict[str, str]:
        """Each branch's C++ type, by its longest name."""
        names = {id(same[0]): name for name, same in self._branches.items()}
        return {name: self._type(name) for name in names.values()}

    def _type(self, name: str) -> str:
        branch = self._branches[name][0]
        try:
            with decoding(name):
                return str(branch.typename) if self.is_rntuple else type_of(branch)
        except InputError:
            return "(unreadable)"

    def holds_numbers(self, name: str) -> bool:
        typename = self._type(name) if name in self._branches else ""
        return bool(re.fullmatch(r"(std::)?u?int(32|64)_t|float|double", typename))

    def column(self, name: str) -> Column:
        found = self._find(name)
        if found is None:
            raise JobError(f"{self.label} has no branch '{name}'{suggest(name, self)}")
        same, members = found
        label = f"the branch {name} of {self.label}"
        with decoding(label):
            if self.is_rntuple:
                return column_of_field(label, same[0])
            columns = [column_of(label, branch, members) for branch in same]
        return columns[0] if len(columns) == 1 else Namesakes(label, columns)

    def close(self, *, forget: bool = False) -> None:
        """Free the file's handle and, with `forget`, the tree's description, until the next use."""
        self.directory.close()
        if forget:
            for held in ("stored", "_branches"):
                self.__dict__.pop(held, None)


def _dotted(path: str) -> str:
    """ROOT's name for uproot's path: "evt/P3/P3.Px" is evt.P3.Px."""
    name = ""
    for step in (step.rstrip(".") for step in path.split("/")):
        head, dot, rest = step.partition(".")
        if not name or step.startswith(f"{name}."):
            name = step
        else:
            name += f".{rest}" if dot and name.rpartition(".")[2] == head else f".{step}"
    return name

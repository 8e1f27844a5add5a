"""One tree (TTree, TNtuple or RNTuple) in one file: what it holds, by the names that ROOT uses."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import uproot

from reweightkit.errors import InputError, JobError, suggest
from reweightkit.formats.provenance import Provenance
from reweightkit.formats.root.columns import Column, Decoded, Field, Flat
from reweightkit.formats.root.rootfile import decoding, open_root
from reweightkit.storage import remote

RNTUPLE = "ROOT::RNTuple"
TREE_CLASSES = ("TTree", "TNtuple", "TNtupleD", RNTUPLE)


def trees_in(directory: Any) -> dict[str, str]:
    """Each tree's path and class."""
    classes = directory.classnames(cycle=False)
    return {path: kind for path, kind in classes.items() if kind in TREE_CLASSES}


class Tree:
    """A collection of names. A file that holds nothing at all counts as a tree of no entries."""

    def __init__(self, location: str, name: str | None, *, or_only: bool = False) -> None:
        """Open the tree `name`; the file's only tree if that is None or, with `or_only`, absent."""
        self.location, self.label = location, remote.redact(location)
        self.directory = open_root(location)
        with self.directory, decoding(self.label):
            self.uuid = str(self.directory.file.uuid)
            self.provenance = Provenance.read(self.directory)
            trees = trees_in(self.directory)
            self.exists = bool(trees) or self._holds_objects()
            self.name = self._choose(trees, name, or_only) if self.exists else name or "events"
            self.is_rntuple = trees.get(self.name) == RNTUPLE
            self.entries = int(self._object.num_entries) if self.exists else 0
            self.width = len(self._branches)
        if self.entries < 0:
            raise InputError(f"{self.label} is damaged: its tree has {self.entries} entries")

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
    def _object(self) -> Any:
        return self.directory[self.name]

    @cached_property
    def _branches(self) -> dict[str, Any]:
        """Each branch by its dotted path and, unless that is ambiguous, by its own name."""
        if not self.exists:
            return {}
        with decoding(self.label):
            found = list(self._object.iteritems(recursive=True))
        by_name: dict[str, list[Any]] = {}
        by_path = {}
        for path, branch in found:
            by_name.setdefault(branch.name, []).append(branch)
            by_path[_dotted(path)] = branch
        return {name: same[0] for name, same in by_name.items() if len(same) == 1} | by_path

    @cached_property
    def aliases(self) -> dict[str, str]:
        """The tree's own `SetAlias` names; a branch wins over one."""
        if self.is_rntuple or not self.exists:
            return {}
        with decoding(self.label):
            return {k: str(v) for k, v in self._object.aliases.items() if k not in self._branches}

    def _find(self, name: str) -> tuple[Any, list[str]] | None:
        """The branch, and the way from it to the member of a leaf list or an unsplit object."""
        words = name.split(".")
        for length in range(len(words), 0, -1):
            branch, members = self._branches.get(".".join(words[:length])), words[length:]
            if branch is not None:
                return (branch, members) if not members or self._has(branch, members) else None
        return None

    def _has(self, branch: Any, members: list[str]) -> bool:
        if self.is_rntuple:
            return False
        with decoding(f"the branch {branch.name} of {self.label}"):
            form = branch.interpretation.awkward_form(branch.file)
            return ".".join(members) in form.columns()

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._find(name) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._branches)

    def __len__(self) -> int:
        return self.width

    def types(self) -> dict[str, str]:
        """Each branch's C++ type, by its longest name."""
        names = {id(branch): name for name, branch in self._branches.items()}
        return {name: str(self._branches[name].typename) for name in names.values()}

    def holds_numbers(self, name: str) -> bool:
        """Whether a branch has one plain number for each entry."""
        typename = self._branches[name].typename if name in self._branches else ""
        return bool(re.fullmatch(r"(std::)?u?int(32|64)_t|float|double", typename))

    def column(self, name: str) -> Column:
        found = self._find(name)
        if found is None:
            raise JobError(f"{self.label} has no branch '{name}'{suggest(name, self)}")
        branch, members = found
        with decoding(f"the branch {name} of {self.label}"):
            if self.is_rntuple:
                starts = [cluster.num_first_entry for cluster in self._object.cluster_summaries]
                return Field(branch, [*starts, self.entries])
            if isinstance(branch.interpretation, uproot.AsGrouped):
                inner = ", ".join(list(branch.keys(full_paths=False))[:5])
                raise JobError(f"'{name}' is an object, not a number; use its members ({inner})")
            return Flat(branch) if Flat.suits(branch) else Decoded(branch, members)

    def close(self, *, forget: bool = False) -> None:
        """Free the file's handle and, with `forget`, the tree's description, until the next use."""
        self.directory.close()
        if forget:
            for held in ("_object", "_branches"):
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

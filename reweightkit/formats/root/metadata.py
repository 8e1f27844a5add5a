"""What ROOT heeds in a TTree's record, and uproot passes over.

uproot can be told to read the whole record, but then fails on any unknown class in UserInfo.
"""

from typing import Any

from reweightkit.formats.root.encoding import COUNTED, NEW_CLASS, ByteReader

_ENTRIES_RESHUFFLED = 1 << 19


def is_reshuffled(tree: Any) -> bool:
    """Whether the bit `kEntriesReshuffled` is set, as by a Snapshot on several threads."""
    return bool(tree.member("@fBits") & _ENTRIES_RESHUFFLED)


def index_names(tree: Any) -> tuple[str, ...]:
    """The arguments of `BuildIndex`, if it was called."""
    if not tree.has_member("fAliases"):  # as from Geant4's writer
        return ()
    reader = ByteReader(tree.chunk.raw_data.data, _end_of(tree.member("fLeaves")))
    if (aliases := reader.number()) & COUNTED:
        reader.take(aliases ^ COUNTED)
    reader.take(8 * reader.number())  # fIndexValues
    reader.take(4 * reader.number())  # fIndex
    if not reader.number():  # fTreeIndex
        return ()
    if reader.number() == NEW_CLASS:
        while reader.number("B"):
            pass
    reader.enter()
    reader.skip_object()  # TVirtualIndex
    names = (bytes(reader.string()).decode() for _ in ("fMajorName", "fMinorName"))
    return tuple(name for name in names if name not in ("", "0"))


def has_baskets_elsewhere(branch: Any) -> bool:
    """Whether `TBranch::SetFile` put its values in another file, whose name ends its record."""
    base = branch
    while base.classname != "TBranch":
        base = base.bases[0]
    return bool(branch.tree.chunk.raw_data[_end_of(base) - 1])


def omits_offsets(branch: Any) -> bool:
    """Whether its entries vary in size, and baskets lack their offsets (`kGenerateOffsetMap`)."""
    features = branch.member("fIOFeatures", none_if_missing=True)
    is_asked = features is not None and features.member("fIOBits") & 1
    return bool(is_asked and branch.member("fEntryOffsetLen"))


def _end_of(model: Any) -> int:
    return int(model.cursor.index + model.num_bytes)

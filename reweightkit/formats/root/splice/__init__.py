"""New branches inside a byte copy of a ROOT file. Nothing that it held is rewritten or repacked.

New data is appended, with a new description of the tree, and the directory is pointed at that.

extend      the two entry points, and the reading back
container   the file: its header, directories, keys and class descriptions
ttree       a TTree's record; `branches` writes what goes into it, `references` mends what moves
rntuple     an RNTuple's footer, page lists and pages
rows        the new rows, cut to size and checksummed
"""

from reweightkit.formats.root.splice.extend import check_extendable, extend_copy

__all__ = ["check_extendable", "extend_copy"]

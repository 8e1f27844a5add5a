"""Wildcards as in the shell, here or on a server. A folder that cannot be read is an error.

Python's `glob` passes over such a folder, and its events would be lost without a word.
"""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

# A folder's names, each with whether it is a folder itself; none, if there is no such folder.
Listing = Callable[[str], Mapping[str, bool]]


def is_pattern(text: str) -> bool:
    return re.search(r"[*?\[]", text) is not None


def files_matching(pattern: str, listing: Listing) -> list[str]:
    """In natural order. `**` stands for any depth of folders, and hidden names need their dot."""

    def below(folder: str, steps: Sequence[str]) -> Iterator[str]:
        step, *rest = steps
        if rest and not is_pattern(step):  # a folder on the way need not be open to listing
            yield from below(posixpath.join(folder, step), rest)
            return
        if step == "**":
            yield from below(folder, rest or ["*"])
            step, rest = "*", list(steps)
        for name, is_folder in listing(folder).items():
            is_hidden = name.startswith(".") and not step.startswith(".")
            if is_folder == bool(rest) and fnmatchcase(name, step) and not is_hidden:
                path = posixpath.join(folder, name)
                yield from below(path, rest) if rest else [path]

    inside = pattern.lstrip("/")
    found = set(below(pattern.removesuffix(inside), inside.split("/")))
    return sorted(found, key=lambda name: (_natural(name), name))


def _natural(name: str) -> list[str | int]:
    """Sorts job_2 before job_10."""
    return [int(s) if i % 2 else s for i, s in enumerate(re.split(r"([0-9]+)", name))]

"""What every format takes: new columns for the rows of a source, a chunk at a time."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import awkward as ak
import numpy as np

from reweightkit.arrays import Array, Ints
from reweightkit.errors import JobError
from reweightkit.formats.provenance import Provenance
from reweightkit.formats.source import Source


@dataclass(frozen=True)
class ListOf:
    """The type of a column that has an element for each one of the input's list `each`."""

    dtype: np.dtype[Any]
    each: str


# The dtypes are float64, int32, or arrays of them with one fixed length, as for replicas.
Types = Mapping[str, np.dtype[Any] | ListOf]
Columns = Mapping[str, Any]  # NumPy arrays, and Awkward ones for lists


class Sink(ABC):
    """Writes new columns as a friend of a source, or into a copy of it."""

    def check(self, like: Source, names: Collection[str]) -> None:  # noqa: B027
        """Refuse what `write` would, without reading any event. `names` may be the `Types`."""

    @abstractmethod
    def write(
        self,
        path: Path,
        like: Source,
        types: Types,
        chunks: Iterable[Columns],
        provenance: Provenance,
    ) -> None:
        """Write the rows of `provenance.inputs`, which `chunks` give in order, to `path`.

        `like` is the source to copy, or the one whose name and kind a friend takes.
        """


def refuse_other_format(like: Source) -> NoReturn:
    raise JobError(
        f"a copy has the format of its input, which for {like.label} is not the output's; "
        "give the output the input's suffix, or use `mode: friend`",
        key="output.file",
    )


def element_type(kind: np.dtype[Any] | ListOf) -> np.dtype[Any]:
    """The type of a row's value or, in a list, of an element."""
    return kind.dtype if isinstance(kind, ListOf) else kind


def counters_of(types: Types) -> dict[str, str]:
    """For each list, the name of a column for its length, in a format that needs one.

    Lists with one `each` share it: `nrw`, if the first of them is `rw`.
    """
    lists = {name: kind.each for name, kind in types.items() if isinstance(kind, ListOf)}
    first = {each: name for name, each in reversed(lists.items())}
    return {name: f"n{first[each]}" for name, each in lists.items()}


def with_counters(names: Collection[str]) -> list[str]:
    """The names and, if they are `Types`, those of their counters, which must be free."""
    counters = (
        list(dict.fromkeys(counters_of(names).values())) if isinstance(names, Mapping) else []
    )
    for name in (name for name in counters if name in names):
        raise JobError(f"'{name}' would name both a branch and a list's length; rename the branch")
    return [*names, *counters]


def counts_and_elements(lists: Any) -> tuple[Ints, Array]:
    """The length of each list, and the elements of all in one array."""
    layout = lists.layout.to_ListOffsetArray64(True)
    offsets = np.asarray(layout.offsets.data)
    return np.diff(offsets), ak.to_numpy(layout.content[: offsets[-1]])


def length_of(columns: Columns) -> int:
    return len(next(iter(columns.values())))


def joined(chunks: Iterable[Columns], entries: int, nbytes: int) -> Iterator[Columns]:
    """Join chunks until they have so many entries or bytes: small blocks are slow to read."""
    held: list[Columns] = []
    length = size = 0
    for chunk in filter(length_of, chunks):
        held.append(chunk)
        length += length_of(chunk)
        size += sum(map(_nbytes, chunk.values()))
        if length >= entries or size >= nbytes:
            yield concatenated(held)
            held, length, size = [], 0, 0
    if held:
        yield concatenated(held)


def concatenated(chunks: list[Columns]) -> Columns:
    if len(chunks) == 1:
        return chunks[0]
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def _nbytes(column: Any) -> int:
    """A slice of an Awkward array would count all that it was cut from."""
    return (column if isinstance(column, np.ndarray) else counts_and_elements(column)[1]).nbytes

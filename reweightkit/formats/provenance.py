"""What a ROOT output says about its making, as JSON in a TObjString."""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import ConfigDict, JsonValue, ValidationError

from reweightkit.errors import InputError
from reweightkit.models.base import FileRecord, WeightRule
from reweightkit.record import Record

KEY = "reweightkit"


class Span(FileRecord):
    """The entries of an input file that an output has rows for."""

    tree: str
    start: int
    stop: int


class ServedModel(Record):
    """A model, and the branches that depend on it."""

    file: str | None
    kind: str
    checksum: str
    branches: list[str]
    rule: WeightRule
    factor: float = 1.0
    format_version: int = 1
    replicas: int = 0  # how many
    exact: bool = False  # whether its uncertainty is to count as none
    source: str = ""  # what a budget by source varies: this model, or several that move together
    omitted: list[str] = []  # models behind its training whose uncertainty its replicas lack
    settings: dict[str, JsonValue] = {}  # of an entry that would compute these branches again

    @property
    def varies(self) -> bool:
        """Whether its branches differ from one replica to the next."""
        return bool(self.replicas) and not self.exact


class Provenance(Record):
    model_config = ConfigDict(extra="ignore")

    version: str
    job: dict[str, JsonValue]
    mode: Literal["friend", "copy"] = "friend"
    models: list[ServedModel] = []
    inputs: list[Span] = []
    friends: list[FileRecord] = []
    shard: tuple[int, int] | None = None
    with_tree_weight: list[str] = []  # the branches that hold the input tree's own weight

    @classmethod
    def records(cls, directory: Any) -> list["Provenance"]:
        """One in a file that we wrote; `hadd` keeps each merged file's as a cycle."""
        keys = directory.keys(recursive=False, filter_name=KEY, filter_classname="TObjString")
        keys.sort(key=lambda key: int(key.rpartition(";")[2]))
        try:
            return [cls.model_validate_json(str(directory[key])) for key in keys]
        except ValidationError:
            raise InputError(f"the provenance in {directory.file_path} is damaged") from None

    @classmethod
    def read(cls, directory: Any) -> "Provenance | None":
        """In a merged file, the inputs follow one another."""
        records = cls.records(directory)
        if len(records) < 2:
            return records[-1] if records else None
        inputs = [span for record in records for span in record.inputs]
        return records[-1].model_copy(update={"inputs": inputs, "shard": None})

    def same_work(self, other: "Provenance") -> bool:
        """Whether both come from the same job, models and input, wherever those were kept."""
        places = {"__all__": {"file"}}
        ignored: Any = {"version": True, "models": places, "inputs": places, "friends": places}
        return self.model_dump(exclude=ignored) == other.model_dump(exclude=ignored)


def rows_of(spans: Iterable[Span]) -> list[tuple[str, str, int, int]]:
    """The rows that spans stand for, in a form that does not show how they were split."""
    rows: list[tuple[str, str, int, int]] = []
    for span in spans:
        if rows and rows[-1][:2] == (span.uuid, span.tree) and rows[-1][3] == span.start:
            rows[-1] = (*rows[-1][:3], span.stop)
        elif span.stop > span.start:
            rows.append((span.uuid, span.tree, span.start, span.stop))
    return rows

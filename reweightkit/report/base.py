"""A report is data. Its JSON form holds every figure; its blocks are what a terminal shows."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, ConfigDict

Cell = str | int | float | None


@dataclass(frozen=True)
class Table:
    """The first column is text. Floats are shown to four digits, and None as a dash."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]


@dataclass(frozen=True)
class Note:
    text: str
    tone: Literal["plain", "good", "warning", "bad"] = "plain"


Block = Table | Note


class Figures(BaseModel):
    """A part of a report. NaN is allowed, and is null in JSON."""

    model_config = ConfigDict(extra="forbid", defer_build=True)


class Report(Figures):
    command: str
    failure: str | None = None  # why the fit or the check failed: exit 5
    written: list[str] = []

    @abstractmethod
    def blocks(self) -> list[Block]: ...


class SampleFound(Figures):
    name: str
    files: int
    entries: int


class DryRunReport(Report):
    samples: list[SampleFound]
    would_write: list[str]

    def blocks(self) -> list[Block]:
        rows = [(sample.name, sample.files, sample.entries) for sample in self.samples]
        return [
            Table("Samples", ("sample", "files", "entries"), rows),
            Note(f"The job is valid. It would write {brief(self.would_write)}.", "good"),
        ]


def brief(names: Sequence[str], most: int = 6) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more or "nothing"

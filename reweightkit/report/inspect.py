"""The reports of `inspect`."""

import json

from pydantic import JsonValue

from reweightkit.formats.provenance import Provenance
from reweightkit.models.base import TrainingSample
from reweightkit.report.base import Block, Figures, Note, Report, Table, brief


class ModelDescription(Report):
    command: str = "inspect"
    kind: str
    format_version: int
    checksum: str
    branches: list[str]
    features: list[str]
    define: dict[str, str]
    cut: str | None
    categories: list[str]
    settings: dict[str, JsonValue]
    samples: dict[str, TrainingSample]
    summary: dict[str, JsonValue]

    def blocks(self) -> list[Block]:
        lines = {
            "kind": f"{self.kind}, format version {self.format_version}",
            "checksum": self.checksum,
            "writes": ", ".join(self.branches),
            "features": ", ".join(self.features),
            "define": ", ".join(f"{name} = {text}" for name, text in self.define.items()),
            "cut": self.cut,
            "categories": brief([f"({c})" for c in self.categories], 20)
            if self.categories
            else None,
        } | {key: json.dumps(value) for key, value in self.settings.items()}
        for name, sample in self.samples.items():
            files = [file for part in sample.parts for file in part.files]
            cuts = "".join(f"; cut {part.cut}" for part in sample.parts if part.cut)
            entries = sum(file.entries for file in files)
            lines[name] = f"{brief([file.file for file in files], 3)}; {entries:,} entries{cuts}"
        return [Note(f"{key}: {text}") for key, text in lines.items() if text]


class TreeDescription(Figures):
    name: str
    kind: str
    entries: int
    branches: dict[str, str]  # each with its type
    weight: float
    index: list[str]
    is_reshuffled: bool

    @property
    def title(self) -> str:
        facts = [self.kind, f"{self.entries:,} entries"]
        facts += [f"weight {self.weight:g}"] * (self.weight != 1)
        facts += [f"indexed by {' and '.join(self.index)}"] * bool(self.index)
        facts += ["reshuffled"] * self.is_reshuffled
        return f"{self.name} ({', '.join(facts)})"


class FileDescription(Report):
    command: str = "inspect"
    uuid: str
    trees: list[TreeDescription]
    other_objects: dict[str, str]
    provenance: Provenance | None

    def blocks(self) -> list[Block]:
        blocks: list[Block] = [
            Table(tree.title, ("branch", "type"), list(tree.branches.items()))
            for tree in self.trees
        ]
        if self.other_objects:
            blocks.append(Table("Other objects", ("name", "class"), [*self.other_objects.items()]))
        blocks.append(Note(f"UUID: {self.uuid}"))
        if made := self.provenance:
            blocks.append(Note(f"Made by reweightkit {made.version} {made.job.get('command')}"))
            blocks += [
                Note(f"model: {m.file or m.kind} ({m.checksum[:12]}) for {', '.join(m.branches)}")
                for m in made.models
            ]
            rows = [
                f"{span.file} (entries {span.start:,} to {span.stop:,})" for span in made.inputs
            ]
            blocks += [Note(f"input: {brief(rows)}")] if rows else []
        return blocks

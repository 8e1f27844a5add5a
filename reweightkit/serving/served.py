"""A model at work on chunks: its branches, and a tally of what went into them."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from reweightkit.arrays import Array, Floats
from reweightkit.config.common import ModelEntry
from reweightkit.errors import JobError, suggest, without_tokens
from reweightkit.expr import defines_behind, names_behind
from reweightkit.formats.provenance import ServedModel
from reweightkit.jobs.workspace import Workspace
from reweightkit.models.base import Model, Output, Status, WeightRule
from reweightkit.report.branches import BranchSummary, ModelSummary
from reweightkit.sample.dataset import Input
from reweightkit.sample.reader import Chunk, Query
from reweightkit.storage import paths
from reweightkit.validation.guards import branches_of


@dataclass(frozen=True)
class Served:
    model: Model
    checksum: str
    file: str | None = None
    rename: str | None = None
    define: dict[str, str] = field(default_factory=dict)
    out_of_fold: bool | None = None
    factor: float = 1.0

    @classmethod
    def load(cls, entry: ModelEntry, work: Workspace) -> "Served":
        model: Model
        if entry.histogram:
            from reweightkit.formats.root.histograms import read_map

            place = paths.split_tree(paths.expand(entry.histogram))
            work.read(place.location)
            model, checksum = read_map(place, entry.features, entry.invalid)
        else:
            model, checksum = work.load_model(entry.file or "")
        name = without_tokens(entry.histogram or entry.file or "")
        return cls(model, checksum, name, entry.branch, entry.define, entry.out_of_fold)

    def check_defines(self, input: Input) -> None:
        """A misspelt name would leave the model to read the branch that it was to replace."""
        key = self.model.key
        texts = [*self.query.texts(input), *key.event_id, *key.values_behind]
        defines = self.query.defines(input)
        used = [*defines_behind(texts, defines), *names_behind(texts, defines)]
        for name in (name for name in self.define if name not in used):
            problem = f"{self.file} does not use '{name}'{suggest(name, used)}"
            raise JobError(problem, text=self.define[name])

    @property
    def branch(self) -> str:
        return self.rename or self.model.branch

    @property
    def query(self) -> Query:
        return Query.of(self.model, self.out_of_fold, override=self.define)

    def outputs(self) -> dict[str, Output]:
        return {self.branch + output.suffix: output for output in self.model.outputs()}

    def named(self, *roles: str) -> list[str]:
        return [name for name, output in self.outputs().items() if output.role in roles]

    def totals(self) -> dict[str, str]:
        """The branches that hold a product with the sample's weight, and the other factor."""
        return {f"{name}_total": name for name in self.named("correction", "sweight")}

    def types(self, weighted: bool) -> list[tuple[str, np.dtype[Any]]]:
        own = [(name, np.dtype(("f8", output.shape))) for name, output in self.outputs().items()]
        totals = [(name, np.dtype("f8")) for name in self.totals() if weighted]
        return [*own, *totals, (f"{self.branch}_status", np.dtype("i4"))]

    def columns(self, chunk: Chunk, weighted: bool) -> dict[str, Array]:
        """A value of each branch for every row, whether or not it passes the cut."""
        passed, events = chunk.events(self.query)
        result = self.model.evaluate(events, self.out_of_fold)

        def spread(values: Array, elsewhere: float) -> Array:
            if len(values) == chunk.entries:
                return values
            column = np.full((chunk.entries, *values.shape[1:]), elsewhere, values.dtype)
            column[passed] = values
            return column

        columns = {}
        for (name, output), values in zip(self.outputs().items(), result.values, strict=True):
            columns[name] = spread(
                values if self.factor == 1 else values * self.factor, output.when_cut
            )
        if weighted:
            columns |= {name: columns[own] * chunk.weight for name, own in self.totals().items()}
        return columns | {f"{self.branch}_status": spread(result.status, Status.CUT.value)}

    def record(self, input: Input) -> ServedModel:
        """For provenance, with the rule in terms of this input's own branches."""
        defines = self.query.defines(input)
        not_for = {v: sorted(branches_of(v, defines)) for v in self.model.fitted_variables()}
        only_for = None
        if self.model.weighs_only_features():
            only_for = sorted({b for f in self.model.features for b in branches_of(f, defines)})
        return ServedModel(
            file=self.file,
            kind=self.model.kind,
            checksum=self.checksum,
            branches=[*self.outputs(), *self.totals()],
            rule=WeightRule(not_for=not_for, only_for=only_for),
            factor=self.factor,
        )


@dataclass
class Range:
    """A running summary of values; NaN does not count."""

    rows: int = 0
    total: float = 0.0
    smallest: float = np.inf
    largest: float = -np.inf

    def add(self, values: Floats) -> None:
        if np.isnan(total := values.sum()):
            values = values[~np.isnan(values)]
            total = values.sum()
        self.rows += len(values)
        self.total += float(total)
        self.smallest = float(values.min(initial=self.smallest))
        self.largest = float(values.max(initial=self.largest))

    def summary(self, name: str) -> BranchSummary:
        if not self.rows:
            return BranchSummary(name=name, rows=0, mean=None, smallest=None, largest=None)
        mean = self.total / self.rows
        return BranchSummary(
            name=name, rows=self.rows, mean=mean, smallest=self.smallest, largest=self.largest
        )


def count_status(status: Array) -> dict[str, int]:
    special = status[status != 0]
    return {str(bit.name).lower(): int(np.count_nonzero(special & bit.value)) for bit in Status}


class Tally:
    def __init__(self, served: Served) -> None:
        self._served = served
        self._ranges = {name: Range() for name in served.named("correction", "sweight", "score")}
        self._status = Counter(count_status(np.zeros(0, np.int32)))

    def add(self, columns: dict[str, Array]) -> None:
        status = columns[f"{self._served.branch}_status"]
        counts = count_status(status)
        self._status.update(counts)
        rows = status != Status.CUT.value if counts["cut"] else slice(None)
        for name, summary in self._ranges.items():
            summary.add(columns[name][rows])

    def summary(self) -> ModelSummary:
        return ModelSummary(
            branch=self._served.branch,
            factor=self._served.factor,
            branches=[summary.summary(name) for name, summary in self._ranges.items()],
            status=dict(self._status),
        )

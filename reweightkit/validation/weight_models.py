"""Reweighters behind the original's `weight`: among its `models`, or in a friend that we wrote.

Their branch is the mean of all folds, and so flatters the rows that they were trained on. The
model can say what the fold that never saw a row would have given.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import cast

import numpy as np

from reweightkit.arrays import Floats
from reweightkit.compare.samples import held_out
from reweightkit.errors import InputError, JobError
from reweightkit.expr import quote
from reweightkit.formats.provenance import ServedModel
from reweightkit.models.base import Model
from reweightkit.models.events import Events
from reweightkit.sample.applied import AppliedModel
from reweightkit.sample.chain import models_in
from reweightkit.sample.dataset import Dataset, Input
from reweightkit.sample.reader import Query, Reader
from reweightkit.sample.step import remembered_each
from reweightkit.storage import paths
from reweightkit.validation.checked_model import CheckedModel, parts_with
from reweightkit.validation.rows import HeldOut

Load = Callable[[str], tuple[Model, str]]  # a file's model and its checksum
_UNKNOWN = -1  # for a correction that its file holds only within a product


class ModelInWeight(CheckedModel):
    """Its queries end in one more feature: the correction as it is, or 0 where there is none."""

    is_compared = False

    def __init__(
        self, applied: AppliedModel, records: Mapping[Input, ServedModel], doubts: set[str]
    ) -> None:
        super().__init__(applied)
        self._records, self._doubts = records, doubts
        self.knows_the_files = False

    def _override(self, input: Input) -> Mapping[str, str]:
        settings = self._records[input].settings if input in self._records else {}
        return cast("dict[str, str]", settings.get("define", {}))

    def query(self, input: Input, side: str) -> Query:
        samples = self.model.samples.values()
        self.knows_the_files |= any(parts_with(input, sample) for sample in samples)
        query, written = super().query(input, side), "0"
        if record := self._records.get(input):
            each = record.settings.get("each") or remembered_each(input, query)
            if record.settings.get("prefixes") or (each and not input.part.each):
                raise JobError("it weighs objects, and the rows are events")
            branch, written = record.branches[0], f"{_UNKNOWN}"
            if f"{branch}_status" in input:
                written = f"{quote(branch)} / {record.factor}"
        return replace(query, features=[*query.features, written], each=None)

    def refuse(self, rows: str) -> None:
        self.doubt("has no folds and was trained on these rows; train it with `folds: 3`")

    def doubt(self, cause: str) -> None:
        """Keep the verdict from being "agree"."""
        self._doubts.add(_doubt(self.file, cause))

    def weigh(self, events: Events) -> tuple[HeldOut, Floats]:
        """Each fold's correction over the held-out one, and that over the one in the weight."""
        fold, change = self.folds.assign(events).fold, np.ones(len(events))
        factors = np.ones((len(self.folds), len(events)))
        rows = np.flatnonzero(events.x[-1] * events.weight)
        if len(factors) > 1 and len(rows):
            each = self.folds.weigh(replace(events, x=events.x[:-1])[rows])[0].factors
            mean, own = each.mean(axis=0), held_out(each, fold[rows])
            written = np.where(events.x[-1, rows] == _UNKNOWN, mean, events.x[-1, rows])
            is_ours = (np.isclose(written / mean, 1) | np.isclose(written / own, 1)) & (own > 0)
            if self.knows_the_files and not is_ours.all():
                self.doubt("gives other values on this sample; give it the `define`s of `apply`")
            factors[:, rows[is_ours]] = each[:, is_ours] / own[is_ours]
            change[rows[is_ours]] = (own / written)[is_ours]
        return HeldOut(fold, factors), change


def _doubt(file: str | None, cause: str) -> str:
    return f"the original's weight may look better than it is: {file or 'its reweighter'} {cause}"


def models_in_weight(
    datasets: Sequence[Dataset], load: Load, doubts: set[str]
) -> list[ModelInWeight]:
    """Those of the first sample that can be taken apart.

    `doubts` gets why the others cannot, also while the samples are read.
    """
    uses: dict[tuple[str, str], dict[Input, ServedModel]] = defaultdict(dict)
    for input in datasets[0].inputs:
        for record in models_in(input, input.part.weight or "1"):
            if record.kind == "reweighter":
                uses[record.checksum, record.branches[0]][input] = record
        input.close()
    traced = []
    for records in uses.values():
        input, record = next(iter(records.items()))
        if not (applied := _find(input, record, load)):
            cause = "is gone or has changed" if record.file else "was not saved"
            doubts.add(_doubt(record.file, f"{cause}, so its folds cannot be told apart"))
            continue
        model = ModelInWeight(applied, records, doubts)
        try:
            for dataset in datasets:
                for input in dataset.inputs:
                    Reader(input, [model.query(input, dataset.name)])
            traced.append(model)
        except JobError as error:
            if model.knows_the_files:
                model.doubt(f"cannot be evaluated ({str(error).splitlines()[0]})")
    return traced


def _find(input: Input, record: ServedModel, load: Load) -> AppliedModel | None:
    """A friend's model only from this machine: its name comes from a file, and not from the job."""
    if record.branches[0] in input.computed:
        return AppliedModel(input.computed[record.branches[0]].model, record.checksum, record.file)
    with suppress(InputError, JobError):
        if record.file and os.path.isfile(paths.expand(record.file)):
            applied = AppliedModel(*load(record.file), record.file)
            return applied if applied.checksum == record.checksum else None
    return None

"""Reweighters whose branches stand in the original's `weight`.

Such a branch is the mean of all folds, and so flatters the rows that they were trained on. Its
provenance names the model, which can say what the fold that never saw a row would have given.
"""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from reweightkit.arrays import Bytes, Floats
from reweightkit.compare.samples import held_out
from reweightkit.errors import InputError, JobError
from reweightkit.formats.provenance import ServedModel
from reweightkit.jobs.workspace import Workspace
from reweightkit.models.events import Events
from reweightkit.sample.applied import AppliedModel
from reweightkit.sample.dataset import Dataset, Input
from reweightkit.sample.reader import Query, Reader
from reweightkit.storage import paths
from reweightkit.validation.guards import weights_in_use
from reweightkit.validation.holdout import HeldOutModel, parts_with

_UNKNOWN = -1  # for a correction that its file holds only within a product


class WrittenWeight(HeldOutModel):
    """Its queries end in one more feature: the correction as written, or 0 where there is none."""

    is_compared = False

    def __init__(
        self, served: AppliedModel, records: dict[Input, ServedModel], doubts: set[str]
    ) -> None:
        super().__init__(served)
        self._records, self._doubts = records, doubts
        self.knows_the_files = False

    def query(self, input: Input, side: str) -> Query:
        samples = self.model.samples.values()
        self.knows_the_files |= any(parts_with(input, sample) for sample in samples)
        query, written = super().query(input, side), "0"
        if record := self._records.get(input):
            branch = record.branches[0]
            written = (
                f"`{branch}` / {record.factor}" if f"{branch}_status" in input else f"{_UNKNOWN}"
            )
        return replace(query, features=[*query.features, written])

    def refuse(self, rows: str) -> None:
        self.doubt("has no folds and was trained on these rows; train it with `folds: 3`")

    def doubt(self, cause: str) -> None:
        self._doubts.add(_doubt(self.served.file, cause))

    def weigh(self, events: Events, fold: Bytes) -> tuple[Floats, Floats]:
        """Each fold's correction over the held-out one, and that over the written one."""
        factors, change = np.ones((len(self.each_fold), len(events))), np.ones(len(events))
        rows = np.flatnonzero(events.x[-1] * events.weight)
        if len(factors) == 1 or not len(rows):
            return factors, change
        each = super().weigh(replace(events, x=events.x[:-1])[rows], fold[rows])[0]
        mean, own = each.mean(axis=0), held_out(each, fold[rows])
        written = np.where(events.x[-1, rows] == _UNKNOWN, mean, events.x[-1, rows])
        is_ours = (np.isclose(written / mean, 1) | np.isclose(written / own, 1)) & (own > 0)
        if self.knows_the_files and not is_ours.all():
            self.doubt("gives other values on this sample; give it the `define`s of `apply`")
        factors[:, rows[is_ours]] = each[:, is_ours] / own[is_ours]
        change[rows[is_ours]] = (own / written)[is_ours]
        return factors, change


def _doubt(file: str | None, cause: str) -> str:
    return f"the original's weight may look better than it is: {file or 'its reweighter'} {cause}"


def written_weights(
    work: Workspace, datasets: Sequence[Dataset], doubts: set[str]
) -> list[WrittenWeight]:
    """Those that can be traced. `doubts` gets why the others cannot, also while they are read."""
    uses: dict[tuple[str, str], dict[Input, ServedModel]] = defaultdict(dict)
    for input in datasets[0].inputs:
        for record in weights_in_use(input):
            if record.kind == "reweighter":
                uses[record.checksum, record.branches[0]][input] = record
        input.close()
    traced = []
    for records in uses.values():
        record = next(iter(records.values()))
        if not (served := _load(work, record)):
            cause = "is gone or has changed" if record.file else "was not saved"
            doubts.add(_doubt(record.file, f"{cause}, so its folds cannot be told apart"))
            continue
        model = WrittenWeight(served, records, doubts)
        try:
            for dataset in datasets:
                for input in dataset.inputs:
                    Reader(input, [model.query(input, dataset.name)])
            traced.append(model)
        except JobError as error:
            if model.knows_the_files:
                model.doubt(f"cannot be evaluated ({str(error).splitlines()[0]})")
    return traced


def _load(work: Workspace, record: ServedModel) -> AppliedModel | None:
    """Only from this machine: the name comes from a file, and not from the job."""
    with suppress(InputError, JobError):
        if record.file and os.path.isfile(paths.expand(record.file)):
            model, checksum = work.load_model(record.file)
            return (
                AppliedModel(model, checksum, record.file) if checksum == record.checksum else None
            )
    return None

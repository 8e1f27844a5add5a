"""`apply`: stream ntuples through saved models."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from reweightkit import progress
from reweightkit.config.apply import ApplyJob
from reweightkit.errors import InputError, JobError
from reweightkit.jobs.workspace import RunOptions, Workspace
from reweightkit.report.base import Report
from reweightkit.report.branches import ApplyReport
from reweightkit.sample.dataset import Dataset
from reweightkit.sample.reader import Reader
from reweightkit.serving.delivery import Delivery
from reweightkit.serving.served import Served
from reweightkit.storage.remote import redact


def run(job: ApplyJob, options: RunOptions) -> Report:
    work = Workspace("apply", job, job.output, options)
    served, to_measure = [], []
    for index, entry in enumerate(job.model):
        one = Served.load(entry, work)
        is_correction = bool(one.named("correction"))
        if not is_correction and (entry.normalize or (job.normalize and len(job.model) == 1)):
            raise JobError(f"{one.file} is no reweighter, so it cannot be normalised")
        normalize = entry.normalize or (job.normalize if is_correction else None)
        if normalize == "input":
            to_measure.append(index)
        one = replace(
            one,
            rename=one.rename or job.output.branch,
            out_of_fold=job.out_of_fold if one.out_of_fold is None else one.out_of_fold,
            factor=normalize if isinstance(normalize, float) else 1.0,
        )
        served.append(one)

    dataset = work.open(job.input, "input")
    delivery = Delivery(work, dataset, job.output)
    work.check()
    delivery.prepare(served)
    if options.dry_run:
        return work.dry_run()

    if to_measure:
        served = _keep_total(dataset, served, to_measure, chained=bool(job.output.product))
    with work:
        models = delivery.write(served, one_by_one=True)
        skipped = [redact(target) for target in delivery.skipped]
        return work.finish(ApplyReport(entries=delivery.entries, models=models, skipped=skipped))


def _keep_total(
    dataset: Dataset, served: Sequence[Served], chosen: Sequence[int], *, chained: bool
) -> list[Served]:
    """Scale the chosen corrections so that the whole sample keeps its total weight.

    Each keeps it by itself or, `chained`, on top of the corrections before it.
    """
    corrections = {
        index: replace(one, model=one.model.without_replicas())
        for index, one in enumerate(served)
        if one.named("correction")
    }
    readers = [Reader(input, [s.query for s in corrections.values()]) for input in dataset.inputs]
    before, after = np.zeros((2, len(served)), np.longdouble)
    with progress.task("summing the weights", dataset.entries) as advance:
        for chunk in (chunk for reader in readers for chunk in reader.chunks(width=16)):
            weight = chunk.weight
            for index, one in corrections.items():
                corrected = weight * one.columns(chunk, False)[one.branch]
                before[index] += weight.sum(dtype=np.longdouble)
                after[index] += corrected.sum(dtype=np.longdouble)
                weight = corrected if chained else weight
            advance(chunk.entries)

    scaled = list(served)
    for index in chosen:
        if not (before[index] > 0 and after[index] > 0):
            raise InputError("the input has no positive total weight to keep")
        # Rounded, so that it depends neither on the chunks nor on how it is typed into a job.
        factor = float(f"{before[index] / after[index]:.12g}")
        scaled[index] = replace(served[index], factor=factor)
    return scaled

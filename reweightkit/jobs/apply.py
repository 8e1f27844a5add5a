"""`apply`: stream ntuples through saved models."""

from dataclasses import replace

from reweightkit.config.apply import ApplyJob
from reweightkit.errors import JobError
from reweightkit.jobs.workspace import RunOptions, Workspace
from reweightkit.report.base import Report
from reweightkit.report.branches import ApplyReport
from reweightkit.sample.part import Part
from reweightkit.serving.delivery import Delivery
from reweightkit.serving.normalization import keep_total
from reweightkit.storage.remote import redact


def run(job: ApplyJob, options: RunOptions) -> Report:
    """Write the branches of the job's models for its input, and report what went into them."""
    work = Workspace("apply", job, job.output, options)
    models, to_measure = [], []
    for index, entry in enumerate(job.model):
        applied = work.load(entry)
        is_correction = bool(applied.named("correction"))
        if job.normalize and not is_correction and len(job.model) == 1:
            raise JobError(f"{applied.file} is no reweighter, so it cannot be normalised")
        normalize = entry.normalize or (job.normalize if is_correction else None)
        if normalize == "input":
            to_measure.append(index)
        applied = replace(
            applied,
            rename=applied.rename or job.output.branch,
            out_of_fold=job.out_of_fold if entry.out_of_fold is None else entry.out_of_fold,
            factor=normalize if isinstance(normalize, float) else 1.0,
            extrapolate=entry.extrapolate or job.extrapolate,
        )
        models.append(applied)

    dataset = work.open(
        [*map(_extrapolating, job.input)] if job.extrapolate else job.input, "input"
    )
    delivery = Delivery(work, dataset, job.output)
    work.check()
    delivery.prepare(models)
    if options.dry_run:
        return work.dry_run()

    if to_measure:
        delivery.prepare(keep_total(dataset, models, to_measure, chained=bool(job.output.product)))
    with work:
        summaries = delivery.write(one_by_one=True)
        skipped = [redact(target) for target in delivery.skipped]
        return work.finish(ApplyReport(entries=delivery.entries, models=summaries, skipped=skipped))


def _extrapolating(part: Part) -> Part:
    models = [entry.model_copy(update={"extrapolate": True}) for entry in part.models]
    return part.model_copy(update={"models": models})

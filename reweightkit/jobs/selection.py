"""What `train-classifier` and `decorrelate` share: the way from their job to its events."""

from collections.abc import Sequence

from reweightkit.config.selection import SelectionJob
from reweightkit.jobs.workspace import Workspace
from reweightkit.sample.applied import AppliedModel
from reweightkit.storage import remote
from reweightkit.training.selection import SelectionSamples


def open_selection(
    work: Workspace, job: SelectionJob, features: Sequence[str], controls: Sequence[str] = ()
) -> SelectionSamples:
    """The job's samples, with every name looked up and no event read."""
    samples = {"data": job.data, "signal": job.signal, "background": job.background}
    return SelectionSamples(
        {name: work.open(parts, name) for name, parts in samples.items() if parts},
        features,
        controls,
        splot=AppliedModel(*work.load_model(job.splot), remote.redact(job.splot))
        if job.splot
        else None,
        species=job.signal_species,
        signal_weight=job.signal_weight,
        variables=job.variable,
        is_score=bool(getattr(job, "score", None)),
    )

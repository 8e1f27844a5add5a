"""Load one job, run it and show its report."""

import importlib
from collections.abc import Sequence
from typing import Any

from reweightkit.config import loader
from reweightkit.config.document import Document
from reweightkit.config.schema import job_class
from reweightkit.errors import FailedError, JobError
from reweightkit.jobs.workspace import RunOptions
from reweightkit.storage.paths import expand
from reweightkit.storage.remote import redact
from reweightkit.threads import set_threads
from reweightkit_cli.monitor import watch
from reweightkit_cli.render import show


def run_job(
    command: str,
    *,
    job_file: str,
    settings: Sequence[str],
    threads: int | None,
    as_json: bool,
    quiet: bool,
    verbose: bool,
    files: Sequence[str] = (),
    output: str | None = None,
    **options: Any,
) -> None:
    job_file = expand(job_file)
    if redact(job_file).endswith(".root"):
        raise JobError(f"{job_file} is a ROOT file; the job, or for `apply` the model, comes first")
    if command == "apply" and redact(job_file).lower().endswith(".json"):
        document = Document("command line", {"model": job_file})
    else:
        document = loader.read(job_file)
    if files:
        loader.assign(document, "input.files", list(files))
    if output:
        loader.assign(document, "output.file", output)
    for setting in settings:
        loader.apply_setting(document, setting)

    job = loader.validate(document, job_class(command))
    run = importlib.import_module(f"reweightkit.jobs.{command.replace('-', '_')}").run
    set_threads(threads)
    try:
        with watch(quiet=quiet, verbose=verbose):
            report = run(job, RunOptions(job_file=job_file, **options))
    except JobError as error:
        raise loader.locate(document, error) from None
    show(report, as_json=as_json, quiet=quiet)
    if report.failure:
        raise FailedError(report.failure)

"""`init`: write a working example."""

import json
import os
import shlex
import sys
import tempfile
from importlib.resources import files
from pathlib import Path

from reweightkit.config.schema import JOB_COMMANDS, job_schema
from reweightkit.errors import JobError
from reweightkit.example.generate import write_sample_data
from reweightkit.report.base import Block, Note, Report
from reweightkit.storage.paths import expand
from reweightkit.storage.staging import Staging, check_target


class InitReport(Report):
    command: str = "init"
    folder: str

    def blocks(self) -> list[Block]:
        return [Note(f"Run the example with: make -C {shlex.quote(self.folder)}", "good")]


def run(folder: str, *, force: bool = False) -> Report:
    folder = expand(folder)
    example = files("reweightkit.example")
    jobs = sorted((example / "configs").iterdir(), key=lambda job: job.name)
    contents = {"Makefile": _with_program((example / "Makefile").read_text()).encode()}
    contents |= {f"configs/{job.name}": job.read_bytes() for job in jobs}
    for command in JOB_COMMANDS:
        contents[f"schemas/{command}.json"] = json.dumps(job_schema(command), indent=1).encode()
    with tempfile.TemporaryDirectory() as scratch:
        write_sample_data(scratch)
        contents |= {f"sample_data/{p.name}": p.read_bytes() for p in Path(scratch).iterdir()}

    with Staging() as staging:
        for target in (os.path.join(folder, name) for name in contents):
            if os.path.exists(target) and not force:
                raise JobError(
                    f"{target} exists; choose another folder, or replace it with --force"
                )
            check_target(target)
        for name, content in contents.items():
            staging.write(os.path.join(folder, name), content)
        staging.commit()
    return InitReport(folder=folder, written=staging.written)


def _with_program(makefile: str) -> str:
    """Name this installation in the Makefile, so that it works without an activated environment."""
    python = shlex.quote(sys.executable).replace("$", "$$").replace("#", r"\#")
    return makefile.replace("?= reweightkit", f"?= {python} -m reweightkit_cli")

"""The scripts in batch/, with stand-ins for HTCondor and Python."""

import os
import shutil
import subprocess
import sys

from support import REPO


def program(path, script):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def test_a_chain_is_submitted_from_one_folder_and_runs_in_another(here):
    shutil.copytree(REPO / "batch", here / "afs/batch")
    (here / "eos it's").mkdir()
    program(here / "bin/reweightkit", 'echo "$1 in $PWD"')
    program(here / "bin/condor_submit_dag", 'step=$PWD/batch/condor/step.sh; cd /; "$step" splot')
    settings = {"PATH": f"{here}/bin:{os.defpath}", "REWEIGHTKIT_FOLDER": "../eos it's"}
    out = subprocess.check_output("batch/condor/submit.sh", cwd="afs", env=settings, text=True)
    assert out == f"splot in {here}/eos it's\n"
    assert (here / "afs/out/logs").is_dir()


def test_a_grid_job_ignores_the_python_of_the_node(here):
    program(here / ".reweightkit/installed", "")
    program(here / ".reweightkit/packages/reweightkit_cli.py", "print('ours')")
    foreign = {"PYTHON": sys.executable, "PYTHONHOME": str(here), "PYTHONPATH": str(here)}
    assert subprocess.check_output(REPO / "batch/grid_job.sh", env=foreign) == b"ours\n"

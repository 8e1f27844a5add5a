"""Helpers that tests share."""

import io
import json
import os
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import uproot
import yaml

from reweightkit.sample.dataset import Dataset
from reweightkit.sample.part import Part
from reweightkit.sample.reader import Reader
from reweightkit.threads import set_threads
from reweightkit_cli import main

REPO = Path(__file__).resolve().parent.parent


def unavailable(reason):
    """Skip a test that this machine cannot run; in CI, which has everything, fail it."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def write_tree(path, columns, tree="events"):
    """Write NumPy or Awkward columns as a TTree, and return the path as text."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    types = {
        name: np.dtype((c.dtype, c.shape[1:])) if isinstance(c, np.ndarray) else c.type.content
        for name, c in columns.items()
    }
    with uproot.recreate(Path(path), compression=None) as file:
        written = file.mktree(tree, types)
        if len(next(iter(columns.values()))):
            written.extend(columns)
    return str(path)


def read_tree(path, tree="events"):
    with uproot.open({str(path): None}) as file:
        return file[tree].arrays(library="np")


def read_chunk(queries=(), replicas=0, **part):
    """A small sample, by default mc.root, as one chunk and in its replicas."""
    (input,) = Dataset([Part(**{"files": "mc.root"} | part)], "sample").inputs
    reader = Reader(input, queries, replicas=replicas)
    (chunk,) = reader.chunks()
    return chunk, reader.replicas(chunk)


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def report(self):
        """What `--json` printed."""
        assert self.code in (0, 5), self.err
        return json.loads(self.out)


def command(*arguments):
    """Run a real command line in this process, which saves a second of imports."""
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        code = main.run([str(argument) for argument in arguments])
    set_threads(None)
    return Outcome(code, out.getvalue(), err.getvalue())


def run_job(name, job, *arguments):
    """Save a job, given as text or as a dict, in the working directory and run it."""
    Path("job.yaml").write_text(job if isinstance(job, str) else yaml.safe_dump(job))
    return command(name, "job.yaml", *arguments)

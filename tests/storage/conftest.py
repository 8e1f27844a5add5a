import shutil
import subprocess

import numpy as np
import pytest

from support import run_job, unavailable, write_tree


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("storage")
    rng = np.random.default_rng(0)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_tree("mc.root", {"x": rng.normal(0, 1, 5000)})
        write_tree("data.root", {"x": rng.normal(0.3, 1, 5000)})
        write_tree("big.root", {"x": rng.normal(0, 1, 1_000_000)})
        job = {"original": "mc.root", "target": "data.root", "features": "x", "method": "bins"}
        done = run_job("train-reweighter", job | {"output": {"model": "model.json"}})
        assert done.code == 0, done.err
    return folder


@pytest.fixture
def files(trained, here):
    """A working directory with mc.root, data.root, big.root and model.json."""
    shutil.copytree(trained, here, dirs_exist_ok=True)
    return here


@pytest.fixture(scope="session")
def unshare():
    """The start of a command that runs as an ordinary user with namespaces of its own."""
    command = ["unshare", "--map-user=1000", "--map-group=1000", "--keep-caps"]
    if not shutil.which("unshare") or subprocess.run([*command, "true"]).returncode:
        unavailable("user namespaces are not available")
    return command

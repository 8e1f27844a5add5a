import os
import subprocess

import pytest


@pytest.fixture(scope="session")
def run_macro(root_bin):
    """Run a macro under real ROOT in a folder, and return what it prints."""

    def run(macro, folder):
        environment = os.environ | {"PATH": f"{root_bin}{os.pathsep}{os.environ['PATH']}"}
        arguments = [root_bin / "root", "-l", "-b", "-q", macro]
        done = subprocess.run(
            arguments, capture_output=True, text=True, cwd=folder, env=environment
        )
        assert done.returncode == 0, done.stderr
        assert "Error in <" not in done.stderr, done.stderr
        return done.stdout

    return run

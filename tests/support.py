"""Helpers that tests share."""

import os
from pathlib import Path

import numpy as np
import pytest
import uproot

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

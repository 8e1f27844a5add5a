"""The background in a signal window, from a labelled sideband."""

import numpy as np
import pytest

from support import run_job, write_tree


@pytest.mark.parametrize(("start", "is_known"), [(5400, True), (5920, False)])
def test_a_narrow_and_far_sideband_gives_no_best_cut(here, start, is_known):
    rng = np.random.default_rng(0)
    signal = {"m": rng.normal(5280, 15, 1000), "x": rng.normal(1.5, 1, 1000)}
    background = {"m": 5000 + rng.exponential(600, 20_000), "x": rng.normal(0, 1, 20_000)}
    job = {
        "signal": write_tree("signal.root", signal),
        "background": {
            "files": write_tree("data.root", background),
            "cut": f"m > {start} && m < 6000",
        },
        "variable": "m",
        "features": "x",
        "method": {"n_estimators": 3},
        "best_cut": {"window": [5240, 5320], "signal": 100},
        "output": {"model": "score.json"},
    }
    report = run_job("train-classifier", job, "--json").report
    assert bool(report["best_cut"]) == is_known
    assert ("other curves" in (report["why_no_best_cut"] or "")) != is_known
